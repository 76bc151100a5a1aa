"""A learner that stays in memory between stages gives the bits of one that each stage loads from disk."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import bits, config, table
from hill_climb import HillClimb
from toys import Scripted

import rlcore
from rlcore.learners import Budget
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors, write_tensors
from rlcore.training import stages
from rlcore.training.opening import create, reopen
from rlcore.training.resident import ResidentLearner

SMALL = {
    "curriculum": {"performance_bound": -99, "episodes": 12},
    "evaluation": {"episodes": 2, "interim_episodes": 2, "maps": False, "keep": "last", "greedy": False},
    "steps_per_iteration": 100,
}
MATCH = {"env": "toys:Match", "parameters": {"pay": {"range": [1, 2]}}}
DQN = {"kind": "dqn", "learn_start": 40, "minibatch": 8, "update_period": 16, "target_period": 70, "memory": 150}
DQN |= {"validation_size": 8, "best_episodes": 2, "hidden": [8]}
NET = {"policy_kwargs": {"net_arch": [8]}}
OFF_POLICY = NET | {"learning_starts": 30, "batch_size": 8, "train_freq": 10, "buffer_size": 150}


class Staying(HillClimb):
    def can_stay_in_memory(self):
        return True


class Heir(Staying):
    pass


class StayingScript(Scripted):
    def can_stay_in_memory(self):
        return True


CASES = {
    "ppo": {},
    "recurrent ppo": {"learner": {"memory": "gru", "memory_size": 4, "envs": 4, "hidden": [8]}},
    "ppo on a device": {"env": "fast_carts:TensorCarts", "learner": {"compiled": False, "envs": 4, "hidden": [8]}},
    "reinforce": {"learner": {"kind": "reinforce", "dropout": 0.3}},
    "zero-order": MATCH | {"learner": {"kind": "zero-order", "value_weight": 0.5}},
    "dqn": MATCH | {"learner": DQN | {"best": "restore"}},
    "text dqn": MATCH | {"env": "toys:Vault", "learner": DQN | {"vocabulary": 9, "max_tokens": 4}},
    "sac": {"learner": {"kind": "sb3", "kwargs": OFF_POLICY}},
    "td3": {"learner": {"kind": "sb3", "algorithm": "td3", "envs": 2, "action_noise": 0.3, "kwargs": OFF_POLICY}},
    "a2c": {"learner": {"kind": "sb3", "algorithm": "a2c", "kwargs": NET | {"n_steps": 30}}},
    "a plug-in that opts in": {"learner": f"{__name__}:Staying"},
}


def forgetting(stage):
    return lambda job, *arguments: stage(replace(job, resident=ResidentLearner()), *arguments)


FROM_DISK = rlcore.Stages(**{name: forgetting(stage) for name, stage in vars(rlcore.Stages()).items()})


def learners_built(out, given=None, **sections):
    """Train a run, and return how many learners were built from the start of its first iteration."""
    with (
        mock.patch("rlcore.training.loop.write_report"),
        mock.patch("rlcore.training.stages.against_untrained", return_value={}),  # which builds another learner
        mock.patch.object(RunFolder, "learner", autospec=True, side_effect=RunFolder.learner) as build,
    ):
        settings = config(**SMALL | sections)
        rlcore.run(settings, out, track=False, stages=given, watch=lambda _, record: record or build.reset_mock())
    return build.call_count


@pytest.mark.parametrize("case", CASES)
def test_staying_in_memory_gives_the_bits_of_loading(case):
    assert learners_built("memory", **CASES[case]) == 1
    assert learners_built("disk", FROM_DISK, **CASES[case]) == 3 * 3 + 1
    assert bits("memory") == bits("disk")


@pytest.mark.parametrize(
    "learner", ["hill_climb:HillClimb", f"{__name__}:Heir", {"network": "toys:narrow_net", "envs": 4}]
)
def test_code_that_has_not_opted_in_is_built_anew_for_every_stage(learner):
    assert learners_built("run", learner=learner, iterations=1) == 3 + 1


def test_a_retry_starts_from_the_accepted_weights_and_the_kept_attempt_goes_on():
    learners_built(
        "run",
        env={"id": "toys:Echo", "max_episode_steps": 1},
        parameters={"sensor_noise": {"range": [0, 1]}},
        curriculum={"performance_bound": 10, "episodes": 20},
        learner={"kind": f"{__name__}:StayingScript", "gains": [1, 2, 0.5, 3, -4, 1]},
    )
    assert Path("scripted.log").read_text().split() == ["0.0", "0.0", "0.0", "2.0", "5.0", "5.0"]
    assert [row["kept"] == "True" for row in table("run/attempts.csv")] == [False, True, False, True, False, True]


@pytest.fixture
def trained():
    """A job, and the weights of its first attempt, whose learner is in memory."""
    job = reopen(create(config(**SMALL), "run").path)
    with job.simulator:
        yield job, stages.train(replace(job, attempt=1), None, Budget(100)).weights


def test_a_stage_that_is_run_again_does_not_train_twice(trained):
    job, weights = trained
    results = [stages.train(replace(job, attempt=2), weights, Budget(100)).weights.read_bytes() for _ in range(2)]
    assert results[0] == results[1] != weights.read_bytes()


def test_weights_that_a_custom_stage_has_rewritten_are_loaded(trained):
    job, weights = trained
    assert job.learner(weights) is job.learner(weights)
    write_tensors(weights, read_tensors(weights)[0] | {"policy.log_std": np.float32([-7])})
    assert job.learner(weights).path.log_std == -7
