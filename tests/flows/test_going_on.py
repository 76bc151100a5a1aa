"""Flow runs that a command started, which Prefect cannot start again, and trials that crash."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import buttons
import pytest
from buttons import artifacts, flow_log
from helpers import bits, summary, train
from servers import flow_run, mlflow_run, task_runs, through_prefect

from rlcore.runs.crashes import read_crashes
from rlcore.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def test_a_command_that_is_paused_in_prefect_stops_and_says_how_to_go_on(prefect_client):
    train(out="library")

    def press_pause():
        buttons.wait_until_held()
        buttons.pause(flow_id := mlflow_run("runs/mine").data.tags["prefect.flow_run_id"])
        return flow_id

    buttons.hold()
    with ThreadPoolExecutor() as other, pytest.MonkeyPatch.context() as patch:
        patch.setattr("rlcore_flows.commands.terminal._signals_received", [])
        pressed = other.submit(press_pause)
        output = through_prefect("train", buttons.gated_config(), "--out", "runs/mine", code=130)
    flow_id = pressed.result()
    assert "has no deployment" in output and "Continue with: rlcore resume runs/mine" in output
    assert f"To go on, run `rlcore resume {Path('runs/mine').resolve()}`" in flow_log(flow_id)
    assert (flow_run(flow_id)["state_name"], summary("runs/mine")["status"]) == ("Cancelled", "interrupted")
    assert not {task["state_type"] for task in task_runs(flow_id)} & {"PENDING", "RUNNING"}
    assert "was interrupted: it has done 1 iteration" in artifacts(flow_id)["run"]
    buttons.release()
    through_prefect("resume", "runs/mine")
    assert bits("runs/mine") == bits("library")
    assert not read_crashes(RunFolder("runs/mine"))


def test_a_trial_that_crashes_is_retried_and_its_folder_says_so_once(prefect_client):
    buttons.crash_once("the licence server is away")
    path = buttons.gated_config({"evaluation.maps": False})
    through_prefect("compare", path, "--curricula", "spdr,uniform", "--seeds", 1, "--workers", 1, "--out", "runs/both")
    ((task, iteration, cause),) = read_crashes(RunFolder("runs/both/spdr-seed0"))
    assert (task, iteration) == ("training", 1) and "the licence server is away" in cause
    assert "the licence server is away" in Path("runs/both/spdr-seed0/report.html").read_text()
    assert not read_crashes(RunFolder("runs/both/uniform-seed0"))
    tags = mlflow_run("runs/both/spdr-seed0").data.tags
    page = artifacts(tags["prefect.flow_run_id"])["study"]
    assert "A comparison on gated:Gated" in page and "| uniform | 1 |" in page and "[Open in MLflow](http" in page
    assert flow_run(tags["prefect.flow_run_id"])["labels"]["mlflow.run_id"] == tags["mlflow.parentRunId"]
