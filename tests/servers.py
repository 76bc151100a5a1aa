"""Reading what the real Prefect server and MLflow store recorded."""

import json
import math
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
from helpers import cli, contents, summary, table, wait_for

from rlcore.runs.folder import RunFolder
from rlcore.tracking.store import Store, legal_name, tag_text, tracking_uri

PREFECT_PROCESS = "rlcore_flows.servers.prefect_process"


def prefect_rows(query, *values, database=None):
    with closing(sqlite3.connect(database or Path(os.environ["RLCORE_HOME"], "prefect.db"), timeout=60)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(query, values)]


def flow_run(run_id, **where):
    (row,) = prefect_rows("select * from flow_run where id = ?", run_id, **where)
    return row | {"labels": json.loads(row["labels"])}


def task_runs(run_id, **where):
    return prefect_rows("select * from task_run where flow_run_id = ? order by start_time", run_id, **where)


def mlflow_run(folder):
    return Store().client.get_run(summary(folder)["mlflow_run_id"])


def curve(run_id, name):
    """A metric's points, in the order in which MLflow's charts join them."""
    return sorted(Store().client.get_metric_history(run_id, legal_name(name)), key=lambda x: (x.step, x.timestamp))


def _without_results(run_id, points):
    """Where the run has ended with a result, the curves on the target have that and not the interim evaluation."""
    ends = {x.step for x in curve(run_id, "final/target_return") if not math.isnan(x.value)}
    return sorted((name, step, x) for name, step, x in points if not (name.startswith("target/") and step in ends))


def assert_mirrored(folder):
    """MLflow has one run for the folder, finished, with each of its metrics exactly once."""
    client, run, rows = Store().client, mlflow_run(folder), table(Path(folder, "metrics.csv"))
    same = client.search_runs([run.info.experiment_id], f"tags.`rlcore.id` = '{run.data.tags['rlcore.id']}'")
    assert [found.info.status for found in same] == ["FINISHED"]
    for name in rows[0]:
        logged = [(name, x.step, x.value) for x in curve(run.info.run_id, name)]
        recorded = [(name, int(row["train_steps"]), float(row[name])) for row in rows if row[name]]
        assert _without_results(run.info.run_id, logged) == _without_results(run.info.run_id, recorded), name
    end = curve(run.info.run_id, "target/return")[-1]
    assert (end.step, end.value) == (summary(folder)["train_steps"], summary(folder)["target_return"])
    assert {"optimizer.csv", "config.yaml", "plots"} <= {item.path for item in client.list_artifacts(run.info.run_id)}


def assert_equal_to_folder(folder):
    """Whatever the folder's status: MLflow has its metrics, result, settings, files and policy, and no others."""
    import mlflow

    folder, stated, client = Path(folder), summary(folder), Store().client
    run, key = mlflow_run(folder), json.loads((folder / "run.json").read_text())["id"]
    run_id, shown = run.info.run_id, run.data.metrics
    same = client.search_runs([run.info.experiment_id], f"tags.`rlcore.id` = '{key}'")
    assert [found.info.run_id for found in same] == [run_id]
    assert not stated["mlflow_behind"]
    assert run.info.status == {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}[stated["status"]]

    records = [json.loads(line) for line in (folder / "history.jsonl").read_text().splitlines()]
    rows = [x["metrics"] | {"iteration": x["iteration"]} for x in records]
    recorded = [(legal_name(name), row["train_steps"], value) for row in rows for name, value in row.items()]
    names = [name for name in shown if not name.startswith(("final/", "held_out/"))]
    logged = [(name, x.step, x.value) for name in names for x in client.get_metric_history(run_id, name)]
    assert _without_results(run_id, logged) == _without_results(run_id, recorded)
    if stated["target_return"] is not None:
        end = curve(run_id, "target/return")[-1]
        assert (end.step, end.value) == (stated["train_steps"], stated["target_return"])
    assert {name: x for name, x in shown.items() if name.startswith("final/") and not math.isnan(x)} == {
        f"final/{name}": x for name, x in stated.items() if name.startswith("target_") and x is not None
    }
    assert run.data.tags["rlcore.verdict"] == (stated.get("error") or stated.get("verdict", ""))
    opened = RunFolder(folder)
    changed = {name.removeprefix("changed."): x for name, x in run.data.tags.items() if name.startswith("changed.")}
    assert changed == {name: tag_text(x) for name, x in opened.differences(opened.read_config()).items()}

    with tempfile.TemporaryDirectory() as scratch, tracking_in_mlflow_itself():
        private = ("checkpoints", "best", "inputs", "attempts", ".lock", ".written")
        own = {path: data for path, data in _files(folder).items() if path.parts[0] not in private}
        stored = _files(client.download_artifacts(run_id, "", scratch))
        solved = any(x["optimizer"]["objective_output"] is not None for x in records)
        assert bool(stored.pop(Path("optimizer.html"), None)) == solved
        assert stored == own
        if records:
            model = mlflow.artifacts.download_artifacts(f"runs:/{run_id}/model", dst_path=f"{scratch}/model")
            newest = Path("checkpoints", f"{len(records):06d}.safetensors")
            assert _files(Path(model, "run/checkpoints")) == {Path(newest.name): (folder / newest).read_bytes()}


def _files(folder):
    return {path.relative_to(folder): data for path, data in contents(folder).items()}


def tracking_in_mlflow_itself():
    """Points MLflow's own functions, such as `register_model`, at rlcore's store."""
    return mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=tracking_uri())


def processes_of_home():
    """Everything that commands under this RLCORE_HOME have started and that still runs, but for the shared server."""
    return [
        process
        for process in psutil.process_iter(["environ", "status", "cmdline", "ppid"])
        if (process.info["environ"] or {}).get("RLCORE_HOME") == os.environ["RLCORE_HOME"]
        and process.info["status"] != psutil.STATUS_ZOMBIE
        and not (process.info["ppid"] == os.getpid() and PREFECT_PROCESS in process.info["cmdline"])
    ]


def through_prefect(*arguments, code=0):
    """Run a command in this process, under the `prefect_client` fixture, and return what it printed."""
    result = cli(*arguments)
    assert result.exit_code == code, result.output
    return result.output


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=5):
        return True
    return False


@contextmanager
def running(*command, url=None, env=None):
    """A server of the user's own, which is killed with all its children afterwards."""
    tools = Path(sys.executable).parent
    environment = (
        os.environ | {"PATH": f"{tools}:{os.environ['PATH']}", "RLCORE_HOME": "", "PYTHONPATH": ""} | (env or {})
    )
    with Path("servers.log").open("a") as log:
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        wait_for(lambda: url is None or answers(url) or process.poll() is not None)
        assert process.poll() is None, Path("servers.log").read_text()
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
