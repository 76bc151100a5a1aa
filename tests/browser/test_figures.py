"""The pages of an evaluation, a search, a comparison of policies and each kind of study, as a colleague sees them."""

import contextlib
import json
from pathlib import Path

import planted
import pytest
import sloped
from browsing import shoot
from helpers import config, config_file, summary, train
from inline_studies import carry_out, tuned
from playwright.sync_api import expect

import rlcore
from rlcore.jobs.studies.plan import plan_comparison, plan_sweep
from rlcore.jobs.studies.tuning import plan_tuning
from rlcore.support.page import cell_text

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    task = sloped.config(noise=3)
    task["parameters"]["steep"] |= {"range": [0.2, 2], "relative": True}
    task["parameters"]["spare"] |= {"range": [0.1, 10], "space": "log"}
    with contextlib.chdir(tmp_path_factory.mktemp("figures")):
        train(**task, curriculum="target", iterations=1, steps_per_iteration=2400, evaluation={}, report=True)
        return Path("run").resolve()


def visit(page, folder, name):
    page.goto((Path(folder).resolve() / "report.html").as_uri())
    shoot(page, name, full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 1366


def rows_under(page, heading):
    table = page.get_by_role("heading", name=heading, exact=True).locator("xpath=following::table[1]")
    return [row.locator("td").all_inner_texts() for row in table.locator("tr").all()[1:]]


def test_a_runs_report_has_one_return_and_an_evaluation_leads_with_it(run, page):
    own = cell_text(summary(run)["target_return"])
    visit(page, run, "figures-run")
    ((mean, _, episodes, _),) = rows_under(page, "Return on the target")
    assert (mean.split()[0], episodes) == (own, "600")
    expect(page.get_by_text("no effect of idle and spare beyond chance")).to_be_visible()
    expect(page.get_by_role("heading", name="On the target", exact=True)).to_have_count(0)
    rlcore.evaluate(run, out="other", seed=3, bound=4, track=False)
    visit(page, "other", "figures-evaluation")
    expect(page.get_by_text(f"On the target, the mean return is {own}")).to_be_visible()
    assert [row[0] for row in rows_under(page, "On the target")] == [
        "the target",
        "other episodes, with --seed 3",
    ]
    expect(page.get_by_text("a map is grey if neither has one")).to_be_visible()


def test_a_searchs_page_shows_no_case_that_is_worse_than_the_worst(run, page):
    found = rlcore.evaluate(run, search=True, bound=2, episodes=600, track=False)
    visit(page, found["folder"], "figures-search")
    means = {row[0]: float(row[-1]) for row in rows_under(page, "Cases")}
    assert len(means) == 3 and means["worst case"] == min(means.values())
    assert [row[2] for row in rows_under(page, "On the target")][1] == "-"


def test_a_comparison_of_policies_shows_the_runs_own_return(run, page):
    rlcore.evaluate(run, [run, planted.idle], "both", points=0, bound=4, track=False)
    visit(page, "both", "figures-policies")
    assert rows_under(page, "Each policy")[0][3].split()[0] == cell_text(summary(run)["target_return"])


@pytest.mark.parametrize("kind", ["compare", "sweep", "tune"])
def test_a_studys_page_shows_each_runs_own_return(kind, page):
    path, out = config_file(iterations=2), Path("out").resolve()
    if kind == "tune":
        tuned(plan_tuning(config(iterations=2, curriculum="target"), 4, 2, "mean", False, out, []))
    elif kind == "sweep":
        carry_out(plan_sweep(path, ["learner.learning_rate=1e-4,1e-2"], 2, out, []))
    else:
        carry_out(plan_comparison(path, ["spdr", "uniform"], 2, out, []))
    visit(page, out, f"figures-{kind}")
    rows = rows_under(page, "Runs")
    assert len(rows) == len(json.loads((out / "results.json").read_text())["runs"])
    assert [row[3] for row in rows] == [cell_text(summary(out / row[0])["target_return"]) for row in rows]
