import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import collector_for, config, table, train
from scipy.special import softmax

from rlcore.learners.episodic import Played, play
from rlcore.learners.reinforce import Reinforce, ReinforceConfig, episode_weights
from rlcore.policies.observer import Spaces

REWARDS = np.array([-1.0, -2, -4])  # with gamma 0.5, G = (-3, -4, -4)
INPUTS = np.float32([[1, 0], [0.5, -1], [2, 1]])


def settings(**options):
    return ReinforceConfig(kind="reinforce", gamma=0.5, optimiser="SGD", learning_rate=0.1, hidden=[], **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [-3, -4, -4]),
        ({"baseline": "constant", "constant": 2}, [-5, -6, -6]),
        ({"baseline": "mean"}, [2 / 3, -1 / 3, -1 / 3]),
        ({"baseline": "standardise"}, [2**0.5, -(0.5**0.5), -(0.5**0.5)]),
        ({"baseline": "standardise", "eps": 1 - 2**0.5 / 3}, [2 / 3, -1 / 3, -1 / 3]),
        ({"normalise": True}, [-0.75, -1, -1]),
        ({"baseline": "mean", "normalise": True}, [1, -0.5, -0.5]),
    ],
)
def test_weights_by_hand(options, expected):
    assert episode_weights(REWARDS, settings(**options)) == pytest.approx(expected)


def test_zero_returns_stay_finite():
    assert not episode_weights(np.zeros(3), settings(baseline="standardise", normalise=True)).any()


@pytest.mark.parametrize("mode", ["batch", "sequential"])
@pytest.mark.parametrize("episodes", [1, 2])
def test_a_discrete_update_by_hand(mode, episodes):
    learner = Reinforce(settings(mode=mode), Spaces(Box(0, 1, (2,)), Discrete(3), 2, 2), np.random.default_rng(0))

    def matrix():
        return np.column_stack([learner.save()[f"policy.net.0.{name}"] for name in ("weight", "bias")])

    rewards, weights = ([REWARDS], [-3, -4, -4]) if episodes == 1 else ([REWARDS[:2], REWARDS[2:]], [-1, -1, -2])
    start, expected, loss = matrix(), matrix(), 0
    for x, action, weight in zip(np.column_stack([INPUTS, np.ones(3)]), [2, 0, 1], weights, strict=True):
        chances = softmax((start if mode == "batch" else expected) @ x)
        loss -= weight * np.log(chances[action])
        expected = expected + 0.1 * weight * np.outer(np.eye(3)[action] - chances, x)
    played = Played([INPUTS, np.zeros((3, 0), np.float32), np.float32([[2], [0], [1]])], rewards)
    assert learner.update(played) == pytest.approx(loss, rel=1e-5)
    assert matrix() == pytest.approx(expected, abs=1e-5)


def test_a_continuous_update_by_hand():
    spaces = Spaces(Box(0, 1, (2,)), Box(-1, 1, (1,)), 2, 2)
    learner, actions = (
        Reinforce(settings(initial_log_std=-1), spaces, np.random.default_rng(0)),
        np.float32([[1], [0], [-1]]),
    )
    before = learner.save()
    z = (actions - INPUTS @ before["policy.net.0.weight"].T - before["policy.net.0.bias"])[:, 0] * np.e
    learner.update(Played([INPUTS, np.zeros((3, 0), np.float32), actions], [REWARDS]))
    after, step = learner.save(), 0.1 * np.array([-3, -4, -4])
    assert after["policy.log_std"] == pytest.approx(-1 + step @ (z**2 - 1), rel=1e-4)
    assert after["policy.net.0.bias"] - before["policy.net.0.bias"] == pytest.approx(step @ z * np.e, rel=1e-4)


def test_dropped_units_get_no_gradient():
    options = settings(dropout=0.5).model_copy(update={"hidden": (2,)})
    learner = Reinforce(options, Spaces(Box(0, 1, (2,)), Discrete(3), 2, 2), np.random.default_rng(0))
    before = learner.save()["policy.net.0.bias"]
    learner.update(Played([INPUTS, np.float32([[0, 2]] * 3), np.zeros((3, 1), np.float32)], [REWARDS]))
    assert (learner.save()["policy.net.0.bias"] != before).tolist() == [False, True]


def test_the_episode_count_and_step_cap_are_honoured():
    train(learner={"kind": "reinforce", "episodes": 7, "episodes_per_update": 3, "step_cap": 6}, curriculum="nominal")
    row = table("run/metrics.csv")[0]
    logged = [float(row[name]) for name in ("train/episodes", "train/episode_length", "train_steps", "learner/updates")]
    assert logged == [7, 6, 42, 3]


def test_play_finishes_every_episode_and_pairs_share_their_world():
    with collector_for(config(env="toys:Steady", parameters={"length": {"range": [1, 30]}}), 3) as collector:
        played = play(collector, 8, lambda view: (np.zeros(3, int), view.first), paired=True)
        lengths, contexts = [len(rewards) for rewards in played.rewards], collector.episodes().contexts[:, 0]
    assert lengths == np.round(contexts.clip(1, 30)).tolist()
    assert contexts[::2].tolist() == contexts[1::2].tolist()
    assert len(set(contexts)) == 4
    assert np.flatnonzero(played.columns[0]).tolist() == np.cumsum([0, *lengths[:-1]]).tolist()
