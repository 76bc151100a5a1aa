"""Deployments and their runs on the real local server."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
from rlcore_flows.servers.choice import prefect_server

with prefect_server(0) as server:
    from prefect import flow, get_client
    from prefect.flow_engine import run_flow
    from prefect.states import Pending
    from rlcore_flows import deployments
    from rlcore_flows.bookkeeping import default_folder
    from rlcore_flows.training import train

    server.wait()
    client = get_client(sync_client=True)
    hourly = deployments.make_schedule(None, "1h", "Asia/Kolkata")
    ours = deployments.make_deployment(train, "stored", hourly, {"config": "pendulum"}, None)
    stored_id, _ = deployments.apply(ours.model_copy(update={"concurrency_limit": 1}))
    assert client.read_deployment(stored_id).global_concurrency_limit

    hourly = deployments.make_schedule(None, "1h", "Asia/Kolkata")
    again = deployments.make_deployment(train, "stored", hourly, {}, None)
    same_id, times = deployments.apply(again)
    assert same_id == stored_id and client.read_deployment(same_id).global_concurrency_limit is None
    planned = client.get_scheduled_flow_runs_for_deployments([same_id])
    assert times == sorted(run.expected_start_time for run in planned)[:3], times

    folders = set()
    for run in planned[:2]:
        client.update_flow_run(run.id, name="twin")
        client.set_flow_run_state(run.id, Pending(), force=True)
        folders.add(run_flow(flow(lambda: default_folder("runs")), client.read_flow_run(run.id)))
    assert len(folders) == 2, folders
    deployments.remove("stored")
"""


def test_a_stored_schedule_loses_its_lease_runs_at_the_given_times_and_namesakes_get_their_own_folders():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
