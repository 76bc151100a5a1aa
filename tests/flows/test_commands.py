"""The command as a real process, with a real Prefect server and a real MLflow store."""

import os
import signal
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest
from helpers import ROOT, TESTS, bits, cli, command, config_file, finish, launch, summary, train, wait_for
from servers import assert_mirrored, flow_run, mlflow_run, prefect_rows, processes_of_home, task_runs

from rlcore.config import presets
from rlcore.runs.folder import RunFolder


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rlcore_flows", "--help"], capture_output=True, text=True
    )
    assert "train" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not {"torch", "prefect", "mlflow", "numpy"} & imported


@pytest.mark.slow
def test_training_begins_before_prefect_is_up_and_no_record_is_lost_to_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path / "cold"))  # whose server takes long to start
    process = launch("train", config_file({"iterations": 30, "env.kwargs.pause": 1e-3}), "--out", "run")
    wait_for(lambda: RunFolder("run").read_summary().get("iterations"))
    process.kill()
    process.communicate()
    killed_at = datetime.now(UTC).replace(tzinfo=None)
    assert summary("run")["mlflow_run_id"] is None
    command("resume", "run", "--set", "env.kwargs.pause=0")
    rows = prefect_rows("select name, start_time, state_type from task_run where name like 'solve-spdr %'")
    assert {(row["name"], row["state_type"]) for row in rows} == {(f"solve-spdr {i}", "COMPLETED") for i in range(30)}
    assert datetime.fromisoformat(min(row["start_time"] for row in rows)) < killed_at
    assert not prefect_rows("select * from task_run where flow_run_id is null")
    assert_mirrored("run")


def test_presets_are_listed():
    assert [line.split()[0] for line in cli("presets").output.splitlines()] == presets.names()


@pytest.mark.slow
def test_the_example_environment_learns():
    result = cli("train", ROOT / "examples/own_environment/drone.yaml", "--no-prefect", "--out", "run")
    assert result.exit_code == 0, result.output
    assert summary("run")["target_return"] > 50 > 3 * RunFolder("run").manifest["random_return"]


@pytest.mark.slow
def test_the_flow_gives_the_librarys_bits_and_records_everything():
    changes = {"curriculum.retry_below": -9.5, "env.kwargs": {"fault": "raise", "once": True, "pause": 1e-4}}
    train(changes, "library")
    Path("flows.py").write_text("raise SystemExit('rlcore imported a file of the user')")
    process = launch("train", config_file(changes), "--out", "run")
    wait_for(lambda: Path("run/run.json").exists() or process.poll() is not None)
    Path("trigger").touch()
    assert "crashed, and is retried" in finish(process)
    assert not processes_of_home()
    assert bits("run") == bits("library")
    assert_mirrored("run")

    flow_id = mlflow_run("run").data.tags["prefect.flow_run_id"]
    flow, tasks = flow_run(flow_id), task_runs(flow_id)
    assert (flow["state_name"], flow["labels"]["mlflow.run_id"]) == ("Completed", summary("run")["mlflow_run_id"])
    attempts = [attempt for record in RunFolder("run").journal.history() for attempt in record["attempts"]]
    names = Counter(task["name"].split()[0] for task in tasks if "last accepted" not in task["name"])
    assert names == {
        "train-subroutine": len(attempts),
        "sample-rollouts": len(attempts),
        "solve-spdr": 3,
        "evaluate": 4,
    }
    assert {task["state_type"] for task in tasks} == {"COMPLETED"}
    assert sum(task["state_name"] == "PoorAttempt" for task in tasks) == sum(bool(x["fault"]) for x in attempts) > 0
    assert [task["run_count"] for task in tasks[:2]] == [2, 1]


