import itertools
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rlcore.envs.home_world import OBJECTS, ROOMS, VERBS, HomeWorld


def rules(layout):
    """Rewards, successors and endings for each (corner, need) and command, read off the environment."""
    env, table = HomeWorld(layout), np.zeros((3, 16, 40))
    for state, command in itertools.product(range(16), range(40)):
        env.reset(seed=0)
        env._corner, need = divmod(state, 4)
        env._pending = [need]
        _, reward, done, _, _ = env.step(divmod(command, 8))
        table[:, state, command] = reward, 4 * env._corner + need, done
    return table[0], table[1].astype(int), table[2]


@pytest.mark.parametrize("layout", ["standard", "transfer"])
def test_random_and_optimal_play_come_out_exactly(layout):
    rewards, successors, done = rules(layout)
    random = completed = best = np.zeros(16)
    for _ in range(gymnasium.spec("rlcore/HomeWorld-v0").max_episode_steps):
        random = (rewards + (1 - done) * random[successors]).mean(1)
        completed = (done + (1 - done) * completed[successors]).mean(1)
        best = (rewards + (1 - done) * best[successors]).max(1)
    assert (round(completed.mean(), 3), round(random.mean(), 3), round(best.mean(), 3)) == (0.105, -1.576, 0.99)


@pytest.mark.parametrize(("layout", "east_of_living_room"), [("standard", "garden"), ("transfer", "living room")])
def test_layouts(layout, east_of_living_room):
    env = HomeWorld(layout, vagueness=0)
    seed = next(seed for seed in range(99) if "living room" in env.reset(seed=seed)[0])
    env.reset(seed=seed)
    assert east_of_living_room in env.step([VERBS.index("go"), OBJECTS.index("east")])[0]


def test_texts_and_difficulty():
    check_env(gymnasium.make("rlcore/HomeWorld-v0").unwrapped)
    full, easy = ([env.reset(seed=seed)[0] for seed in range(3000)] for env in (HomeWorld(), HomeWorld(mislead=0.25)))
    assert len(set(full)) == 4 * 3 * 4 * 3
    assert set(Counter(tuple(sorted(text.replace(".", "").split())) for text in set(full)).values()) == {2}
    assert np.mean(["This is" in text for text in full]) == pytest.approx(1 / 3, abs=0.03)
    assert np.mean([" not " in text for text in easy]) == pytest.approx(0.25, abs=0.03)


def test_needs_come_in_sequence_and_the_last_is_denied():
    env = HomeWorld(needs=3)
    env.reset(seed=0)
    order = list(env._pending)
    for need, following in itertools.zip_longest(order, order[1:]):
        env._corner = need
        text, reward, done, _, info = env.step([need, need])
        assert (reward, done, info["is_success"]) == (1, following is None, following is None)
        assert done or text.endswith(f"You are not {ROOMS[need].need}. You are {ROOMS[following].need}.")
    assert len(set(order)) == 3
