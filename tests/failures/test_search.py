"""The search against regions whose shape is known, and the bound against a known rate."""

import json
import shlex
from pathlib import Path

import numpy as np
import planted
import pytest
from helpers import cli, config, summary, table, train
from scipy import stats

import rlcore
from rlcore.evaluation.statistics import rate_upper_bound
from rlcore.runs.folder import RunFolder
from rlcore.training.failures import with_failures


def search(task, bound=0, **options):
    return rlcore.evaluate(task, planted.idle, "out", search=True, bound=bound, track=False, **options)


def point(case):
    return np.array(list(case["parameters"].values()))


def test_a_corner_of_four_parameters_is_found_measured_and_put_in_words(monkeypatch):
    env, steps, step = planted.Planted(), [], planted.Planted.step
    monkeypatch.setattr(planted.Planted, "step", lambda *given: steps.append(1) or step(*given))
    results = search(planted.config())
    assert len(steps) == results["search"]["episodes"] <= 2000
    assert results["worst_case"]["return"] == pytest.approx(100 * env.clearance(point(results["worst_case"])))
    assert results["worst_case"]["return"] < -15 and results["failure_rate"]["episodes"] == 700
    assert env.clearance(point(results["margin"])) < 0
    assert results["margin"]["distance"] == pytest.approx(2 * (0.5 - env.reach), rel=0.08)

    names, explanation = [planted.NAMES[x] for x in env.columns], results["explanation"]
    (rule,) = explanation["rules"]
    assert list(rule["conditions"]) == names == sorted(list(explanation["parameters"])[:4])
    for (low, high), end in zip(rule["conditions"].values(), env.ends, strict=True):
        assert (1 - low if end else high) == pytest.approx(env.reach, abs=0.02) and (high if end else low) is None
    assert all(set(pair["parameters"]) <= set(names) for pair in explanation["pairs"][:3])
    assert f"It fails {rule['when']}" in (page := Path("out/report.html").read_text()) and "real robot" in page
    samples = np.loadtxt("out/failures.csv", delimiter=",", skiprows=1)
    assert (env.clearance(samples) < 0).all() and np.delete(samples, env.columns, 1).std(0).min() > 0.2


@pytest.mark.slow
@pytest.mark.parametrize("task", [{"shape": "ball"}, {"share": 1e-4, "noise": 3}, {"share": 1e-4, "decoy": True}])
def test_harder_regions_are_found(task):
    results = search(planted.config(**task, layout=1))
    assert (
        results["worst_case"]["fails"] and planted.Planted(**task, layout=1).clearance(point(results["worst_case"])) < 0
    )


def test_noise_does_not_pass_for_a_failing_place():
    results = search(planted.config(share=0, noise=20), bound=-20, episodes=1000)
    assert results["search"]["failures"] and results["worst_episode"]["return"] < -20
    assert not results["worst_case"]["fails"] and results["margin"] is None


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [200, 333])
@pytest.mark.parametrize("bound", [-1000, 20, 1000])
def test_small_budgets_and_policies_that_never_or_always_fail(episodes, bound, monkeypatch):
    monkeypatch.setattr("rlcore.jobs.policies.write_evaluation_report", lambda *_: None)
    results = search(planted.config(), bound, episodes=episodes)
    assert results["search"]["episodes"] <= episodes and Path("out/failures.csv").exists() == (bound > 0)
    assert results["worst_case"]["fails"] == (bound > 0)
    assert bound < 1000 or results["margin"]["distance"] == 0


def test_the_rate_is_the_targets_and_the_search_covers_the_bounds():
    task = planted.config(share=0.01)
    task["parameters"] = {
        name: {"target": {"range": [0.4, 0.6]}, "bounds": [0, 1], "check": False} for name in planted.NAMES
    }
    results = search(task, episodes=1000)
    assert results["failure_rate"]["value"] == 0 and results["worst_case"]["fails"]


