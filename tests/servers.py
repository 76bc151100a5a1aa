"""Reading what the real Prefect server and MLflow store recorded."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import urllib.request
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from helpers import summary, table, wait_for

from rlcore.tracking.store import Store, legal_name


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


def assert_mirrored(folder):
    """MLflow has one run for the folder, finished, with each of its metrics exactly once."""
    client, run, rows = Store().client, mlflow_run(folder), table(Path(folder, "metrics.csv"))
    same = client.search_runs([run.info.experiment_id], f"tags.`rlcore.id` = '{run.data.tags['rlcore.id']}'")
    assert [found.info.status for found in same] == ["FINISHED"]
    for name in rows[0].keys() - {"iteration"}:
        logged = sorted((x.step, x.value) for x in client.get_metric_history(run.info.run_id, legal_name(name)))
        assert logged == [(int(row["iteration"]), float(row[name])) for row in rows if row[name]], name
    assert {"optimizer.csv", "config.yaml", "plots"} <= {item.path for item in client.list_artifacts(run.info.run_id)}


def processes_of_home():
    """Everything that commands under this RLCORE_HOME have started and that still runs."""
    return [
        process
        for process in psutil.process_iter(["environ", "status", "cmdline"])
        if (process.info["environ"] or {}).get("RLCORE_HOME") == os.environ["RLCORE_HOME"]
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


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
