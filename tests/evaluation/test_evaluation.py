import json
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
from helpers import cli, command, evaluate, table, train
from scipy import stats

import rlcore
from rlcore.evaluation import statistics
from rlcore.evaluation.request import Request, parse_values
from rlcore.evaluation.robustness import Evaluator
from rlcore.runs.folder import RunFolder

PAY = "=pay <script>"
STEADY = {  # the return is pay * round(length), whatever the policy does
    "env": "toys:Steady",
    "parameters": {PAY: {"range": [1, 3], "path": "pay"}, "length": {"range": [4.6, 5.4], "check": False}},
    "curriculum": {"performance_bound": 9.9},
}


def test_statistics_by_hand():
    scores = np.array([100.0, 1, 2, 3, 4, 5, 6, -50])
    assert statistics.interquartile_mean(scores) == 3.5
    assert statistics.worst_decile(np.arange(20.0)) == 0.5
    assert statistics.probability_of_improvement(np.array([1, 3]), np.array([0, 1, 5])) == pytest.approx(3.5 / 6)
    sample = np.random.default_rng(0).normal(size=400)
    assert statistics.interval(statistics.mean, sample) == pytest.approx(
        stats.ttest_1samp(sample, 0).confidence_interval(), abs=0.01
    )
    assert statistics.rate_interval(10, 10) == pytest.approx((10 / (10 + 1.96**2), 1), abs=1e-4)


def test_curves_pairs_and_the_range_that_holds():
    train(report=True, **STEADY)
    assert "rlcore evaluate" in Path("run/report.html").read_text()
    results = evaluate("--points", 7, "--point-episodes", 4)
    curve = [row for row in results["rows"] if list(row["at"]) == [PAY]]
    assert [row["at"][PAY] for row in curve] == [0.5, 1, 1.5, 2, 2.5, 3, 3.5]
    assert [row["mean"] for row in curve] == [2.5, 5, 7.5, 10, 12.5, 15, 17.5]
    assert [row["success_rate"] for row in curve] == [0, 0, 0, 1, 1, 1, 1]
    assert results["holds"][PAY] == [2, 3.5]
    pairs = [row for row in results["rows"] if row["kind"] == "pair"]
    assert [row["mean"] for row in pairs] == pytest.approx(
        [row["at"][PAY] * round(row["at"]["length"]) for row in pairs]
    )
    assert len(table("run/evaluation/evaluation.csv")) == len(results["rows"]) == 1 + 2 * 7 + 25
    page = Path("run/report.html").read_text()
    assert "<script" not in page
    assert page.index("The policy returns") < page.index("2 to 3.5") < page.index("Curriculum path")
    assert {"robustness.png", "pairs.png", "constraints.png"} <= {path.name for path in Path("run/plots").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(("maps", "steps", "mapped"), [(True, 4000, True), (False, 4000, False), (True, 400, False)])
def test_training_ends_with_maps_if_wanted_and_affordable(maps, steps, mapped):
    train({"evaluation.maps": maps, "steps_per_iteration": steps}, curriculum="nominal")
    assert Path("run/evaluation/evaluation.json").exists() == mapped


def test_exact_values_may_lie_outside_the_range_but_must_be_possible():
    train(**STEADY)
    (row,) = evaluate("--at", "length=9", "--bound", 10, "--episodes", 3, folder="run/evaluation/at")["rows"]
    assert (row["at"], row["mean"], row["success_rate"], row["episodes"]) == ({PAY: 1, "length": 9}, 9, 0, 3)
    train(out="slider")
    for bad, message in [
        ("mass=0", "impossible"),
        ("mas=1", "'mass'"),
        ("mass", "name=number"),
        ("mass=nan", "impossible"),
        ("mass=1,3", "name=number"),
        ("mass=1,mass=2", "given twice"),
    ]:
        result = cli("evaluate", "slider", "--no-prefect", "--at", bad)
        assert (result.exit_code, message in result.output) == (2, True)


@pytest.mark.parametrize("label", ["wet, soft", "[1, 2]", "{'a': 1, 'b': 2}", "k=2"])
def test_a_label_may_hold_the_separators(label):
    assert parse_values(f"floor={label}, q[0,1] = 3") == {"floor": label, "q[0,1]": "3"}


def test_a_simulator_that_breaks_beyond_its_range_is_a_result():
    train({"env.kwargs": {"fault": "reward", "above": 2.1}})
    Path("trigger").touch()
    curve = evaluate("--beyond", 1, "--points", 5)["rows"][1:]
    assert ["error" in row for row in curve] == [False] * 3 + [True] * 2
    assert curve[0]["at"]["mass"] == 0.25  # half way to the impossible


@pytest.mark.slow
def test_evaluating_as_a_flow_and_filming_the_worst():
    train(env={"id": "Pendulum-v1", "max_episode_steps": 10}, parameters={"m": {"range": [0.5, 2]}}, iterations=1)
    assert "the target" in command("evaluate", "run", "--points", 0, "--video", 1, "--out", "out")
    results = json.loads(Path("out/evaluation.json").read_text())
    assert results["videos"][0]["return"] == pytest.approx(
        results["rows"][0]["worst_decile"], rel=1e-5
    )  # of 8: the worst
    assert len(imageio.mimread("out/worst-1.mp4")) == 11
    evaluate("--points", 0, "--out", "out", folder="out")
    assert not Path("out/worst-1.mp4").exists()


@pytest.mark.slow
def test_an_evaluation_leaves_the_report_when_the_settings_change():
    train(**STEADY)
    evaluate("--points", 3, "--point-episodes", 4)
    for changes, shown in (({}, True), ({"evaluation.discount": 0.5}, False)):
        rlcore.resume("run", changes, track=False)
        assert ("returns at least 9.9" in Path("run/report.html").read_text()) == shown


@pytest.mark.parametrize("flag", ["--bound=nan", "--bound=-inf"])
def test_a_bound_that_is_not_finite_is_refused(flag):
    train(iterations=1)
    result = cli("evaluate", "run", "--no-prefect", flag)
    assert (result.exit_code, "not a finite number" in result.output) == (2, True)


def test_a_tilde_that_the_shell_left_means_home(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("me").resolve()))
    train(iterations=1)
    assert evaluate("--points", 0, "--out=~/results", folder="me/results")["rows"]
    assert cli("export", "run", "--out=~/policy.onnx").exit_code == 0
    assert (Path("me/policy.onnx").exists(), Path("~").exists()) == (True, False)


