"""Fitting and refitting as flows, on the real Prefect server and MLflow store."""

import json
import os
import signal
from pathlib import Path

import pytest
from buttons import artifacts
from helpers import cli, launch, wait_for
from rigs import config, noisy, save, swing
from servers import flow_run, task_runs, through_prefect

from rlcore.tracking.store import Store

SETTINGS = config({"id": "rigs:Pendulum", "max_episode_steps": 50}) | {
    "iterations": 1,
    "steps_per_iteration": 512,
    "evaluation": {"maps": False},
}


@pytest.fixture(autouse=True)
def rig(in_an_empty_folder):
    Path("rig.yaml").write_text(json.dumps(SETTINGS))
    Path("logs").mkdir()
    save("logs/1.csv", noisy(swing(seconds=2)))


def tracked(experiment):
    client = Store().client
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


def tasks_of(run):
    return [task["name"].split()[0].rsplit("-", 1)[0] for task in task_runs(run.data.tags["prefect.flow_run_id"])]


def test_a_fit_is_a_flow_with_tasks_and_is_tracked(prefect_client):
    held_out = save("held.csv", noisy(swing(1, seconds=2)))
    labels = "--note", "after <greasing>", "--tag", "robot=rig"
    output = through_prefect(
        "fit", "rig.yaml", "logs", "--holdout", held_out, "--out", "fitted", "--set", "name=once", *labels
    )
    assert "rlcore train fitted/config.yaml" in output and "determine 3 of 3" in output
    (run,), result = tracked("once fits"), json.loads(Path("fitted/fit.json").read_text())
    assert run.data.metrics["value/moment"] == result["parameters"]["moment"]["value"]
    assert run.data.metrics["holdout/rmse/position"] == result["holdout"]["rmse"]["position"]
    assert {"fit.json", "samples.csv", "report.html"} <= {
        x.path for x in Store().client.list_artifacts(run.info.run_id)
    }
    note = run.data.tags["mlflow.note.content"].splitlines()[0]
    assert (note, run.data.tags["robot"]) == ("after &lt;greasing&gt;", "rig")
    assert "after &lt;greasing&gt;" in Path("fitted/report.html").read_text()
    assert "fitted" in cli("runs", "--tag", "robot=rig").output
    assert tasks_of(run) == ["fit-logs", "write-fit", "track-fit"]
    assert flow_run(run.data.tags["prefect.flow_run_id"])["labels"]["mlflow.run_id"] == run.info.run_id
    page = artifacts(run.data.tags["prefect.flow_run_id"])["fit"]
    assert "determine 3 of 3" in page and "| moment |" in page and run.info.run_id in page


@pytest.mark.slow
def test_a_schedule_refits_when_a_log_arrives(prefect_client):
    arguments = "--flow", "refit", "--logs", "logs", "--bound", "-1000", "--every", "10s"
    earlier_fits = len(tracked("rig fits"))  # the manual's example shares this store and that experiment
    with Path("serve.log").open("w") as log:
        server = launch("schedule", "rig.yaml", *arguments, stdout=log)
    try:
        wait_for(lambda: tracked("rig refits"))
        Path(save("arriving.csv", noisy(swing(1, seconds=2)))).rename("logs/2.csv")
        wait_for(lambda: len(tracked("rig refits")) == 2)
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.wait(120)
        through_prefect("schedule", "--remove", "rig-refit")
    first, second = json.loads(Path("runs/rig-refit/refit.json").read_text())["history"]
    assert (first["outcome"], second["outcome"], second["logs"]) == ("trained", "kept", ["1.csv", "2.csv"])
    assert first["policy"] == second["policy"] and len(tracked("rig fits")) == earlier_fits + 2
    shown = artifacts(tracked("rig refits")[-1].data.tags["prefect.flow_run_id"])
    assert {"fit", "run"} < shown.keys() and "**Outcome:** trained" in shown["refit"]


def test_bad_input_leaves_no_folder_and_idle_flags_are_refused():
    Path("logs/1.csv").write_text("time,position\n0,1\n")
    result = cli("fit", "rig.yaml", "logs", "--no-prefect")
    assert result.exit_code == 2 and "no column 'velocity'" in result.output and not list(Path("runs").iterdir())
    result = cli("schedule", "rig.yaml", "--every", "1h", "--logs", "logs")
    assert result.exit_code == 2 and "--flow refit" in result.output
