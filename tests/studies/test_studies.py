import json
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import TESTS, command, config_file, finish, launch, table, train, wait_for
from inline_studies import carry_out
from servers import processes_of_home, through_prefect

import rlcore
from rlcore.jobs.studies.plan import plan_comparison, plan_sweep
from rlcore.jobs.studies.results import conclude, duel
from rlcore.jobs.studies.trial import finished_result, run_trial
from rlcore.runs.folder import RunFolder
from rlcore.training.opening import create


@pytest.mark.parametrize(
    ("ours", "theirs", "sentence"),
    [
        (
            [5, 6, 7, 8],
            [1, 2, 3, 4],
            "Yes: a beat b (interquartile mean 6.5 against 2.5, probability of improvement 100%).",
        ),
        ([1, 2, 3, 4], [5, 6, 7, 8], "No: a did worse than b"),
        ([1, 4, 5, 8], [2, 3, 6, 7], "No: a did not clearly beat b"),
        ([500] * 5, [500] * 5, "No: a did not clearly beat b"),
        ([7, 8, 9], [1, 2, 3], "Too few seeds to tell"),
        ([7], [1], "Too few seeds to tell"),
    ],
)
def test_the_sentence(ours, theirs, sentence):
    assert duel("a", "b", {"a": np.array(ours, float), "b": np.array(theirs, float)})["sentence"].startswith(sentence)


def test_plans():
    variants = plan_comparison("pendulum", ["SPDR", "doraemon", "adr", "uniform"], 2, Path(), ["adr.step=0.3"]).variants
    assert {variant.max_steps for variant in variants.values()} == {30 * 12_800}
    assert (variants["adr"].curriculum.step, variants["adr"].curriculum.performance_bound) == (0.3, -300)
    assert variants["doraemon"].curriculum.below_bound == "ease"
    swept = plan_sweep("pendulum", ["learner.hidden=[8],[8, 8]", "curriculum.kl_step=1e-1,1"], 1, Path(), []).variants
    assert [(x.learner.hidden, x.curriculum.kl_step) for x in swept.values()][1:3] == [((8,), 1), ((8, 8), 0.1)]
    for grid, message in [(["lerner.x=1"], "'learner'"), (["iterations"], "key=value"), (["iterations=1,2"], "limit")]:
        with pytest.raises(rlcore.InputError, match=message):
            plan_sweep("pendulum", grid, 1500 if message == "limit" else 1, Path(), [])


def test_a_folder_of_other_settings_is_not_continued():
    path = config_file()
    _, (trial, *_) = plan_comparison(path, ["spdr", "uniform"], 1, Path("out"), []).open()
    create(trial.config, trial.folder)
    assert len(plan_comparison(path, ["spdr", "uniform"], 2, Path("out"), []).open()[1]) == 4
    with pytest.raises(rlcore.InputError, match=r"another env\.kwargs\.steps"):
        plan_comparison(path, ["spdr", "uniform"], 1, Path("out"), ["env.kwargs.steps=9"]).open()


@pytest.mark.slow
def test_trials_share_one_meaning_of_success_and_may_not_be_trained_on_by_hand():
    steady = {"env": "toys:Steady", "parameters": {"pay": {"range": [1.9, 2.1]}}, "iterations": 1}  # returns 10
    path = config_file({"curriculum.performance_bound": 9}, **steady)
    study = plan_sweep(path, ["curriculum.performance_bound=11"], 1, Path("out"), [])
    _, (trial,) = study.open()
    assert run_trial(trial, {})["success_rate"] == finished_result(trial)["success_rate"] == 1
    rlcore.resume(trial.folder, {"env.timeout": 5}, track=False)
    assert len(study.open()[1]) == 1
    rlcore.resume(trial.folder, {"iterations": 2}, track=False)
    with pytest.raises(rlcore.InputError, match="resumed with another iterations"):
        study.open()


@pytest.mark.slow
def test_a_sweep_survives_a_failed_run_and_the_same_command_finishes_it(prefect_client):
    arguments = "sweep", config_file(), "--grid", "learner.learning_rate=1e-6,0.01", "--seeds", 2, "--out", "out"
    arguments += "--workers", 1
    Path("out/variant1-seed1").mkdir(parents=True)
    Path("out/variant1-seed1/report.html").write_text("in the way")
    assert "1 of 4 runs failed" in through_prefect(*arguments, code=1)
    done = Path("out/variant2-seed0/summary.json").stat().st_mtime_ns
    Path("out/variant1-seed1/report.html").unlink()
    output = through_prefect(*arguments)
    assert "1 of 4 runs to do" in output
    assert "The best is learner.learning_rate=0.01" in output
    assert Path("out/variant2-seed0/summary.json").stat().st_mtime_ns == done
    assert rlcore.load_config("out/best.yaml").learner.learning_rate == 0.01
    assert "with another iterations" in through_prefect(*arguments, "--set", "iterations=2", code=2)
    assert not processes_of_home()