def test_the_users_files_in_the_output_folder_stay():
    train(iterations=1)
    Path("paper").mkdir()
    Path("paper/report.html").write_text("mine")
    for _ in range(2):
        evaluate("--points", 0, "--out", "paper", folder="paper")
    assert Path("paper/report.html").read_text() == "mine"
    Path("trajectories.csv").write_text("mine")
    result = cli("evaluate", "run", "--no-prefect", "--out", ".")
    assert (result.exit_code, Path("trajectories.csv").read_text()) == (2, "mine")


def test_an_episode_that_blows_up_is_no_success():
    train(**STEADY)
    run = RunFolder("run")
    with Evaluator(run.read_config(), Request(bound=0), run=run) as evaluator:
        episodes = evaluator.play_target(4)
    episodes.diverged[0] = 1
    assert evaluator.summarise(episodes)["success_rate"] == 0.75
    assert evaluator.criterion() == "returns less than 0 or blows up"


def test_a_searchs_failures_can_be_trained_on_where_a_delay_rounds_past_its_range():
    parameters = {"mass": {"range": [0.5, 2]}, "action_delay": {"range": [0, 2.6]}}
    train(parameters=parameters, curriculum="target", iterations=1)
    found = evaluate("--search", "--episodes", 200, "--bound", 0, folder="run/evaluation/search")
    assert found["worst_episode"]["replay"].endswith("--bound 0.0")
    assert max(float(row["action_delay"]) for row in table("run/evaluation/search/failures.csv")) == 2.6
