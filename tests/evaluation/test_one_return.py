"""A policy has one return on the target, and every other sample of the target says that it is one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TESTS, cli, config, config_file, evaluate, summary, table, train
from inline_studies import carry_out, tuned
from scipy import stats
from servers import mlflow_run, through_prefect

import rlcore
from rlcore.evaluation.assessment import read_assessment
from rlcore.evaluation.reports.robustness import measures_table
from rlcore.jobs.studies.plan import plan_comparison, plan_sweep
from rlcore.jobs.studies.tuning import plan_tuning
from rlcore.runs.folder import RunFolder
from rlcore.support.page import cell_text
from rlcore.training.checks.check import resolve

TARGET = "run/evaluation/target"
IN_A_ROW = {"target_episodes": "episodes"} | {
    f"target_{key}{end}": f"{name}{end}"
    for key, name in (("return", "mean"), ("worst_tenth", "worst_decile"))
    for end in ("", "_low", "_high")
}


def figures(stated):
    return {name: stated[key] for key, name in IN_A_ROW.items()}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"evaluation.greedy": False, "evaluation.discount": 0.9, "evaluation.seed": 5, "seed": 3},
        {"parameters.action_delay": {"range": [0, 2.6]}, "observation.parameters": "both"},
    ],
)
def test_evaluate_reproduces_the_runs_return(changes):
    stated = train(changes | {"evaluation.episodes": 200})
    results = evaluate("--points", 0, folder=TARGET)
    assert figures(stated).items() <= results["rows"][0].items()
    assert results["other_episodes"] is None and len(measures_table(results)) == 1
    returns = [float(row["return"]) for row in table(f"{TARGET}/episodes.csv")]
    interval = stats.ttest_1samp(returns, 0).confidence_interval()
    assert (stated["target_return_low"], stated["target_return_high"]) == pytest.approx(interval, rel=0.02)


def test_the_maps_of_a_run_begin_with_its_return():
    stated = train(steps_per_iteration=1600, curriculum="target")
    assert figures(stated).items() <= read_assessment(RunFolder("run"), 3)["rows"][0].items()


@pytest.mark.parametrize(
    ("steps", "given", "expected"),
    [(10_000, {}, 100), (400_000, {}, 500), (10**8, {}, 1000), (10**8, {"episodes": 7}, 7)],
)
def test_the_default_number_of_episodes_goes_with_the_budget(steps, given, expected):
    task = {"env": "Pendulum-v1", "max_steps": steps, "evaluation": given}  # of 200 steps each
    assert resolve(config(base=task))[0].evaluation.episodes == expected


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        (("--episodes", 30), "with --episodes 30"),
        (("--seed", 4), "with --seed 4"),
        (("--require-success", 0.5), "for the failure rate"),
    ],
)
def test_another_sample_is_labelled_and_follows_the_runs_return(flags, label):
    stated = train(iterations=1)
    output = cli("evaluate", "run", "--no-prefect", "--points", 0, *flags).output
    results = json.loads(Path(TARGET, "evaluation.json").read_text())
    assert (results["run_result"], results["other_episodes"]) == (figures(stated), label)
    own, other = cell_text(stated["target_return"]), cell_text(results["rows"][0]["mean"])
    assert output.index(own) < output.index(label) and (other in output) == label.startswith("with")
    assert f"On the target, the mean return is {own}" in Path(TARGET, "report.html").read_text()
    assert summary("run") == stated


def test_a_runs_policy_under_another_config_is_told_from_its_own_return():
    own = cell_text(train(iterations=1)["target_return"])
    same, wider = (
        cli("evaluate", "run", "--policy", "run", "--no-prefect", "--points", 0, *changes).output
        for changes in ((), ("--set", "evaluation.discount=0.5"))
    )
    assert own in same and "its own run" not in same
    assert f"On those of its own run, the policy returns {own}." in wider


def test_a_stored_runs_evaluation_does_not_replace_its_return():
    shutil.copytree(TESTS / "data/format_1/runs/spdr", "run")
    own, other = measures_table(read_assessment(RunFolder("run"), 2))
    assert (own["at"], own["mean return"]) == ("the target", cell_text(summary("run")["target_return"]))
    assert other["at"].startswith("other episodes")


@pytest.mark.slow
def test_a_studys_table_has_the_return_that_each_run_shows_everywhere(prefect_client):
    arguments = "--curricula", "target,nominal", "--seeds", 1, "--workers", 1, "--out", "out"
    output = through_prefect("compare", config_file(iterations=1, seed=2), *arguments)
    for run in json.loads(Path("out/results.json").read_text())["runs"]:
        stated, logged = summary(folder := Path("out", run["folder"])), mlflow_run(folder).data.metrics
        assert figures(stated).items() <= run.items()
        for name in ("mean", "worst_decile", "success_rate"):
            assert run[name] == stated[f"held_out_{name}"] == logged[f"held_out/{name}"]
        assert run["mean"] == logged["final/target_return"]
        for text in (output, Path("out/report.html").read_text(), (folder / "report.html").read_text()):
            assert cell_text(run["mean"]) in text
    assert rlcore.resume(folder, track=False)["held_out_mean"] == run["mean"]
    assert "held_out_mean" not in rlcore.resume(folder, {"max_steps": 2000}, track=False)


def test_variants_with_their_own_target_or_budget_are_compared_on_equal_episodes():
    Path("task.yaml").write_text(
        json.dumps(
            {"env": {"id": "toys:Steady", "max_episode_steps": 1}, "parameters": {"pay": {"range": [1, 2]}}}
            | {"curriculum": "target", "iterations": 1, "steps_per_iteration": 400, "evaluation": {"maps": False}}
        )
    )
    grid = ["parameters.pay.range=[1,2],[5,6]", "iterations=1,3"]
    results = carry_out(plan_sweep("task.yaml", grid, 1, Path("out").resolve(), []))
    stated = [summary(Path("out", run["folder"])) for run in results["runs"]]
    (mean,) = {run["mean"] for run in results["runs"]} | {x["held_out_mean"] for x in stated}
    assert [x["target_return"] == mean for x in stated] == [True, True, False, False]
    assert (mean, stated[-1]["target_return"]) == pytest.approx((1.5, 5.5), abs=0.1)
    assert "2 runs have another return" in " ".join(results["verdict"])


def test_tunings_winner_is_tested_on_episodes_that_did_not_choose_it():
    task = config(iterations=1).given() | {"tune": {"learner.learning_rate": {"range": [1e-4, 1e-2]}}}
    results = tuned(plan_tuning(task, 2, 1, "mean", False, Path("out").resolve(), []))
    assert [x["score"] for x in results["trials"]] == [summary(f"out/trials/trial{n}")["target_return"] for n in (0, 1)]
    played = []
    for folder in ("out/trials/trial1", "out/defaults-seed1"):
        place = rlcore.evaluate(folder, points=0, track=False)
        assert place["rows"][0]["mean"] == summary(folder)["held_out_mean"]
        played.append([(row["seed"], row["value/mass"]) for row in table(Path(place["folder"], "episodes.csv"))])
    assert not set(np.ravel(played[0])) & set(np.ravel(played[1]))


def test_a_stored_study_tests_a_new_seed_as_it_tested_the_old_ones():
    stored = TESTS / "data/format_2"
    out = shutil.copytree(stored / "compare", Path("out").resolve())
    shutil.rmtree(out / "uniform-seed0")
    results = carry_out(plan_comparison(str(stored / "study.yaml"), ["auto", "uniform"], 1, out, []))
    then = [float(row["mean"]) for row in table(stored / "compare/results.csv")]
    assert [run["mean"] for run in results["runs"]] == pytest.approx(then, rel=2e-3)
    assert summary(out / "uniform-seed0")["held_out_mean"] == results["runs"][1]["mean"]