@pytest.mark.slow
def test_an_interrupted_comparison_leaves_no_process_and_goes_on(shared_server):
    Path("mine.py").write_text((TESTS / "toys.py").read_text())  # importable only as the config's neighbour
    path = config_file({"env.id": "mine:Slider", "env.kwargs.pause": 5e-4, "iterations": 8, "name": "interrupted"})
    arguments = "compare", path, "--curricula", "spdr,uniform", "--seeds", 2
    interrupted = launch(*arguments, "--out", "serial", "--workers", 1)
    wait_for(lambda: RunFolder("serial/spdr-seed1").journal.checkpoints())
    os.killpg(interrupted.pid, signal.SIGINT)
    finish(interrupted, 130)
    wait_for(lambda: not processes_of_home(), 10)
    assert "3 of 4 runs to do" in command(*arguments, "--out", "serial", "--workers", 1)


def test_seeds_from_different_warm_starts_are_not_pooled():
    train(out="base", iterations=1)
    path = config_file(iterations=1, warm_start="base")

    def trials(seeds):
        return plan_sweep(path, ["learner.gamma=0.9"], seeds, Path("study"), []).open()[1]

    run_trial(trials(1)[0], None)
    assert len(trials(2)) == 2
    rlcore.resume("base", iterations=3, evaluation={"keep": "last"}, track=False)
    with pytest.raises(rlcore.InputError, match="has changed since"):
        trials(2)


def test_a_comparison_keeps_the_configs_iterations_and_its_target():
    Path("fleet.csv").write_text("m\n1\n1.2\n")
    Path("task.yaml").write_text("env: Pendulum-v1\nparameters: {m: {range: [0.5, 2]}}\niterations: 4")
    study = plan_comparison("task.yaml", ["auto", "target"], 1, Path("study"), ["target.samples=fleet.csv"])
    for variant in study.variants.values():
        assert variant.steps_per_iteration == study.base.steps_per_iteration == variant.max_steps / 4
        assert Path(variant.target.samples).name == "fleet.csv"


def test_a_sweep_over_tasks_crowns_none():
    path, out = config_file(iterations=1, curriculum="target"), Path("study").resolve()
    assert not plan_sweep(path, ["env.workers=0,1"], 1, out, []).differing_tasks()
    results = carry_out(plan_sweep(path, ["env.max_episode_steps=2,20"], 1, out, []))
    assert "its own env.max_episode_steps" in results["verdict"][0] and not (out / "best.yaml").exists()


def test_a_run_that_never_heard_of_success_has_none_if_another_did():
    study = plan_comparison(config_file(), ["spdr", "uniform"], 1, Path("study").resolve(), [])
    outcomes = [{"mean": 0, "episodes": 8, "success_rate": 1, "reports_success": x} for x in (True, False)]
    with mock.patch("rlcore.jobs.studies.results._write_report"):
        results = conclude(study, *study.open(), outcomes)
    assert [run["success_rate"] for run in results["runs"]] == [1, 0]


def test_a_comparison_on_tensors_has_the_iterations_of_a_single_run():
    task = {"env": {"id": "Pendulum-v1", "backend": "torch"}, "parameters": {"m": {"range": [0.5, 2]}}}
    Path("task.yaml").write_text(json.dumps(task | {"learner": {"envs": 512}, "iterations": 4}))
    study = plan_comparison("task.yaml", ["auto", "target"], 1, Path("study"), [])
    assert {(x.steps_per_iteration, x.max_steps) for x in study.variants.values()} == {(512 * 200, 4 * 512 * 200)}


def test_the_users_bound_judges_every_variant_of_a_comparison():
    """An episode of this task returns five times its pay, so about half of them reach the bound."""
    curriculum = {"kind": "spdr", "performance_bound": 7.5, "episodes": 24}
    path = config_file(env="toys:Steady", parameters={"pay": {"range": [1, 2]}}, curriculum=curriculum, iterations=1)
    carry_out(plan_comparison(path, ["spdr", "uniform"], 1, Path("out").resolve(), []))
    spdr, uniform = (float(row["success_rate"]) for row in table("out/results.csv"))
    assert 0 < spdr == uniform < 1
