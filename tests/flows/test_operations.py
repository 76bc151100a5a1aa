"""Schedules, team servers and outages, with real processes on loopback."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path

import buttons
import httpx
import pytest
from buttons import artifacts
from helpers import (
    ROOT,
    TESTS,
    bits,
    command,
    config,
    config_file,
    contents,
    finish,
    launch,
    summary,
    table,
    train,
    wait_for,
)
from servers import (
    assert_mirrored,
    flow_run,
    free_port,
    mlflow_run,
    prefect_rows,
    processes_of_home,
    running,
    through_prefect,
)

import rlcore
from rlcore.runs.crashes import KILLED, Crash, read_crashes
from rlcore.runs.folder import RunFolder
from rlcore.support.atomic import partial_of

pytestmark = pytest.mark.slow
SLOW = {"iterations": 12, "env.kwargs.pause": 1e-3}


def iterations(folder):
    return RunFolder(folder).read_summary().get("iterations", 0)


def test_a_scheduled_run_goes_on_after_a_pause_a_cancel_and_a_kill_and_runs_do_not_pile_up(
    shared_server, prefect_client
):
    def crowd_in():
        """Another run falls due, and is cancelled. By then the schedule has seen all that came before."""
        buttons.wait_until(buttons.start("train/nightly"), "Cancelled")

    def history():
        return (folder / "history.jsonl").read_text()

    train({"iterations": 4}, "library")
    path, api = buttons.gated_config({"iterations": 4}), shared_server
    assert "--timezone" in through_prefect("schedule", path, "--cron", "0 2 * * *", "--timezone", "Mars/Base", code=2)
    buttons.hold(1)
    with Path("serve.log").open("w") as log:
        server = launch("schedule", path, "--every", "10s", "--name", "nightly", "--timezone", "Asia/Tokyo", stdout=log)
    try:
        buttons.wait_until_held(1)
        (folder,) = Path("runs").iterdir()
        flow_id, kept = mlflow_run(folder).data.tags["prefect.flow_run_id"], [history()]
        deployment = httpx.get(f"{api}/deployments/name/train/nightly").json()
        assert deployment["entrypoint"] == "rlcore_flows.training.train"
        wrong = httpx.post(f"{api}/deployments/{deployment['id']}/create_flow_run", json={"parameters": {"seed": "x"}})
        assert wrong.status_code == 409
        schedule_id = deployment["schedules"][0]["id"]
        httpx.patch(f"{api}/deployments/{deployment['id']}/schedules/{schedule_id}", json={"active": False})

        buttons.pause(flow_id)
        buttons.wait_until_it_knows_of_the_pause()
        buttons.resume(flow_id)  # while its first process is still in a task
        crowd_in()
        assert flow_run(flow_id)["state_name"] == "Resuming"
        buttons.hold(2)

        buttons.wait_until_held(2)
        kept.append(history())
        assert "Cancelling 1" in through_prefect("schedule", "--cancel", "nightly")
        wait_for(lambda: flow_run(flow_id)["state_name"] == "Cancelled" and not RunFolder(folder).is_busy())
        assert (summary(folder)["status"], mlflow_run(folder).info.status) == ("interrupted", "KILLED")
        buttons.hold(3)
        buttons.retry(flow_id)

        buttons.wait_until_held(3)
        kept.append(history())
        os.kill(int(flow_run(flow_id)["labels"]["rlcore.pid"]), signal.SIGKILL)
        buttons.wait_until(flow_id, "Crashed")
        buttons.release()
        buttons.retry(flow_id)

        buttons.wait_until(flow_id, "Completed")
        assert list(Path("runs").iterdir()) == [folder]
        assert all(history().startswith(earlier) for earlier in kept)  # with their times, so none was done again
        assert bits(folder) == bits("library")
        assert_mirrored(folder)
        assert read_crashes(RunFolder(folder)) == [Crash("training", 3, KILLED)]
        assert KILLED in artifacts(flow_id)["run"]
        assert "every 0:00:10 (Asia/Tokyo)" in through_prefect("schedule", "--list")
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.wait(120)
    through_prefect("schedule", "--remove", "nightly")
    assert not prefect_rows("select * from deployment where name = 'nightly'")
    wait_for(lambda: not processes_of_home(), 30)


@contextmanager
def serving(*arguments):
    """Run `rlcore schedule` until the block ends, and then send it Ctrl-C and expect it to end cleanly."""
    server = launch("schedule", *arguments, "--every", "5s", "--name", "stopped")
    try:
        yield
    finally:
        os.killpg(server.pid, signal.SIGINT)
        finish(server)
    wait_for(lambda: not processes_of_home(), 30)


@pytest.fixture
def states(prefect_client):
    """A function that gives the states of those runs of `serving`'s schedule that have been taken on."""
    query = "select state_name from flow_run where deployment_id in (select id from deployment where name = 'stopped')"
    yield lambda: {row["state_name"] for row in prefect_rows(query)} - {"Scheduled", "Late"}
    through_prefect("schedule", "--remove", "stopped")


