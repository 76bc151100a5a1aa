"""Generated games, against TextWorld's own engine."""

import warnings
from unittest import mock

import gymnasium
import numpy as np
import pytest
import textworld
from helpers import train

from rlcore.envs.text_world import games

pytestmark = pytest.mark.slow
SMALL = {"levels": [[1, 1], [2, 3]], "games": 1}


def test_it_plays_as_the_engine_does_and_makes_each_game_once(home):
    env, rng = gymnasium.make("rlcore/TextWorld-v0", difficulty=1, **SMALL), np.random.default_rng(0)
    env.reset(seed=0)
    (story,) = home.glob("textworld/*/rooms2-quest3-0.z8")
    wanted = textworld.EnvInfos(description=True, admissible_commands=True, won=True, policy_commands=True)
    with warnings.catch_warnings(action="ignore"):
        engine = textworld.start(str(story), wanted)
    for episode in range(12):
        (text, info), state, ended, total = env.reset(), engine.reset(), False, 0
        while not ended:
            assert " ".join(state.description.split()) in text
            assert info["admissible_commands"] == [x for x in state.admissible_commands if x.split()[0] in games.VERBS]
            command = rng.choice(info["admissible_commands"]) if episode else state.policy_commands[0]
            place = env.unwrapped.commands.index(command)
            assert info["action_mask"][0][place]
            (text, reward, *ends, info), state = env.step(place), engine.step(command)[0]
            ended, total = any(ends), total + reward
        assert info["is_success"] == state.won
        assert episode or (state.won, total) == (True, 0.5 + 0.5 + 1)
    with mock.patch.multiple(textworld.generator, make_game=None, compile_game=None):
        assert games.Game(2, 3, 0).start.text == env.reset()[0]
    unseen = gymnasium.make("rlcore/TextWorld-v0", difficulty=1, unseen=True, **SMALL)
    assert (unseen.action_space, unseen.reset()[0] == env.reset()[0]) == (env.action_space, False)


@pytest.mark.parametrize("commands", ["admissible", "verb-object"])
def test_the_dqn_learns_both_levels(commands):
    learner = {"kind": "dqn", "encoder": "words", "hidden": [32], "vocabulary": 300, "gamma": 0.5, "learn_start": 100}
    result = train(
        {"evaluation.maps": False, "steps_per_iteration": 1000},
        env={"id": "rlcore/TextWorld-v0", "kwargs": SMALL | {"commands": commands}},
        parameters={"difficulty": {"range": [0, 1], "integer": True}},
        curriculum="auto",
        learner=learner | {"epsilon_steps": 1000, "target_period": 100, "best_episodes": 0},
    )
    assert result["target_success_rate"] == 1


def test_every_quest_can_be_done_with_our_commands():
    for number in range(6):
        game = games.Game(3, 3, number)
        assert set(game._game.walkthrough) <= set(game.commands)
