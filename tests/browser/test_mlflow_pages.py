"""MLflow's pages of a run, a study, a fit and an evaluation, and links to them after the UIs have moved."""

import os
import re
import shutil
import signal
import socket
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import httpx
import pytest
from browsing import shoot
from helpers import TESTS, command, config_file, finish, launch, summary, wait_for
from playwright.sync_api import expect
from servers import free_port, mlflow_run, prefect_rows

import rlcore

pytestmark = pytest.mark.browser

QUICK = {"evaluation.maps": False}
NOTE = "<b>bold</b> & [not](a-link) *claims*"


@contextmanager
def ui(*arguments):
    """Yields the links that it printed, to MLflow and to Prefect."""
    with Path("ui.log").open("w") as log:
        process = launch("ui", *arguments, stdout=log)
    try:
        wait_for(lambda: "Ctrl-C" in Path("ui.log").read_text() or process.poll() is not None)
        assert process.poll() is None, Path("ui.log").read_text()
        yield re.findall(r"http://\S+", Path("ui.log").read_text())
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
        process.wait(60)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Work that was done in a home of its own, with the links that each piece printed then.

    Both UIs have since moved, and another program has taken Prefect's port.
    """
    folder = tmp_path_factory.mktemp("work")
    with chdir(folder), mock.patch.dict(os.environ, RLCORE_HOME=str(folder / "home")):
        Path("home").mkdir()
        for name in ("mlflow", "prefect"):
            Path(f"home/{name}.json").write_text(f'{{"url": "http://127.0.0.1:{free_port()}", "pid": null}}')
        faulty = config_file(QUICK | {"env.kwargs": {"fault": "raise", "once": True}})
        process = launch("train", faulty, "--out", "gated", "--note", NOTE)
        wait_for(lambda: Path("gated/run.json").exists() or process.poll() is not None)
        Path("trigger").touch()
        links = {"gated": re.findall(r"http://\S+", finish(process))[0]}
        rlcore.evaluate("gated", points=0, require_success=0.5, bound=100)
        plain = config_file(QUICK | {"iterations": 6, "steps_per_iteration": 200}, "plain.yaml")
        rlcore.run(plain, "finer")
        rlcore.evaluate("finer", search=True, bound=-12)
        for out, kinds in (("a/rivals", "spdr,uniform"), ("b/rivals", "nominal,target")):
            small = "--seeds", 1, "--workers", 1, "--set", "name=twins", "--set", "iterations=1"
            links[out] = re.findall(
                r"http://\S+", command("compare", plain, "--curricula", kinds, *small, "--out", out)
            )[0]
        for name in ("fit.yaml", "arm_on_a_stand.xml", "log.csv"):
            shutil.copy(TESTS / "data/format_2" / name, name)
        links["fit"] = rlcore.fit("fit.yaml", "log.csv", "fitted")["mlflow_url"]
        links["both"] = rlcore.evaluate(plain, ["finer", "gated"], "both", points=0, episodes=20)["mlflow_url"]
        taken = urlsplit(mlflow_run("gated").data.tags["prefect.url"]).port
        with socket.create_server(("127.0.0.1", taken)), ui("gated", "--mlflow-port", 0) as live:
            yield folder, links | dict(zip(("live MLflow", "live Prefect"), live, strict=True))


@pytest.fixture
def links(work, monkeypatch, page):
    monkeypatch.chdir(work[0])
    page.goto(work[1]["live MLflow"])
    expect(page.get_by_text("Gate failed:")).to_be_visible()
    if page.get_by_text("MLflow Assistant").is_visible():  # a panel that only some versions have
        page.get_by_role("button", name="Close", exact=True).click()
    return work[1]


def follow(page, title):
    page.goto(page.get_by_role("link", name=title).first.evaluate("link => link.href"))


def unfold(page):
    """MLflow shows only the first lines of a description at first."""
    page.get_by_text("Show more").click()


def test_a_runs_page_tells_its_story_and_the_table_marks_it(links, page):
    expect(page.get_by_text("Gate failed:")).to_be_in_viewport()
    unfold(page)
    for text in (NOTE, "Gate failed:", "the licence server is away", "ppo on toys:Slider"):
        expect(page.get_by_role("paragraph").filter(has_text=text)).to_be_in_viewport()
    shoot(page, "mlflow-run")
    follow(page, "Curriculum's updates")
    table = page.frame_locator("iframe").first.get_by_role("table")
    expect(table.get_by_role("row")).to_have_count(4)
    expect(table.get_by_text("KL to target")).to_be_in_viewport()
    shoot(page, "mlflow-optimizer")
    page.goto(summary("finer")["mlflow_url"])
    expect(page.get_by_text("Where it breaks:")).to_be_in_viewport()
    unfold(page)
    shoot(page, "mlflow-searched-run")

    runs = re.sub(r"/runs/\w+", "/runs", links["live MLflow"])
    page.goto(runs)
    expect(page.locator(".ag-root").get_by_text("[gate failed] gated")).to_be_in_viewport()
    shoot(page, "mlflow-marked")
    page.goto(f"{runs}&compareRunsMode=CHART")
    page.reload()
    page.get_by_placeholder("Search metric charts").fill("^target/return$")
    expect(page.locator(".js-plotly-plot")).to_have_count(1)
    expect(page.locator(".js-plotly-plot .scatterlayer .trace").nth(1)).to_be_attached()
    shoot(page, "mlflow-curves")
    ends = page.locator(".js-plotly-plot").evaluate("plot => plot.data.map(line => [line.x.at(-1), line.y.at(-1)])")
    results = {(summary(run)["train_steps"], summary(run)["target_return"]) for run in ("gated", "finer")}
    assert set(map(tuple, ends)) == results


def test_links_lead_to_the_run_after_both_uis_have_moved(links, page):
    assert urlsplit(links["gated"]).port != urlsplit(links["live MLflow"]).port
    assert summary("gated")["mlflow_url"] == links["live MLflow"]
    assert httpx.get(f"{links['gated'].partition('#')[0]}health").status_code == 410
    page.goto(links["gated"])
    expect(page.get_by_text("Gate failed:")).to_be_visible()
    follow(page, "Prefect flow run")
    expect(page.get_by_text(mlflow_run("gated").data.tags["prefect.flow_run_name"]).first).to_be_visible()
    assert page.url.startswith(f"http://{urlsplit(links['live Prefect']).netloc}/")
    in_prefect = " ".join(row["data"] for row in prefect_rows("select data from artifact"))
    assert set(re.findall(r"http://[\d.:]+/#", in_prefect)) == {f"{links['live MLflow'].partition('#')[0]}#"}


def test_studies_of_one_name_a_fit_and_an_evaluation_each_open_their_own(links, page):
    for out, own, other in (("a/rivals", "spdr", "nominal"), ("b/rivals", "nominal", "spdr")):
        page.goto(links[out])
        expect(page.locator(".ag-root").get_by_text(f"{own}, seed 0")).to_be_visible()
        expect(page.locator(".ag-root").get_by_text(f"{other}, seed 0")).to_have_count(0)
    shoot(page, "mlflow-study-runs")
    page.locator(".ag-root").get_by_text("nominal, seed 0").click()
    follow(page, "Its study")
    expect(page.get_by_text("A comparison on toys:Slider")).to_be_in_viewport()
    unfold(page)
    expect(page.get_by_role("listitem").filter(has_text="nominal: seeds 1; IQM")).to_be_in_viewport()
    shoot(page, "mlflow-study")

    page.goto(links["fit"])
    expect(page.get_by_text("A fit of arm_on_a_stand.xml")).to_be_visible()
    unfold(page)
    expect(
        page.get_by_role("listitem").filter(has_text=re.compile("joint.elbow.damping.*: value 0.2"))
    ).to_be_in_viewport()
    shoot(page, "mlflow-fit")
    follow(page, "Report")
    expect(page.frame_locator("iframe").first.locator(".verdict")).to_be_visible()

    page.goto(links["both"])
    expect(page.locator(".ag-root").get_by_text("gated in both")).to_be_visible()
    shoot(page, "mlflow-policies")
    page.locator(".ag-root").get_by_text("finer in both").click()
    expect(page.get_by_text("An evaluation of finer on toys:Slider")).to_be_in_viewport()
    unfold(page)
    shoot(page, "mlflow-evaluation")
