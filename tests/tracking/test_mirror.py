"""MLflow equals the folder, whatever was done to the folder."""

import json
import math
import shutil
import socket
import threading
from pathlib import Path

import pytest
from helpers import summary
from servers import assert_equal_to_folder, mlflow_run
from tracked import interrupt, resume, start

from rlcore.evaluation.assessment import Request
from rlcore.jobs.runs import evaluate_run
from rlcore.runs.folder import RunFolder
from rlcore.support.files import write_atomically, write_json
from rlcore.tracking.results import publish
from rlcore.tracking.store import Store


def restore(backup="backup", out="run"):
    shutil.rmtree(out)
    shutil.copytree(backup, out)


def artifacts(run_id):
    root = Path(Store().client.download_artifacts(run_id, ""))
    return {path.relative_to(root).as_posix() for path in root.rglob("*")}


def test_a_result_that_is_measured_again_shows_whether_it_rose_or_fell():
    start()
    for episodes in (9, 2, 5):
        resume({"evaluation.episodes": episodes})
        assert mlflow_run("run").data.metrics["final/target_episodes"] == episodes
    assert_equal_to_folder("run")


def test_a_result_is_withdrawn_when_training_goes_past_it():
    result = start()["target_return"]
    interrupt({"iterations": 3})
    assert mlflow_run("run").data.metrics["final/target_return"] == result
    interrupt(after=2)
    assert math.isnan(mlflow_run("run").data.metrics["final/target_return"])
    assert_equal_to_folder("run")


def test_published_results_show_as_last_given_even_after_a_clock_that_was_ahead():
    run_id = publish("study", "a1", "study", metrics={"iqm/a": 5, "iqm/b": 1})["mlflow_run_id"]
    Store().log(run_id, metrics=[("iqm/a", 6, 2**42, 0), ("the user's own", 7, 0, 0)])
    publish("study", "a1", "study", status="RUNNING")
    assert Store().client.get_run(run_id).data.metrics["iqm/b"] == 1
    publish("study", "a1", "study", metrics={"iqm/a": -3})
    shown = Store().client.get_run(run_id).data.metrics
    assert math.isnan(shown.pop("iqm/b"))
    assert sorted(shown.values()) == [-3, 7]


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{}, {"iterations": 2}, {"iterations": 3, "learner.epochs": 2}, {"iterations": 4}], ids=str
)
def test_a_restored_backup_that_goes_another_way_supersedes_the_run(changes):
    start()
    shutil.copytree("run", "backup")
    discarded = resume({"iterations": 3})
    restore()
    assert resume(changes)["mlflow_run_id"] != discarded["mlflow_run_id"]
    assert_equal_to_folder("run")
    old = Store().client.get_run(discarded["mlflow_run_id"])
    assert (old.info.status, old.info.run_name) == ("FINISHED", f"{mlflow_run('run').info.run_name} (superseded)")
    assert (old.data.metrics["final/target_return"], old.data.tags["changed.iterations"]) == (
        discarded["target_return"],
        "3",
    )
    assert mlflow_run("run").data.tags["rlcore.supersedes"] == discarded["mlflow_run_id"]


def test_iterations_that_are_done_again_keep_the_run_only_if_they_come_out_the_same():
    first = start({"iterations": 2})["mlflow_run_id"]
    Path("run/checkpoints/000002.safetensors").unlink()
    assert resume()["mlflow_run_id"] == resume()["mlflow_run_id"] == first
    Path("run/checkpoints/000002.safetensors").unlink()
    resume({"learner.epochs": 3}, track=False)
    assert summary("run")["mlflow_behind"]
    assert resume({"learner.epochs": 1})["mlflow_run_id"] != first
    assert_equal_to_folder("run")


