import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import PROBE, bits, config, summary, table, train
from threadpoolctl import threadpool_info

import rlcore
from rlcore import RunError
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors


class Stop(BaseException):
    pass


@pytest.fixture
def no_report(monkeypatch):
    """Drawing the report takes longer than these runs."""
    monkeypatch.setattr("rlcore.training.loop.write_report", lambda folder: None)


def scripted(gains, iterations, **changes):
    """The skill that each attempt started from, and the final one. The gate is at 3."""
    train(
        changes,
        env={"id": "toys:Echo", "max_episode_steps": 1},
        parameters={"sensor_noise": {"range": [0, 1]}},
        curriculum={"performance_bound": 10, "episodes": 20},
        learner={"kind": "toys:Scripted", "gains": gains},
        iterations=iterations,
        steps_per_iteration=100,
    )
    starts = [float(start) for start in Path("scripted.log").read_text().split()]
    return starts, float(rlcore.load_policy("run").act([[0.0]])[0, 0])


def test_a_run_fills_its_folder():
    result = train(report=True)
    assert result == summary("run")
    assert (result["status"], result["iterations"], result["train_steps"]) == ("finished", 3, 3 * (400 + 24 * 20))
    rows = table("run/optimizer.csv")
    assert list(rows[0])[:6] == ["iteration", "objective_output", "status", "cg_stop_cond", "mean", "cov"]
    assert [row["iteration"] for row in rows] == ["0", "1", "2"]
    variances = [json.loads(row["cov"])[0][0] for row in rows]
    assert variances == sorted(set(variances))
    assert [path.name for path in RunFolder("run").journal.checkpoints()] == [
        "000002.safetensors",
        "000003.safetensors",
    ]
    assert "data:image/png" in Path("run/report.html").read_text()
    assert rlcore.load_config("run/config.yaml").parameters["mass"].nominal == 1


def test_the_seed_decides_everything(no_report):
    train()
    rlcore.run("run/config.yaml", "again", track=False)
    rlcore.run("run/config.yaml", "other", ["seed=1"], track=False)
    assert bits("run") == bits("again")
    assert bits("run")[0] != bits("other")[0]


@pytest.mark.parametrize("stage", ["train", "sample", "solve", "evaluate"])
@pytest.mark.parametrize("at", [0, 2])
def test_stopping_after_any_stage_and_resuming_gives_the_same_bits(stage, at, no_report):
    def stopping(job, *arguments):
        result = getattr(rlcore.Stages(), stage)(job, *arguments)
        if job.iteration == at:
            raise Stop
        return result

    changes = {"curriculum.particles": "both", "curriculum.retry_below": -10.5}
    train(changes, "whole")
    with pytest.raises(Stop):
        rlcore.run(config(changes), "run", track=False, stages=rlcore.Stages(**{stage: stopping}))
    assert summary("run")["status"] == "interrupted"
    with Path("run/history.jsonl").open("a") as history:
        history.write('{"iteration": 9, "half a li')
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")


def test_a_retry_in_the_first_iteration_starts_from_new_weights():
    assert scripted([1, 2, 4], 1) == ([0, 0, 0], 4)
    assert [bool(row["fault"]) for row in table("run/attempts.csv")] == [True, True, False]
    assert summary("run")["train_steps"] == 3 * 120


def test_a_later_retry_goes_back_only_if_the_accepted_policy_is_better():
    assert scripted([5, -4, 1], 2) == ([0, 5, 5], 6)
    assert summary("run")["train_steps"] == 3 * 120 + 20


def test_a_passing_policy_is_not_given_up_for_poor_ones():
    assert scripted([5, -4, -3, -4], 2) == ([0, 5, 5, 5], 5)


def test_nor_when_there_is_only_one_attempt():
    assert scripted([5, -4], 2, attempts=1) == ([0, 5], 5)


def test_a_later_retry_keeps_progress():
    assert scripted([1, 0.5, 1, 3], 2, attempts=2) == ([0, 0, 1, 2], 5)


def test_the_best_attempt_is_kept_and_only_its_episodes_count():
    assert scripted([1, 2, 0.5], 1) == ([0, 0, 0], 2)
    (row,) = table("run/optimizer.csv")
    assert (float(row["performance"]), row["particles"]) == (2, "20")
    assert summary("run")["bound_reached"] is False