@pytest.mark.slow
def test_the_worst_episode_is_replayed_by_its_command():
    task = planted.config(noise=5)
    task["parameters"] |= {"p0": {"values": [0, 0.5, 1]}, "shape": {"values": ["corner", "ball"]}}
    Path("my task.yaml").write_text(json.dumps(task))
    options = "--policy", "planted:idle", "--set", "env.kwargs.share=0.05", "--no-prefect"
    found = cli("evaluate", "my task.yaml", *options, "--search", "--episodes", 400, "--bound", 0, "--out", "out")
    worst = json.loads(Path("out/evaluation.json").read_text())["worst_episode"]
    assert found.exit_code == 0 and worst["replay"] in found.output
    assert cli(*shlex.split(worst["replay"])[1:], "--out", "again", "--no-prefect").exit_code == 0
    assert json.loads(Path("again/evaluation.json").read_text())["rows"][0]["mean"] == worst["return"]


@pytest.mark.parametrize("count", [30, 700])
def test_the_bound_covers_every_rate_at_least_95_times_in_100(count):
    failures, rates = np.arange(count + 1), np.geomspace(1e-4, 0.9, 200)[:, None]
    uppers = np.array([rate_upper_bound(int(k), count) for k in failures])
    coverage = (stats.binom.pmf(failures, count, rates) * (uppers >= rates)).sum(1)
    assert 0.95 <= coverage.min() < 0.955 and uppers[0] == pytest.approx(1 - 0.05 ** (1 / count))


def test_a_gate_exits_with_1_unless_the_bound_shows_the_rate():
    Path("task.yaml").write_text(json.dumps(planted.config(share=0.005)))
    gate = "evaluate", "task.yaml", "--policy", "planted:idle", "--points", 0, "--no-prefect", "--require-success"
    assert cli(*gate, 0.97, "--bound", 0).exit_code == 0
    almost = cli(*gate, 0.99, "--bound", 0, "--episodes", 300, "--seed", 1, "--out", "out")
    rate = json.loads(Path("out/evaluation.json").read_text())["failure_rate"]
    assert almost.exit_code == 1 and rate["value"] < 0.01 < rate["upper"]
    for arguments, message in (((0.99, "--episodes", 100), "at least 299"), ((0.9,), "Give --bound"), ((99,), "share")):
        result = cli(*gate, *arguments)
        assert result.exit_code == 2 and message in result.output


def test_failures_are_mixed_into_the_draws_at_their_share():
    Path("failures.csv").write_text("mass\n1.9\n")
    mixed = config(failures={"samples": "failures.csv", "share": 0.25})
    drawn = with_failures(lambda count, _: np.ones((count, 1)), mixed, "failures.csv")(4000, np.random.default_rng(0))
    assert np.mean(drawn == 1.9) == pytest.approx(0.25, abs=0.03) and set(drawn.ravel()) == {1, 1.9}
    with pytest.raises(rlcore.InputError, match="particles: fresh"):
        train({"curriculum.particles": "both"}, failures="failures.csv")


def test_a_runs_search_gives_the_command_that_trains_on_its_failures():
    train({"evaluation.maps": False})
    results = rlcore.evaluate("run", search=True, episodes=200, bound=summary("run")["target_return"], track=False)
    assert Path(results["report"]) == Path("run/evaluation/search/report.html").resolve()
    result = cli(*shlex.split(results["retrain"])[1:], "--set", "failures.share=1", "--out", "next", "--no-prefect")
    assert result.exit_code == 0, result.output
    assert table("next/inputs/failures.csv") == table("run/evaluation/search/failures.csv")
    Path("run/evaluation/search/failures.csv").unlink()
    assert rlcore.resume("next", {"iterations": 4}, track=False)["iterations"] == 4
    assert RunFolder("next").first_config.warm_start == str(Path("run").resolve())


def test_one_parameter_and_a_flag_that_is_only_given_on_success(monkeypatch):
    def step(env, _):
        return np.zeros(1, np.float32), 1 - env.p0, True, False, {"is_success": True} if env.p0 < 0.7 else {}

    monkeypatch.setattr(planted.Planted, "step", step)
    task = planted.config() | {"parameters": {"p0": {"range": [0, 1]}}}
    results = search(task, -5, episodes=400)
    assert results["worst_case"]["fails"] and results["explanation"]["rules"][0]["when"] == "when p0 is above 0.7"
    assert results["failure_rate"]["criterion"] == "reports no success or returns less than -5"
    never = {"parameters.p0.range": [0.8, 1], "env.success": "last"}
    assert not rlcore.evaluate(task, planted.idle, "out", never, points=0, require_success=0.9, track=False)["passed"]