def test_iterations_that_differ_under_the_same_settings_supersede_the_run():
    start()
    shutil.copytree("run", "backup")
    resume({"iterations": 2})
    first = resume({"iterations": 3})["mlflow_run_id"]  # its schedule was stretched twice
    restore()
    assert resume({"iterations": 3})["mlflow_run_id"] != first
    assert_equal_to_folder("run")


def test_evaluating_a_restored_backup_leaves_the_other_branch_alone(caplog):
    start()
    shutil.copytree("run", "backup")
    run_id = resume({"iterations": 2})["mlflow_run_id"]
    restore()
    evaluate_run("run", Request(points=0), None)
    assert "evaluation" not in artifacts(run_id)
    assert "rlcore resume" in caplog.text


@pytest.mark.parametrize("fate", ["moved", "deleted"])
def test_a_copy_gets_its_own_run_though_the_original_is_gone(fate):
    first = start()["mlflow_run_id"]
    shutil.copytree("run", "copy")
    Path("run").rename("moved") if fate == "moved" else shutil.rmtree("run")
    assert resume({"iterations": 2}, "copy")["mlflow_run_id"] != first
    assert Store().client.get_run(first).data.metrics["train_steps"] == 80
    if fate == "moved":
        assert resume(out="moved")["mlflow_run_id"] == first


def test_two_folders_that_both_look_moved_do_not_share_a_run():
    first = start()["mlflow_run_id"]
    manifest = json.loads(Path("run/run.json").read_text())
    write_json(Path("run/run.json"), {key: x for key, x in manifest.items() if key not in ("disk", "inode")})
    shutil.copytree("run", "copy")
    Path("run").rename("moved")
    assert resume(out="moved")["mlflow_run_id"] == first
    assert resume({"iterations": 2}, "copy")["mlflow_run_id"] != first
    assert RunFolder("copy").manifest["id"] != manifest["id"]
    assert_equal_to_folder("moved")
    assert_equal_to_folder("copy")


def test_files_that_left_the_folder_leave_mlflow_and_the_users_own_stay():
    run_id = start()["mlflow_run_id"]
    evaluate_run("run", Request(points=0), None)
    for name in ("plots/pairs.png", "plots/sketch.png", "report.html"):
        write_atomically(Path("run", name), "old")  # as rlcore writes it, since a user's file is never uploaded
    resume()
    Store().client.log_text(run_id, "mine", "plots/mine.txt")
    Store().client.log_text(run_id, "mine", "notes.txt")
    before = artifacts(run_id)
    for name in ("evaluation", "plots"):
        shutil.rmtree(Path("run", name))
    Path("run/report.html").unlink()
    resume()
    assert before - artifacts(run_id) == {
        *("report.html", "plots/pairs.png", "plots/sketch.png", "evaluation", "evaluation/target"),
        *("evaluation/target/evaluation.json", "evaluation/target/evaluation.csv", "evaluation/target/report.html"),
        *("evaluation/target/episodes.csv", "evaluation/target/trajectories.csv", "evaluation/target/plots"),
        "evaluation/target/plots/best--median-and-worst-episodes.png",
    }


def test_nothing_waits_for_a_server_that_accepts_and_never_answers(monkeypatch, caplog):
    """With requests that never time out, each of these calls would never return if it waited for one."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "100000")
    monkeypatch.setattr("rlcore.tracking.mirror.CONNECTING_SECONDS", math.inf)
    monkeypatch.setattr("rlcore.tracking.mirror.CLOSING_SECONDS", math.inf)
    monkeypatch.setattr("rlcore.tracking.results.PATIENCE_SECONDS", 0.2)
    with monkeypatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as listener:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listener.getsockname()[1]}")
        result = start()
        assert publish("study", "a2", "study")["mlflow_run_id"] is None
    assert (result["status"], result["mlflow_behind"]) == ("finished", True)
    assert "does not answer" in caplog.text
    for thread in threading.enumerate():
        if thread.name == "mlflow-mirror":
            thread.join()
    resume()
    assert_equal_to_folder("run")