@pytest.mark.slow
def test_stopping_by_every_signal_and_resuming_gives_the_same_bits():
    changes = {"iterations": 14, "env.kwargs.pause": 3e-4}
    train(changes | {"env.kwargs.pause": 0}, "library")
    arguments, flow_ids, run_ids = ("train", config_file(changes), "--out", "run"), [], set()
    for count, how in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGKILL), 1):
        process = launch(*arguments, env={"RLCORE_HEAD_START": str(int(count == 1))})  # the others hit real tasks
        wait_for(lambda count=count: RunFolder("run").read_summary().get("iterations", 0) >= 3 * count)
        time.sleep(0.07 * count)
        os.killpg(process.pid, how)
        finish(process, -how if how == signal.SIGKILL else 128 + how)
        wait_for(lambda: not processes_of_home(), 30 if how == signal.SIGKILL else 0)
        assert summary("run")["status"] == ("running" if how == signal.SIGKILL else "interrupted")
        flow_ids.append(mlflow_run("run").data.tags["prefect.flow_run_id"])
        run_ids.add(summary("run")["mlflow_run_id"])
        arguments = ("resume", "run")
    command(*arguments)
    assert bits("run") == bits("library")
    assert run_ids == {summary("run")["mlflow_run_id"]}
    assert_mirrored("run")
    assert [flow_run(flow_id)["state_name"] for flow_id in flow_ids] == ["Crashed"] * 3
    assert "RUNNING" not in {task["state_type"] for flow_id in flow_ids for task in task_runs(flow_id)}


@pytest.mark.slow
def test_kills_at_any_point_from_an_empty_home_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path / "home"))
    train({"iterations": 30}, "library")
    path, folder = config_file({"iterations": 30}), RunFolder("run")
    moments = [
        lambda: (tmp_path / "home/mlflow.db").exists(),  # while the store is being made
        lambda: folder.read_summary(),
        *(lambda n=n: folder.read_summary().get("iterations", 0) >= n for n in (2, 9, 17, 30)),
        lambda: (folder.path / "report.html").exists(),
    ]
    for moment in moments:
        process = launch(*(("resume", "run") if folder.exists else ("train", path, "--out", "run")), "--no-prefect")
        wait_for(moment)
        process.kill()
        process.communicate()
    command("resume", "run", "--no-prefect")
    assert bits("run") == bits("library")
    assert_mirrored("run")


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "workers"), [("hang", 0), ("die", 1)])
def test_a_hung_or_dead_environment_is_retried(fault, workers):
    changes = {"env.kwargs": {"fault": fault, "once": True}, "env.workers": workers, "env.timeout": 5}
    train(out="library")
    process = launch("train", config_file(changes), "--out", "run")
    wait_for(Path("run/run.json").exists)
    Path("trigger").touch()
    assert "in the context mass=" in finish(process)
    assert bits("run") == bits("library")
    assert not processes_of_home()


@pytest.mark.slow
def test_training_works_while_the_uis_are_open():
    with Path("ui.log").open("w") as log:
        ui = launch("ui", "--mlflow-port", 0, "--prefect-port", 0, stdout=log)
    try:
        wait_for(lambda: "Ctrl-C" in Path("ui.log").read_text() or ui.poll() is not None)
        links = [word for word in Path("ui.log").read_text().split() if word.startswith("http://127.0.0.1:")]
        output = command("train", config_file(), "--out", "run")
        assert links[0].partition("#")[0] in output
        for link in links:
            assert (
                b"<html" in urllib.request.urlopen(urllib.request.Request(link, headers={"Accept": "text/html"})).read()
            )
        listening = {c.laddr.ip for p in processes_of_home() for c in p.net_connections() if c.status == "LISTEN"}
        assert (len(links), listening) == (2, {"127.0.0.1"})
    finally:
        os.killpg(ui.pid, signal.SIGINT)
    assert ui.wait(60) == 0
    wait_for(lambda: not processes_of_home(), 10)
    assert_mirrored("run")


BETWEEN = """
import signal
from rlcore_flows import cli
from rlcore_flows.commands.shared import FlowCaller

call = FlowCaller.__call__

def signalled(*arguments, **options):
    for _ in range({signals}):
        signal.raise_signal(signal.SIGINT)
    return call(*arguments, **options)

FlowCaller.__call__ = signalled
cli.app(["train", "config.yaml", "--out", "run"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("signals", [1, 2])
def test_a_stop_between_the_head_start_and_the_flow_is_recorded(signals):
    config_file({"iterations": 500})
    script = [sys.executable, "-c", BETWEEN.format(signals=signals)]
    ended = subprocess.run(script, env=os.environ | {"PYTHONPATH": str(TESTS)}, capture_output=True, text=True)
    assert ended.returncode == 130, ended.stderr
    assert summary("run")["status"] == "interrupted"
    if signals == 1:
        assert flow_run(mlflow_run("run").data.tags["prefect.flow_run_id"])["state_name"] == "Crashed"
