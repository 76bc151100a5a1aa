"""The run's policy is its best. On Echo, a scripted learner's return is the sum of its gains so far."""

from pathlib import Path

import numpy as np
import pytest
from helpers import config, evaluate

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors
from rlcore.training.selection import select_checkpoint

ECHO = {"env": {"id": "toys:Echo", "max_episode_steps": 1}, "parameters": {"sensor_noise": {"range": [0, 1]}}}


def scripted(gains, iterations, **changes):
    return config(
        changes, learner={"kind": "toys:Scripted", "gains": gains}, curriculum="target", iterations=iterations, **ECHO
    )


def skill(policy):
    return policy.act([[0.0]]).item()


@pytest.mark.parametrize(("keep", "expected", "iteration"), [("best", 7, 1), ("last", 1, 6)])
def test_every_use_of_a_run_gets_the_policy_that_it_chose(keep, expected, iteration, home, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home}/mlflow.db")
    result = rlcore.run(scripted([2, 5, -1, -1, -1, -1, -2], 7, **{"evaluation.keep": keep}), "run")
    assert (result["target_return"], result["target_worst_tenth"], result["policy_iteration"]) == (
        expected,
        expected,
        iteration,
    )
    assert (
        skill(rlcore.load_policy("run")) == read_tensors(Path("run/policy.safetensors"))[0]["policy.skill"] == expected
    )
    assert evaluate("--points", 0, folder="run/evaluation/target")["rows"][0]["mean"] == expected
    assert (
        mlflow.pyfunc.load_model(f"runs:/{result['mlflow_run_id']}/model").predict(np.zeros((1, 1))).item() == expected
    )
    assert len(list(Path("run/best").glob("*.safetensors"))) == (3 if keep == "best" else 0)


def test_training_goes_on_from_the_last_policy_and_chooses_anew():
    rlcore.run(scripted([5, -3, 4], 2), "run", track=False)
    assert skill(rlcore.load_policy("run")) == 5
    assert rlcore.resume("run", {"iterations": 3}, track=False)["policy_iteration"] == 2
    assert skill(rlcore.load_policy("run")) == 6


@pytest.mark.parametrize(
    ("rival", "winner"),
    [
        (lambda noise: noise + 0.5, 0),
        (lambda noise: np.where(noise < -1.3, -9, noise + 0.8), None),  # a better mean, but a far worse tenth
        (lambda noise: np.where(noise < -1, 0, noise - 0.2), 0),  # a slightly worse mean, and no bad episodes
        (lambda noise: noise[::-1] + 0.01, None),  # within chance
    ],
)
def test_the_selection_weighs_the_mean_and_the_worst_tenth(rival, winner):
    rlcore.run(scripted([5, -3], 2), "run", track=False)
    journal = RunFolder("run").journal

    def play(path, count):
        noise = np.random.default_rng(0).standard_normal(count)
        return rival(noise) if path == journal.candidate(0) else noise

    assert select_checkpoint(journal, play) == winner
