import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import bits, collector_for, config, contents, summary, table, train
from threadpoolctl import threadpool_info

import rlcore
from rlcore import InputError, RunError, stages
from rlcore.learners.ppo.learner import Ppo
from rlcore.loop import create
from rlcore.state import RunFolder
from rlcore.tensor_file import read_tensors


class Stop(BaseException):
    pass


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


def test_the_seed_decides_everything():
    train()
    rlcore.run("run/config.yaml", "again", track=False)
    rlcore.run("run/config.yaml", "other", ["seed=1"], track=False)
    assert bits("run") == bits("again")
    assert bits("run")[0] != bits("other")[0]


@pytest.mark.parametrize("stage", ["train", "sample", "solve", "evaluate"])
@pytest.mark.parametrize("at", [0, 2])
def test_stopping_after_any_stage_and_resuming_gives_the_same_bits(stage, at):
    def stopping(job, *arguments):
        result = getattr(stages, stage)(job, *arguments)
        if job.iteration == at:
            raise Stop
        return result

    changes = {"curriculum.particles": "both", "curriculum.retry_below": -10.5}
    train(changes, "whole")
    with pytest.raises(Stop):
        rlcore.run(config(changes), "run", track=False, stages=stages.Stages(**{stage: stopping}))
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


def test_training_episodes_are_not_biased_toward_short_ones():
    settings = config(env={"id": "toys:Steady"}, parameters={"length": {"range": [1, 41]}})
    push = lambda view, rng: np.zeros(300, int)  # noqa: E731
    with collector_for(settings, 300) as collector:
        collector.start()
        for _ in range(25):
            collector.step(push(None, None))
        cut_off = collector.episodes().lengths.mean()
        collector.finish(push, None)
        assert cut_off < 15
        assert collector.episodes().lengths.mean() == pytest.approx(21, abs=1.2)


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


def test_nothing_is_overwritten():
    train()
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("my own")
    before = contents(".")
    with pytest.raises(InputError, match=r"already holds a run.*rlcore resume"):
        train()
    with pytest.raises(InputError, match="would overwrite"):
        train(out="mine")
    with pytest.raises(InputError, match="holds no run"):
        rlcore.resume("mine")
    for change in (
        {"seed": 1},
        {"learner.hidden": [3]},
        {"iterations": 2},
        {"curriculum.kind": "uniform"},
        {"env.kwargs.typo": 1},
        {"env.wrappers": ["gymnasium.wrappers:TimeAwareObservation"], "env.max_episode_steps": 20},
        {"iterations": 9, "max_steps": 2650},
    ):
        with pytest.raises(InputError):
            rlcore.resume("run", change, track=False)
    assert contents(".") == before


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1])])
def test_a_damaged_checkpoint_names_its_cure(damage):
    train()
    whole, newest = bits("run"), RunFolder("run").journal.checkpoints()[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    before = contents("run")
    for use in (rlcore.resume, rlcore.load_policy):
        with pytest.raises(InputError, match=r"000003.* is damaged.*delete it.*000002"):
            use("run")
    assert contents("run") == before
    newest.unlink()
    rlcore.resume("run", track=False)
    assert bits("run") == whole


@pytest.mark.parametrize("iterations", [2, 3])
def test_a_run_without_its_checkpoints_is_not_started_over(iterations):
    train(iterations=iterations)
    shutil.rmtree("run/checkpoints")
    before = contents("run")
    for use in (rlcore.resume, rlcore.load_policy):
        with pytest.raises(InputError, match=f"lacks the checkpoints of the run's {iterations} iterations"):
            use("run")
    assert contents("run") == before


def test_more_steps_for_a_run_that_has_no_iterations_left_are_refused():
    train({"max_steps": 9000})
    with pytest.raises(InputError, match="iterations: the run has done all 3"):
        rlcore.resume("run", {"max_steps": 20_000}, track=False)


def test_an_override_can_mend_a_bad_edit_of_the_config():
    train()
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("attempts: 3", "attempts: 0"))
    assert rlcore.resume("run", {"attempts": 2}, track=False)["status"] == "finished"
    assert rlcore.load_config(path).attempts == 2


def test_a_misspelt_argument_leaves_no_folder():
    with pytest.raises(TypeError):
        rlcore.run(config(), "run", trak=False)
    assert not Path("run").exists()


def test_a_policy_loads_although_its_checkpoint_goes_while_the_learner_is_built(monkeypatch):
    train()
    expected, build = rlcore.load_policy("run").act([[1, 0]]), Ppo.__init__
    monkeypatch.setattr(Ppo, "__init__", lambda *given: shutil.rmtree("run/checkpoints") or build(*given))
    assert rlcore.load_policy("run").act([[1, 0]]) == expected


def test_a_run_can_be_moved_and_extended():
    train()
    Path("run").rename("moved")
    assert rlcore.resume("moved", ["iterations=5"], track=False)["iterations"] == 5
    assert rlcore.load_config("moved/config.yaml").iterations == len(table("moved/metrics.csv")) == 5


def test_one_writer_at_a_time():
    with create(config(), "run").writing(), pytest.raises(InputError, match="Another process"):
        rlcore.resume("run", track=False)


def test_a_newer_format_is_refused():
    manifest = create(config(), "run").path / "run.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(InputError, match="Upgrade rlcore"):
        rlcore.load_policy("run")


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_are_set_for_the_run_alone(threads):
    def counts():
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    during = set()
    train({"threads": threads}, watch=lambda *_: during.update(counts()))
    assert (during, counts()) == ({threads}, {1})


def test_a_run_leaves_global_generators_alone():
    np.random.seed(3)  # noqa: NPY002
    train()
    assert np.random.random() == np.random.RandomState(3).random()  # noqa: NPY002


def test_loading_a_policy_imports_no_framework():
    train()
    script = "import rlcore, sys; rlcore.load_policy('run').act([[0, 0]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"prefect", "mlflow", "torch", "toys"} & set(modules)


def test_a_policy_samples_by_seed_and_refuses_bad_batches():
    train()
    batch = np.zeros((4, 2))
    first, second = (rlcore.load_policy("run", seed=1) for _ in range(2))
    assert np.array_equal(first.act(batch, greedy=False), second.act(batch, greedy=False))
    assert np.ptp(first.act(batch, greedy=False)) > 0 == np.ptp(first.act(batch))
    for bad in (np.zeros(2), np.zeros((4, 3)), np.full((1, 2), np.nan)):
        with pytest.raises(InputError):
            first.act(bad)


def test_point_mass_reaches_the_narrow_gate():
    result = rlcore.run("point-mass", "run", track=False)
    assert result["target_return"] >= 9
    assert result["train_steps"] <= 819_200
