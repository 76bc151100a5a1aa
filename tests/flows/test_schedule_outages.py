"""`rlcore schedule` while a real Prefect server is killed under it."""

import fcntl
import json
import os
import re
import signal
import socket
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

import buttons
import httpx
import pytest
from helpers import launch, wait_for
from servers import flow_run, free_port, mlflow_run, prefect_rows, processes_of_home, running

from rlcore.runs.folder import RunFolder

pytestmark = pytest.mark.slow


def said():
    return Path("schedule.log").read_text()


def folders():
    return [manifest.parent for manifest in Path("runs").glob("*/run.json")]


def status(folder):
    return RunFolder(folder).read_summary().get("status")


@contextmanager
def schedule_with_a_held_run(env=None):
    """Gives the folder and the flow run's id of the first run, which stands still until it is released."""
    buttons.hold()
    arguments = "schedule", buttons.gated_config(), "--every", "5s", "--timezone", "Asia/Tokyo"
    with Path("schedule.log").open("w") as log:
        process = launch(*arguments, env={"PREFECT_CLIENT_MAX_RETRIES": "1"} | (env or {}), stdout=log)
    try:
        (folder,) = wait_for(lambda: [x for x in folders() if RunFolder(x).read_summary().get("iterations")])
        yield folder, mlflow_run(folder).data.tags["prefect.flow_run_id"]
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 0, said()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(said())
    wait_for(lambda: not processes_of_home(), 30)


def test_a_run_finishes_while_a_team_server_is_away_and_the_schedule_goes_on(tmp_path):
    port, where = free_port(), {"database": tmp_path / "prefect/prefect.db"}
    api = f"http://127.0.0.1:{port}/api"

    def server():
        own = {"PREFECT_HOME": str(tmp_path / "prefect"), "PREFECT_UI_ENABLED": "0"}
        start = "prefect", "server", "start", "--host", "127.0.0.1", "--port", port
        return running(*start, url=f"{api}/health", env=own)

    with ExitStack() as servers:
        first = servers.enter_context(server())
        with schedule_with_a_held_run({"PREFECT_API_URL": api}) as (folder, flow_id):
            details = httpx.get(f"{api}/flow_runs/{flow_id}").json()["state"]["state_details"]
            assert details["deployment_concurrency_lease_id"] is None  # or else an outage of minutes ends the run
            os.killpg(first.pid, signal.SIGKILL)
            wait_for(lambda: "Prefect is away" in said())
            buttons.release()
            wait_for(lambda: "could not record the end" in said())
            assert (status(folder), flow_run(flow_id, **where)["state_name"]) == ("finished", "Running")

            buttons.hold()
            servers.enter_context(server())
            wait_for(lambda: len(folders()) > 1)
            assert flow_run(flow_id, **where)["state_name"] == "Completed"
            begun = prefect_rows("select state_name from flow_run where run_count > 0", **where)
            assert sorted(row["state_name"] for row in begun) == ["Completed", "Running"]
    assert not prefect_rows("select id from flow_run where state_type in ('PENDING', 'RUNNING')", **where)
    assert prefect_rows("select paused from deployment", **where) == [{"paused": 1}]


def test_a_local_server_is_brought_back_on_another_port_and_runs_come_at_the_printed_times(tmp_path, monkeypatch):
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path / "home"))

    def address():
        return json.loads(Path("home/prefect.json").read_text())

    def count(state):
        return len(prefect_rows("select id from flow_run where state_name = ?", state))

    with socket.socket() as squatter, schedule_with_a_held_run() as (folder, flow_id):
        printed = [datetime.fromisoformat(x) for x in re.findall(r"^  \w+ (.+\+09:00)$", said(), re.MULTILINE)]
        planned = prefect_rows("select expected_start_time as time from flow_run order by time limit 3")
        assert printed == [datetime.fromisoformat(row["time"][:19] + "Z") for row in planned]

        old = address()
        with Path("home/prefect.starting").open() as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)  # no successor until the port is taken
            os.kill(old["pid"], signal.SIGKILL)
            wait_for(lambda: bind(squatter, urlsplit(old["url"]).port))
        wait_for(lambda: "has moved to" in said())
        cancelled = count("Cancelled")
        wait_for(lambda: count("Cancelled") > cancelled)
        assert (folders(), flow_run(flow_id)["state_name"]) == ([folder], "Running")

        buttons.release()
        wait_for(lambda: len(folders()) > 1)
        assert (status(folder), flow_run(flow_id)["state_name"]) == ("finished", "Completed")
        assert f"View at {address()['url']}" in said()
    assert not prefect_rows("select id from task_run where flow_run_id = ? and state_type = 'RUNNING'", flow_id)


def bind(squatter, port):
    """Take the port, and refuse connections to it."""
    squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    with suppress(OSError):
        squatter.bind(("127.0.0.1", port))
        squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        return True
    return False