@pytest.mark.parametrize("state", ["Pending", "Running"])
def test_ctrl_c_cancels_a_scheduled_run_that_is_starting(state, states):
    with serving(config_file(SLOW | {"iterations": 200})):
        wait_for(lambda: {state, "Running"} & states())
    assert states() == {"Cancelled"}
    assert {summary(folder)["status"] for folder in Path("runs").glob("*")} <= {"interrupted"}  # it may have none yet


@pytest.mark.parametrize("made", ["run.json", "checkpoints"])
def test_ctrl_c_leaves_a_scheduled_runs_folder_interrupted(made, states):
    with serving(config_file(SLOW | {"iterations": 200})):
        wait_for(lambda: [*Path("runs").glob(f"*/{made}")])
    assert states() == {"Cancelled"}
    (folder,) = Path("runs").iterdir()
    assert summary(folder)["status"] == "interrupted"
    if made == "checkpoints" or summary(folder)["mlflow_run_id"]:
        assert mlflow_run(folder).info.status == "KILLED"


def test_a_work_pool_runs_cron_schedules_of_validations_and_of_a_paused_comparison(home, shared_server, prefect_client):
    path, reward, api = buttons.gated_config(), ("--set", "reward.type=toys:slider_reward"), shared_server
    Path("net.pt").touch()
    yearly = "schedule", path, *buttons.NEVER, "--work-pool", "lab"
    assert "prefect work-pool create lab" in through_prefect(*yearly, code=2)
    httpx.post(f"{api}/work_pools/", json={"name": "lab", "type": "process"}).raise_for_status()
    rivals = "--curricula", "spdr,uniform", "--seeds", 1, "--name", "rivals", "--tag", "nightly"
    through_prefect(*yearly, "--flow", "compare", *rivals)
    through_prefect(*yearly, "--flow", "validate", "--net", "net.pt", *reward, "--name", "nets")
    flow_ids = []
    for name in ("compare/rivals", "validate-rewards/nets"):
        deployment = httpx.get(f"{api}/deployments/name/{name}").json()
        rule = deployment["schedules"][0]["schedule"]
        assert (rule["cron"], rule["timezone"]) == ("0 2 29 2 *", "Europe/Berlin")
        flow_ids.append(buttons.start(name))
    own = {"PREFECT_HOME": str(Path("worker").resolve()), "RLCORE_HOME": str(home), "PYTHONPATH": str(TESTS)}
    buttons.hold()
    with running("prefect", "worker", "start", "--pool", "lab", env=own | {"PREFECT_WORKER_QUERY_SECONDS": "2"}):
        buttons.wait_until_held()
        (study,) = (manifest.parent for manifest in Path("runs").glob("*/study.json"))
        buttons.pause(flow_ids[0])  # which stops the trials, although they stand still
        wait_for(lambda: not any(RunFolder(x).is_busy() for x in study.iterdir()))
        kept = {history: history.read_text() for history in study.glob("*/history.jsonl")}
        buttons.release()
        buttons.resume(flow_ids[0])
        wait_for(lambda: all(flow_run(x)["end_time"] for x in flow_ids))
    assert [flow_run(x)["state_name"] for x in flow_ids] == ["Completed"] * 2, Path("servers.log").read_text()
    assert len(table(study / "results.csv")) == 2 and len(list(Path("runs").glob("*/study.json"))) == 1
    assert any(kept.values()) and all(history.read_text().startswith(text) for history, text in kept.items())
    for trial in (history.parent for history in kept):
        rlcore.run(trial / "config.yaml", trial.name, track=False)
        assert bits(trial) == bits(trial.name) and not read_crashes(RunFolder(trial))
    assert "**Passed:**" in artifacts(flow_ids[1])["reward-nets"]
    assert json.loads(next(Path("runs").glob("*/labels.json")).read_text())["tags"] == {"nightly": ""}
    assert json.loads(next(Path("runs").glob("*/1-net/validation.json")).read_text())["passed"]
    for name in ("rivals", "nets"):
        through_prefect("schedule", "--remove", name)
    wait_for(lambda: not processes_of_home(), 30)


