import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import table, train

import rlcore
from rlcore.learners.sb3 import Sb3, Sb3Config
from rlcore.policies.observer import Spaces
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors

MATCH = {"parameters": {"pay": {"range": [0.99, 1.01]}}, "curriculum": "nominal", "steps_per_iteration": 250}
SMALL = {"policy_kwargs": {"net_arch": [16]}, "learning_rate": 0.01, "batch_size": 50, "gamma": 0.3}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "actions", "settings"),
    [
        ("SAC", "box", {"kwargs": SMALL | {"buffer_size": 300}}),
        ("td3", "box", {"kwargs": SMALL | {"learning_rate": 0.003, "learning_starts": 200}, "action_noise": 1.0}),
        ("ppo", "discrete", {"kwargs": SMALL | {"n_steps": 50}}),
    ],
)
def test_it_learns_and_resumes_from_tensors(algorithm, actions, settings):
    learner = {"kind": "sb3", "algorithm": algorithm} | settings
    train(env={"id": "toys:Match", "kwargs": {"actions": actions}}, learner=learner, iterations=1, **MATCH)
    assert rlcore.resume("run", ["iterations=3"], track=False)["target_return"] > 3.9
    arrays, _ = read_tensors(RunFolder("run").journal.checkpoints()[-1])
    assert arrays["counters"][0] == int(table("run/metrics.csv")[-1]["train_steps"]) == 750
    assert len(arrays.get("replay.rewards", ())) == {"SAC": 300, "td3": 750, "ppo": 0}[algorithm]
    assert len(rlcore.load_policy("run").act(np.eye(2))) == 2


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ({"algorithm": "sac"}, "needs continuous actions. These fit: ppo"),
        ({"algorithm": "ppo", "kwargs": {"n_stepz": 3}}, "n_stepz"),
        ({"algorithm": "ppo", "kwargs": {"seed": 3}}, "sets this itself"),
    ],
)
def test_bad_settings_are_refused(learner, message):
    with pytest.raises(rlcore.InputError, match=message):
        train(env="toys:Match", learner={"kind": "sb3"} | learner, **MATCH)


def test_an_action_with_equal_bounds_is_refused():
    spaces = Spaces(Box(0, 1, (1,)), Box(np.float32([0, 1]), np.float32([1, 1])), 1, 1)
    with pytest.raises(rlcore.InputError, match="bounds are equal"):
        Sb3(Sb3Config(kind="sb3"), spaces, np.random.default_rng(0))


def test_an_episode_cut_by_the_iterations_end_is_stored_as_truncated():
    env = {"id": "toys:Match", "kwargs": {"actions": "box"}}
    train(env=env, learner={"kind": "sb3", "kwargs": {"learning_starts": 999}}, iterations=2, **MATCH)
    arrays, _ = read_tensors(RunFolder("run").journal.checkpoints()[-1])
    assert arrays["replay.dones"][247:251, 0].tolist() == [1, 0, 1, 0]
    assert arrays["replay.timeouts"].nonzero()[0].tolist() == [249]
