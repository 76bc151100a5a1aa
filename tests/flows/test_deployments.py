"""Deployments and their runs on the real local server."""

from pathlib import Path
from types import SimpleNamespace

import buttons
import pytest
from helpers import SLIDER, TESTS, bits, summary, wait_for
from prefect import flow
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.flow_engine import run_flow
from prefect.states import Pending
from prefect.workers.process import ProcessWorker
from servers import running

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.support.yaml_file import dump_yaml
from rlcore_flows import deployments
from rlcore_flows.going_on import own_folder
from rlcore_flows.training import train


@pytest.fixture
def client(prefect_client):
    yield prefect_client
    while stored := prefect_client.read_deployments():
        for deployment in stored:
            prefect_client.delete_deployment(deployment.id)


def hourly(**changes):
    schedule = deployments.make_schedule(None, "1h", "Asia/Kolkata")
    return deployments.apply(
        deployments.make_deployment(train, "hourly", schedule, {}, None).model_copy(update=changes)
    )


def test_scheduling_again_takes_away_the_lease_that_the_first_release_stored(client):
    stored_id, _ = hourly(concurrency_limit=1)
    assert client.read_deployment(stored_id).global_concurrency_limit.limit == 1
    assert hourly()[0] == stored_id
    assert client.read_deployment(stored_id).global_concurrency_limit is None


def test_runs_are_planned_for_the_times_that_are_shown_and_not_for_an_earlier_schedules(client):
    hourly()
    stored_id, times = hourly()
    planned = client.get_scheduled_flow_runs_for_deployments([stored_id])
    assert len(times) == 3
    assert times == sorted(run.expected_start_time for run in planned)[:3]


def test_runs_of_the_same_name_get_their_own_folders_and_a_retry_finds_its_own(client, monkeypatch):
    def folder_of(run):
        client.set_flow_run_state(run.id, Pending(), force=True)
        folder = run_flow(flow(lambda: own_folder(None, "runs")), client.read_flow_run(run.id))
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    first, second, *_ = client.get_scheduled_flow_runs_for_deployments([hourly()[0]])
    for run in (first, second):
        client.update_flow_run(run.id, name="namesake")
    monkeypatch.setattr("rlcore_flows.going_on.time", SimpleNamespace(strftime=lambda _: "same-second"))
    folder = folder_of(first)
    assert folder_of(second) != folder
    monkeypatch.setattr("rlcore_flows.going_on.time", SimpleNamespace(strftime=lambda _: "later"))
    assert folder_of(first) == folder


@pytest.mark.slow
def test_schedules_beyond_prefects_first_page_are_listed_and_removed(client):
    flow_id, names = client.create_flow(train), [f"many-{number:03}" for number in range(205)]
    for name in names:
        client.create_deployment(flow_id, name, tags=["rlcore"])
    assert [row["name"] for row in deployments.list_deployments() if row["name"].startswith("many")] == names
    for name in (names[0], names[-1]):
        deployments.remove(name)
    assert [row["name"] for row in deployments.list_deployments() if row["name"].startswith("many")] == names[1:-1]


@pytest.mark.slow
def test_a_work_pool_keeps_the_meaning_of_paths_and_resumes_a_paused_run_in_its_out(client, home):
    Path("configs").mkdir()
    buttons.gated_config()
    env = {"id": "gated:Gated", "timeout": 600}
    (path := Path("fleet.yaml").resolve()).write_text(dump_yaml(SLIDER | {"env": env, "parameters": {"mass": {}}}))
    (fleet := Path("fleet.csv").resolve()).write_text("mass\n0.8\n1.1\n1.6\n")
    template = ProcessWorker.get_default_base_job_template()
    client.create_work_pool(WorkPoolCreate(name="elsewhere", type="process", base_job_template=template))
    given = {"config": str(path), "overrides": ["target=fleet.csv"], "out": "runs/mine"}
    yearly = deployments.make_schedule("0 0 1 6 *", None, "UTC")
    deployments.apply(deployments.make_deployment(train, "pooled", yearly, given, "elsewhere"))
    own = {"PREFECT_HOME": str(Path("worker").resolve()), "RLCORE_HOME": str(home), "PYTHONPATH": str(TESTS)}
    own["PREFECT_WORKER_QUERY_SECONDS"] = "2"
    buttons.hold()
    flow_id = buttons.start("train/pooled")
    with running("sh", "-c", "cd configs && prefect worker start --pool elsewhere", env=own):
        buttons.wait_until_held()
        first = Path("runs/mine/history.jsonl").read_text()
        buttons.pause(flow_id)
        buttons.wait_until_it_knows_of_the_pause()
        buttons.resume(flow_id)  # while its first process is still in a task
        wait_for(lambda: "Waiting for the process" in buttons.flow_log(flow_id))
        buttons.release()
        buttons.wait_until(flow_id, "Completed")
    assert RunFolder("runs/mine").manifest["config"]["target"]["samples"] == str(fleet)
    assert Path("runs/mine/history.jsonl").read_text().startswith(first)
    rlcore.run(path, "library", ["target=fleet.csv"], track=False)
    assert (bits("runs/mine"), summary("runs/mine")["status"]) == (bits("library"), "finished")
