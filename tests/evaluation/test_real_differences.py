"""Curves and maps show what is real, and a search's worst case is the worst that it reports."""

import numpy as np
import planted
import pytest
import sloped
from helpers import train

import rlcore
from rlcore.evaluation.assessment import affordable_request
from rlcore.evaluation.dependence import depends_on, noise
from rlcore.evaluation.reports.robustness_plots import map_cells
from rlcore.evaluation.robustness import Grid, held_range


def evaluated(task, **options):
    return rlcore.evaluate(task, planted.idle, "out", track=False, **options)


@pytest.fixture
def no_report(monkeypatch):
    for module in ("policies", "runs"):
        monkeypatch.setattr(f"rlcore.jobs.{module}.write_evaluation_report", lambda *_: None)


def test_chance_seldom_passes_for_an_effect_and_the_noise_is_what_chance_gives():
    rng = np.random.default_rng(0)
    curves = rng.normal(size=(40, 7, 12)) + 50 * rng.normal(size=(40, 1, 12))  # seeds matter far more
    crashes = -1000.0 * (rng.random((40, 7, 12)) < 0.05)
    assert sum(depends_on(x, 0) for x in [*curves, *crashes]) <= 2
    assert all(depends_on(x + np.linspace(0, 2.5, 7)[:, None], 0) for x in curves[:10])
    gaps = np.array([np.abs(np.diff(x.mean(1))) > noise(x) for x in curves])
    assert gaps.mean() == pytest.approx(0.04, abs=0.025)
    saddle = np.outer([-1, 0, 1], [-1, 0, 1])[..., None] + 0.3 * rng.normal(size=(3, 3, 12))
    saddle[0, 1] = np.nan
    assert depends_on(saddle, 0) and depends_on(saddle, 1) and not depends_on(np.ones((3, 3, 12)), 0)


def test_a_map_varies_only_along_the_parameter_that_matters(no_report):
    results = evaluated(sloped.config(), points=7, point_episodes=12, bound=5)
    found = {(*x["parameters"], x["measure"]): x["depends_on"] for x in results["dependence"] if x["depends_on"]}
    assert found == {
        ("steep", "mean"): ["steep"],
        ("idle", "info/effort/mean"): ["idle"],
        ("steep", "idle", "mean"): ["steep"],
        ("steep", "spare", "mean"): ["steep"],
    }
    assert {row["episodes"] for row in results["rows"][1:]} == {12}
    shown = map_cells(results, ("steep", "idle"))
    assert not np.ptp(shown, axis=1).any() and not np.ptp(map_cells(results, ("idle", "spare")))
    assert shown[:, 0] == pytest.approx(10 * np.linspace(-0.25, 1.25, 5), abs=0.4)


def test_noise_around_the_bound_makes_up_no_range_that_holds(no_report):
    results = evaluated(sloped.config(["idle"]), bound=5)
    assert len({row["mean"] >= 5 for row in results["rows"][1:]}) == 2
    assert results["holds"]["idle"] in (None, (-0.25, 1.25))


def test_crashes_too_few_to_prove_an_effect_still_end_the_range_that_holds():
    scores = np.zeros((7, 12))
    scores[-1, :3] = -1000
    assert not depends_on(scores, 0)
    rows = [{"at": {"mass": value}, "mean": mean} for value, mean in enumerate(scores.mean(1))]
    assert held_range(Grid(rows, [{"depends_on": [], "noise": noise(scores)}]), -100) == (0, 5)


@pytest.mark.parametrize("parameters", [1, 2, 4, 60])
def test_a_run_draws_no_cell_of_few_episodes_however_short_it_is(parameters):
    requests = {steps: affordable_request(parameters, 100, steps) for steps in np.geomspace(1e3, 1e7, 40)}
    affordable = {steps: x for steps, x in requests.items() if x}
    assert min(x.point_episodes for x in affordable.values()) >= 12
    assert all(100 * x.grid_episodes(parameters) <= steps / 2 for steps, x in affordable.items())


@pytest.mark.parametrize(("luck", "seed"), [(0, 0), (0, 1), (10, 0), (10, 1), (30, 2)])
def test_no_place_in_a_search_is_worse_than_its_worst_case(luck, seed, no_report):
    results = evaluated(planted.config(share=0.05, noise=luck), search=True, bound=0, episodes=400, seed=seed)
    worst, episode = results["worst_case"], results["worst_episode"]
    assert episode["confirmed"]["parameters"] == episode["parameters"]
    assert worst["return"] <= min(results["margin"]["return"], episode["confirmed"]["return"])
    assert luck or worst["return"] == pytest.approx(episode["return"])
    assert results["search"]["episodes"] <= 400


def test_a_search_confirms_the_worst_place_that_a_curve_has_found(no_report):
    task = sloped.config(["steep"], pit=100, noise=0.1)
    assert evaluated(task, search=True, bound=-50, episodes=200, points=3)["worst_case"]["parameters"] == {"steep": 0.5}
    train(**task, curriculum="target", iterations=1)  # which draws the curve
    worst = rlcore.evaluate("run", search=True, bound=-50, episodes=200, track=False)["worst_case"]
    assert worst["return"] == pytest.approx(-95, abs=0.3)
