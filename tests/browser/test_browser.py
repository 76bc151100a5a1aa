"""Both UIs and the report in headless Chromium. Screenshots go to build/screenshots."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from browsing import shoot
from helpers import ROOT, command, config_file, finish, launch, summary, wait_for
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect
from servers import mlflow_run, task_runs

from rlcore.tracking.store import Store

pytestmark = pytest.mark.browser


@pytest.fixture
def links():
    for kind in ("spdr", "uniform"):
        command("train", "point-mass", "--set", f"curriculum.kind={kind}", "--out", kind, "--no-prefect")
    short = "--set", "max_steps=60000", "--set", "evaluation.maps=false"
    Path("pendulum.yaml").write_text("env: Pendulum-v1\nparameters: {m: {range: [0.5, 1.5]}, l: {range: [0.6, 1.4]}}")
    command("compare", "pendulum.yaml", "--curricula", "auto,nominal", "--seeds", 2, *short, "--out", "rivals")
    command("tune", "pendulum.yaml", "--trials", 6, "--seeds", 2, *short, "--set", "name=tuned", "--out", "tuning")
    subprocess.run([sys.executable, ROOT / "examples/rig/make_logs.py"], check=True)
    command("fit", ROOT / "examples/rig/rig.yaml", "logs/log1.csv", "--holdout", "logs/log3.csv", "--out", "fitted")
    faults = {"env.kwargs": {"fault": "raise", "once": True}, "curriculum.retry_below": -9.5}
    process = launch("train", config_file(faults), "--out", "crashed")
    wait_for(Path("crashed/run.json").exists)
    Path("trigger").touch()
    finish(process)
    with Path("ui.log").open("w") as log:
        ui = launch("ui", "--mlflow-port", 0, "--prefect-port", 0, stdout=log)
    try:
        wait_for(lambda: "Ctrl-C" in Path("ui.log").read_text())
        yield [word for word in Path("ui.log").read_text().split() if word.startswith("http://")]
    finally:
        os.killpg(ui.pid, signal.SIGINT)
        ui.wait(60)


def test_what_a_user_sees(links, page):
    mlflow, prefect = links
    page.goto(mlflow)
    expect(page.get_by_text("spdr-ppo-seed0").first).to_be_visible()
    with suppress(PlaywrightTimeout):  # the assistant's panel, which only some versions have
        page.get_by_role("button", name="Close", exact=True).click(timeout=5000)

    run, other = mlflow_run("spdr"), mlflow_run("uniform")
    experiment = f"{mlflow.partition('#')[0]}#/experiments/{run.info.experiment_id}"
    page.goto(f"{experiment}/runs?workflowType=machine_learning")
    expect(page.get_by_text("uniform-ppo-seed0").first).to_be_visible()
    shoot(page, "runs")
    page.goto(f"{experiment}/runs?workflowType=machine_learning&compareRunsMode=CHART")
    page.reload()
    page.get_by_placeholder("Search metric charts").fill("^(target|train)/(return|success_rate|episode_length)$")
    expect(page.locator(".js-plotly-plot .scatterlayer .trace").nth(1)).to_be_attached()
    shoot(page, "curves")

    ids = f'["{run.info.run_id}","{other.info.run_id}"]'
    page.goto(f'{mlflow.partition("#")[0]}#/compare-runs?runs={ids}&experiments=["{run.info.experiment_id}"]')
    expect(page.get_by_role("row").filter(has_text="curriculum.kind").first).to_contain_text("uniform")
    shoot(page, "parameters")

    artifacts = f"{experiment}/runs/{summary('spdr')['mlflow_run_id']}/artifacts"
    page.goto(f"{artifacts}/optimizer.csv")
    expect(page.get_by_text("cg_stop_cond").first).to_be_visible()
    shoot(page, "optimizer")
    page.get_by_text("plots", exact=True).click()
    page.get_by_text("curriculum-path.png").click()
    expect(page.locator("img[src^='blob:']").first).to_be_visible()
    shoot(page, "plot")

    for name, folder, shown in (
        ("pendulum", "rivals", ("auto, seed 1", "held_out/mean", "curriculum.kind")),
        ("tuned", "tuning", ("trial 5, seed 0", "held_out/worst_decile")),
        ("rig fits", "fitted", ("fitted", "value/")),
    ):
        client = Store().client
        number = client.get_experiment_by_name(name).experiment_id
        (parent,) = [x for x in client.search_runs([number]) if "mlflow.parentRunId" not in x.data.tags]
        runs = f"{mlflow.partition('#')[0]}#/experiments/{number}/runs"
        page.goto(f"{runs}/{parent.info.run_id}?workflowType=machine_learning")
        table = page.get_by_role("link", name="Table of runs").evaluate("link => link.href")
        shoot(page, f"{folder}-overview")
        page.goto(table)
        page.reload()
        for text in shown:
            expect(page.locator(".ag-root").get_by_text(text).first).to_be_visible()
        shoot(page, f"{folder}-runs")
        page.goto(f"{runs}/{parent.info.run_id}/artifacts/report.html?workflowType=machine_learning")
        expect(page.frame_locator("iframe").first.locator(".verdict")).to_be_visible()
        shoot(page, f"{folder}-report")

    flow_id = mlflow_run("crashed").data.tags["prefect.flow_run_id"]
    page.goto(f"{prefect}/v2/runs/task-run/{task_runs(flow_id)[0]['id']}")
    expect(page.get_by_text("Retry 1/2").first).to_be_visible()
    expect(page.get_by_text("the licence server is away").first).to_be_visible()
    shoot(page, "retry")
    page.goto(f"{prefect}/v2/runs/flow-run/{flow_id}")
    expect(page.get_by_text("the licence server is away").first).to_be_visible()
    shoot(page, "flow-log")
    page.get_by_role("tab", name="Task Runs").click()
    page.get_by_placeholder("Search by run name").fill("sample-rollouts 1")
    expect(page.get_by_text("PoorAttempt").first).to_be_visible()
    shoot(page, "flow")

    page.goto(Path("spdr/report.html").resolve().as_uri())
    expect(page.locator(".verdict")).to_contain_text("meets the performance bound")
    shoot(page, "report", full_page=True)
