"""What Prefect's UI shows and what its buttons send, and a run that stands still until a test has pressed them."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
from helpers import TESTS, config_file, wait_for
from servers import flow_run, prefect_rows

NEVER = "--cron", "0 2 29 2 *", "--timezone", "Europe/Berlin"


def _post(path, **body):
    return httpx.post(f"{os.environ['PREFECT_API_URL']}/{path}", json=body, timeout=60).raise_for_status().json()


def _force(flow_id, **state):
    assert _post(f"flow_runs/{flow_id}/set_state", state=state, force=True)["status"] == "ACCEPT"


def start(deployment):
    """Start a run of the deployment `FLOW/NAME`, and return its id."""
    stored = httpx.get(f"{os.environ['PREFECT_API_URL']}/deployments/name/{deployment}", timeout=60).json()
    return _post(f"deployments/{stored['id']}/create_flow_run", state={"type": "SCHEDULED"})["id"]


def pause(flow_id):
    until = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    _force(flow_id, type="PAUSED", name="Suspended", state_details={"pause_timeout": until, "pause_reschedule": True})


def resume(flow_id):
    assert _post(f"flow_runs/{flow_id}/resume")["status"] == "ACCEPT"


def retry(flow_id):
    _force(flow_id, type="SCHEDULED", name="AwaitingRetry")


def wait_until(flow_id, state):
    """Wait until the flow run is in `state`, or has ended in another."""
    wait_for(lambda: flow_run(flow_id)["state_name"] in (state, "Completed", "Failed", "Crashed", "Cancelled"))
    assert flow_run(flow_id)["state_name"] == state


def flow_log(flow_id):
    return "\n".join(row["message"] for row in prefect_rows("select message from log where flow_run_id = ?", flow_id))


def artifacts(flow_id, **where):
    """The content of the flow run's artifacts by key, of which none may come twice."""
    rows = prefect_rows("select key, data from artifact where flow_run_id = ? and key != ''", flow_id, **where)
    assert len({row["key"] for row in rows}) == len(rows)
    return {row["key"]: json.loads(row["data"]) for row in rows}


def gated_config(changes=None):
    """A config file whose runs stand still after as many iterations as `hold` last said."""
    shutil.copy(TESTS / "flows/gated.py", ".")
    return config_file({"env.id": "gated:Gated", "env.timeout": 600} | (changes or {}))


def hold(iterations=1):
    Path("hold.new").symlink_to(str(iterations))
    Path("hold.new").replace("hold")


def crash_once(cause):
    Path("crash").symlink_to(cause)


def release():
    Path("hold").unlink()


def wait_until_held(iterations=1):
    wait_for(Path(f"held-after-{iterations}").exists)


def wait_until_it_knows_of_the_pause():
    wait_for(Path("knows-of-the-pause").exists)