def test_non_finite_weights_fail_the_attempt():
    with pytest.raises(RunError, match="became non-finite"):
        train({"learner.learning_rate": 1e38, "learner.rollout_steps": 400, "learner.epochs": 9}, "diverged")
    assert not RunFolder("diverged").journal.checkpoints()


@pytest.mark.parametrize("cap", [500, 1000, 1777, 2400])
def test_max_steps_is_a_hard_cap(cap):
    result = train({"max_steps": cap, "iterations": 50, "curriculum.particles": "both", "curriculum.retry_below": 0})
    assert cap - 64 < result["train_steps"] <= cap
    assert result["iterations"] == len(table("run/optimizer.csv"))


@pytest.mark.parametrize(
    ("source", "budget", "particles", "steps"),
    [("fresh", 360, 24, 840), ("training", 360, 20, 400), ("both", 360, 44, 880), ("training", 400, 20, 400)],
)
def test_particle_sources(source, budget, particles, steps):
    result = train({"curriculum.particles": source, "iterations": 1, "steps_per_iteration": budget})
    assert (int(table("run/optimizer.csv")[0]["particles"]), result["train_steps"]) == (particles, steps)


def test_discounts_and_greediness():
    steady = {"env": {"id": "toys:Steady"}, "parameters": {"pay": {"range": [0.999, 1.001]}}, "iterations": 1}
    result = train({"curriculum.discount": 0.5, "evaluation.discount": 0.9}, **steady)
    assert float(table("run/metrics.csv")[0]["sample/return"]) == pytest.approx(1.9375, abs=0.01)
    assert result["target_return"] == pytest.approx(4.0951, abs=0.01)
    assert train(out="greedy")["target_return"] != train({"evaluation.greedy": False}, "sampled")["target_return"]


def test_evaluating_less_often_leaves_gaps():
    train({"evaluation.every": 2})
    assert [row["target/episodes"] for row in table("run/metrics.csv")] == ["", "4.0", ""]


def test_a_short_iteration_is_warned_about(caplog):
    train({"curriculum.particles": "both", "steps_per_iteration": 40, "iterations": 1})
    assert "raise steps_per_iteration" in caplog.text


@pytest.mark.parametrize("what", ["reward", "observation"])
def test_non_finite_values_name_their_context_and_reach_no_checkpoint(what):
    with pytest.raises(RunError, match=rf"non-finite {what} appeared, in the context mass=[01]\.\d+"):
        train({"env.kwargs": {"fault": what}}, watch=lambda _, record: record and Path("trigger").touch())
    assert summary("run")["status"] == "failed"
    (checkpoint,) = RunFolder("run").journal.checkpoints()
    assert all(np.isfinite(array).all() for array in read_tensors(checkpoint)[0].values())


def test_one_non_finite_attempt_is_retried():
    train({"env.kwargs": {"fault": "reward", "once": True}}, watch=lambda _, record: record or Path("trigger").touch())
    first, second, *_ = table("run/attempts.csv")
    assert "non-finite reward" in first["fault"]
    assert (second["iteration"], second["kept"]) == ("0", "True")


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_are_set_for_the_run_alone(threads):
    def counts():
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    during = set()
    train({"threads": threads}, watch=lambda *_: during.update(counts()))
    assert (during, counts()) == ({threads}, {1})


@pytest.mark.parametrize(
    "learner",
    [{"network": "toys:narrow_net"}, "reinforce", {"kind": "sb3", "kwargs": {"learning_starts": 30, "batch_size": 4}}],
)
def test_a_run_leaves_global_generators_alone(learner):
    def draws():
        return random.random(), np.random.random(), torch.rand(1).item()  # noqa: NPY002

    def seed_all():
        random.seed(3), np.random.seed(3), torch.manual_seed(3)  # noqa: NPY002

    seed_all()
    expected = draws()
    seed_all()
    train({"evaluation.greedy": False}, env="toys:Probe", learner=learner, **PROBE)
    assert draws() == expected


@pytest.mark.slow
def test_point_mass_reaches_the_narrow_gate():
    result = rlcore.run("point-mass", "run", track=False)
    assert result["target_return"] >= 9
    assert result["train_steps"] <= 819_200