def test_four_commands_at_once_on_an_empty_home(own_home):
    path = config_file()
    for process in [launch("train", path) for _ in range(4)]:
        finish(process)
    assert not processes_of_home()
    assert len(list(Path("runs").iterdir())) == 4
    for folder in Path("runs").iterdir():
        assert_mirrored(folder)
    assert [row["state_name"] for row in prefect_rows("select state_name from flow_run")] == ["Completed"] * 4


def test_an_mlflow_outage_loses_nothing_and_shows_no_credentials(monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")

    def server():
        return running(ROOT / "mlflow/serve.sh", url=f"http://127.0.0.1:{port}/health", env={"PORT": str(port)})

    with server():
        process = launch("train", config_file(SLOW), "--out", "run", "--no-prefect")
        wait_for(lambda: iterations("run") >= 4)
    output = finish(process)
    assert "Training goes on" in output
    assert (summary("run")["status"], summary("run")["mlflow_behind"]) == ("finished", True)
    with server():
        output += command("resume", "run", "--no-prefect")
        assert_mirrored("run")
        output += str(mlflow_run("run").data)
    assert not summary("run")["mlflow_behind"]
    assert "hunter2" not in output + str(contents("run"))


def test_a_teams_two_servers_are_used_and_prefects_may_go_away(tmp_path, monkeypatch):
    train(out="library")
    port, mlflow_port, where = free_port(), free_port(), {"database": tmp_path / "prefect/prefect.db"}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow := f"http://127.0.0.1:{mlflow_port}")
    Path("profiles.toml").write_text(
        f'active = "lab"\n[profiles.lab]\nPREFECT_API_URL = "http://me:hunter2@127.0.0.1:{port}/api"\n'
    )
    own = {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_SERVER_API_AUTH_STRING": "me:hunter2",
        "PREFECT_UI_ENABLED": "0",
    }
    profile = {"PREFECT_PROFILES_PATH": str(tmp_path / "profiles.toml")}
    start = "prefect", "server", "start", "--host", "127.0.0.1", "--port", port
    buttons.hold()
    with running(ROOT / "mlflow/serve.sh", url=f"{mlflow}/health", env={"PORT": str(mlflow_port)}):
        with running(*start, url=f"http://127.0.0.1:{port}/api/health", env=own):
            process = launch("train", buttons.gated_config(), "--out", "runs/run", env=profile)
            wait_for(lambda: Path("held-after-1").exists() or process.poll() is not None)
            tags = mlflow_run("runs/run").data.tags
            assert flow_run(tags["prefect.flow_run_id"], **where)["state_name"] == "Running"
            page = artifacts(tags["prefect.flow_run_id"], **where)["run"]
            assert f"]({mlflow}/#/experiments/" in page and tags["prefect.url"].startswith(f"http://127.0.0.1:{port}/")
        buttons.release()
        output = finish(process)
        assert "No work is lost" in output
        assert_mirrored("runs/run")
    assert bits("runs/run") == bits("library")
    output += command("train", "config.yaml", env=profile, code=2)
    assert "does not answer" in output
    assert list(Path("runs").iterdir()) == [Path("runs/run")]
    assert "hunter2" not in output + str(tags)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("victim", ["checkpoints/000003.safetensors", "report.html"])
def test_a_full_disk_loses_nothing(victim):
    train({"max_steps": 9000}, "library")
    rlcore.run(config({"max_steps": 9000, "iterations": 1}), "run")
    partial_of(Path("run", victim)).symlink_to("/dev/full")  # every write to it fails as on a full disk
    assert "No space left" in command("resume", "run", "--set", "iterations=3", "--no-prefect", code=1)
    rlcore.resume("run")
    assert bits("run") == bits("library")
    assert_mirrored("run")


def test_a_killed_run_does_not_show_as_running_for_ever():
    process = launch("train", config_file(SLOW), "--out", "killed", "--no-prefect")
    wait_for(lambda: iterations("killed"))
    rlcore.run(config(), "first")
    assert mlflow_run("killed").info.status == "RUNNING"
    process.kill()
    process.communicate()
    rlcore.run(config(), "second")
    assert mlflow_run("killed").info.status == "KILLED"
