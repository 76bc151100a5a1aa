"""The command as a real process, with a real Prefect server and a real MLflow store."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from collections import Counter
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest
from buttons import artifacts
from helpers import ROOT, bits, cli, command, config, config_file, finish, launch, summary, table, train, wait_for
from servers import assert_mirrored, flow_run, mlflow_run, prefect_rows, processes_of_home, task_runs

from rlcore.config import presets
from rlcore.learners.ppo.learner import Ppo
from rlcore.runs.crashes import KILLED, Crash, read_crashes
from rlcore.runs.folder import RunFolder
from rlcore.training.opening import create
from rlcore_flows.commands.shared import FlowCaller


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "rlcore_flows", "--help"], capture_output=True, text=True
    )
    assert "train" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not {"torch", "prefect", "mlflow", "numpy"} & imported


def test_presets_are_listed():
    assert [line.split()[0] for line in cli("presets").output.splitlines()] == presets.names()


@pytest.mark.slow
def test_the_example_environment_learns():
    result = cli("train", ROOT / "examples/own_environment/drone.yaml", "--no-prefect", "--out", "run")
    assert result.exit_code == 0, result.output
    assert summary("run")["target_return"] > 50 > 3 * RunFolder("run").manifest["random_return"]


def test_the_flow_gives_the_librarys_bits_and_records_everything(shared_server):
    changes = {"curriculum.retry_below": -9.5, "env.kwargs": {"fault": "raise", "once": True}}
    train(changes, "library")
    Path("flows.py").write_text("raise SystemExit('rlcore imported a file of the user')")
    create(config(changes), "run")
    Path("trigger").touch()
    assert "crashed, and is retried" in command("resume", "run")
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
    assert flow["start_time"] < tasks[0]["start_time"]  # no task is entered after the fact

    ((task, iteration, cause),), shown = read_crashes(RunFolder("run")), artifacts(flow_id)
    assert (task, iteration) == ("train-subroutine", 0) and "the licence server is away" in cause
    for text in ("ppo on toys:Slider", summary("run")["verdict"], summary("run")["mlflow_url"], "licence server"):
        assert text in shown["run"]
    logged = [float(row["KL to target"]) for row in json.loads(shown["optimizer-log"])]
    assert logged == pytest.approx([float(row["objective_output"]) for row in table("run/optimizer.csv")], rel=1e-3)


def test_a_stop_before_the_flow_has_begun_is_recorded(prefect_client, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(FlowCaller, "__call__", interrupt)
    assert "Continue with: rlcore resume run" in cli("train", config_file(), "--out", "run").output
    assert (summary("run")["status"], summary("run")["iterations"]) == ("interrupted", 0)


@pytest.mark.parametrize("flags", [(), ("--no-prefect",)])
def test_a_stop_during_compiled_code_is_no_crash(flags, prefect_client, monkeypatch):
    send, number, calls = ctypes.CDLL(None)["raise"], int(signal.SIGINT), []
    send.argtypes = [ctypes.c_int]
    interrupted = numba.njit(lambda: (np.zeros(send(number)), 1))
    monkeypatch.setattr("rlcore_flows.commands.terminal._signals_received", [])
    monkeypatch.setattr(Ppo, "train", lambda *_: calls.append(1) or interrupted())
    result = cli("train", config_file(), "--out", "run", *flags)
    assert (result.exit_code, summary("run")["status"], len(calls)) == (130, "interrupted", 1)


@pytest.mark.slow
def test_stopping_by_every_signal_and_resuming_gives_the_same_bits(own_home):
    shutil.copy(Path(__file__).with_name("gated.py"), ".")
    train({"iterations": 5}, "library")
    arguments, run_ids = ("train", config_file({"iterations": 5, "env.id": "gated:Stuck"}), "--out", "run"), set()
    stops = {signal.SIGINT: "train-subroutine 1", signal.SIGTERM: "sample-rollouts 2", signal.SIGKILL: "evaluate 3"}
    stopped = {}
    for done, (how, task) in enumerate(stops.items(), 1):
        process = launch(*arguments, env={"STUCK_IN": task})
        wait_for(lambda process=process: Path("stuck").exists() or process.poll() is not None)
        Path("stuck").unlink()
        wait_for(partial(prefect_rows, "select id from task_run where name = ? and state_type = 'RUNNING'", task))
        os.killpg(process.pid, how)
        finish(process, -how if how == signal.SIGKILL else 128 + how)
        wait_for(lambda: not processes_of_home(), 30 if how == signal.SIGKILL else 0)
        assert summary("run")["status"] == ("running" if how == signal.SIGKILL else "interrupted")
        assert summary("run")["iterations"] == done
        stopped[mlflow_run("run").data.tags["prefect.flow_run_id"]] = task
        run_ids.add(summary("run")["mlflow_run_id"])
        arguments = ("resume", "run")
    command(*arguments)
    assert bits("run") == bits("library")
    assert read_crashes(RunFolder("run")) == [Crash("training", 3, KILLED)]
    assert run_ids == {summary("run")["mlflow_run_id"]}
    assert_mirrored("run")
    assert [flow_run(flow_id)["state_name"] for flow_id in stopped] == ["Crashed"] * 3
    for flow_id, task in stopped.items():
        unfinished = [(x["name"], x["state_type"]) for x in task_runs(flow_id) if x["state_type"] != "COMPLETED"]
        assert unfinished == [(task, "CRASHED")]


@pytest.mark.slow
def test_kills_at_any_point_from_an_empty_home_lose_nothing(own_home):
    train({"iterations": 30}, "library")
    path, folder = config_file({"iterations": 30}), RunFolder("run")
    moments = [
        lambda: (own_home / "mlflow.db").exists(),  # while the store is being made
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
def test_a_hung_or_dead_environment_is_retried(fault, workers, shared_server):
    changes = {"env.kwargs": {"fault": fault, "once": True}, "env.workers": workers, "env.timeout": 5}
    train(out="library")
    create(config(changes), "run")
    Path("trigger").touch()
    assert "in the context mass=" in command("resume", "run")
    assert bits("run") == bits("library")
    assert not processes_of_home()


@pytest.mark.slow
def test_training_works_while_the_uis_are_open(own_home):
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
