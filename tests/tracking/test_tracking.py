import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, config, config_file, summary, table
from servers import assert_mirrored, mlflow_run

import rlcore
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.support.home import setting_up
from rlcore.tracking.store import Store
from rlcore.training.opening import create

TWO = {"mass": {"range": [0.5, 2]}, "=drag <b>$x^$": {"range": [0.1, 1], "path": "drag"}}


def test_a_run_is_mirrored_whole():
    rlcore.run(config({"curriculum.retry_below": -9.5}, parameters=TWO), "run")
    assert_mirrored("run")
    run = mlflow_run("run")
    assert {
        "learner.epochs": "2",
        "env.id": "toys:Slider",
        "version.numpy": np.__version__,
    }.items() <= run.data.params.items()
    assert run.data.metrics["final/target_return"] == summary("run")["target_return"]
    cov = np.array(json.loads(table("run/optimizer.csv")[-1]["cov"]))
    assert run.data.metrics["context/chol/mass/mass"] == pytest.approx(np.sqrt(cov[0, 0]))
    assert max(metric.value for metric in Store().client.get_metric_history(run.info.run_id, "poor_attempts")) > 0
    artifacts = Path(Store().client.download_artifacts(run.info.run_id, ""))
    for name in ("optimizer.csv", "policy.safetensors", "critic.safetensors", "plots/learning-curve.png"):
        assert (artifacts / name).read_bytes() == Path("run", name).read_bytes()
    assert "<b>" not in Path("run/report.html").read_text()


def test_resuming_keeps_the_run_and_tags_what_changed():
    first = rlcore.run(config(), "run")
    RunFolder("run").journal.checkpoints()[-1].unlink()  # so that an iteration that MLflow already has is done again
    assert rlcore.resume("run")["mlflow_run_id"] == first["mlflow_run_id"]
    assert rlcore.resume("run", ["iterations=5"])["mlflow_run_id"] == first["mlflow_run_id"]
    assert_mirrored("run")
    run = mlflow_run("run")
    assert (run.data.params["iterations"], run.data.tags["changed.iterations"]) == ("3", "5")


def test_a_moved_run_keeps_its_mlflow_run_and_a_copy_gets_its_own():
    first = rlcore.run(config({"iterations": 1}), "run")["mlflow_run_id"]
    Path("run").rename("moved")
    assert rlcore.resume("moved")["mlflow_run_id"] == first
    shutil.copytree("moved", "copy")
    assert rlcore.resume("copy", ["iterations=2"])["mlflow_run_id"] != first
    assert_mirrored("moved")
    assert_mirrored("copy")


def test_a_copy_leaves_the_originals_artifacts_alone():
    run_id = rlcore.run(config(iterations=1), "run")["mlflow_run_id"]
    shutil.copytree("run", "copy")
    assert cli("evaluate", "copy", "--no-prefect", "--points", 0).exit_code == 0
    assert rlcore.resume("copy", track=False)["mlflow_run_id"] is None
    assert cli("report", "copy").exit_code == 0
    assert "evaluation" not in {artifact.path for artifact in Store().client.list_artifacts(run_id)}


def test_an_untracked_run_can_be_caught_up_past_a_deleted_experiment():
    store = Store()
    store.client.delete_experiment(store.experiment("it's gone"))
    assert rlcore.run(config(name="it's gone"), "run", track=False)["mlflow_run_id"] is None
    rlcore.resume("run")
    assert_mirrored("run")


def test_the_command_reports_success_failure_and_bad_input():
    done = cli("train", config_file({"curriculum.performance_bound": 5, "attempts": 1}), "--no-prefect", "--out", "a")
    assert done.exit_code == 0
    assert all(
        text in done.output for text in ("iteration 2:", "does not reach the performance bound of 5", "a/report.html")
    )
    again = cli("train", "config.yaml", "--no-prefect", "--out", "a")
    assert (again.exit_code, "already holds a run" in again.output) == (2, True)
    assert cli("train", "config.yaml", "--no-prefect", "--set", "parameters.mass.path=nope").exit_code == 2
    assert not list(Path("runs").iterdir())

    create(config({"env.kwargs.fault": "raise"}), "b")
    Path("trigger").touch()
    failed = cli("resume", "b", "--no-prefect")
    assert (failed.exit_code, mlflow_run("b").info.status) == (1, "FAILED")
    assert all(text in failed.output for text in ("licence server", "mass=", "rlcore resume b"))


def test_a_database_whose_creation_was_killed_is_started_over(tmp_path):
    database = tmp_path / "store.db"
    with pytest.raises(KeyboardInterrupt), setting_up(database):
        database.write_text("half")
        raise KeyboardInterrupt
    with setting_up(database):
        assert not database.exists()
        database.write_text("whole")
    with setting_up(database):
        assert database.read_text() == "whole"


@pytest.mark.parametrize(
    "text", ["http://me:hunter2@host/x", "postgresql+psycopg://me:p@ss:hunter2@host", "https://host?a=1&token=hunter2"]
)
def test_credentials_are_removed(text):
    assert "hunter2" not in redact(f"cannot reach '{text}'")
    assert "host" in redact(text)
