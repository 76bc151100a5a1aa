"""MLflow's step is training steps, and the curve of the return ends on the run's result."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from helpers import TESTS, cli, summary
from servers import assert_equal_to_folder, curve, mlflow_run, tracking_in_mlflow_itself
from tracked import interrupt, resume, start

import rlcore
from rlcore.jobs.runs import refresh_report
from rlcore.runs.crashes import KILLED, read_crashes
from rlcore.runs.folder import RunFolder
from rlcore.support.files import write_json
from rlcore.support.written import remove_written
from rlcore.tracking.logged_models import update_model
from rlcore.tracking.results import publish
from rlcore.tracking.store import Store
from rlcore.training import stages


def points(name, folder="run"):
    return [(x.step, x.value) for x in curve(summary(folder)["mlflow_run_id"], name)]


def log_by_iteration(path="run", tags=None):
    """As rlcore 0.1 did."""
    store, folder = Store(), RunFolder(path)
    tags = {"rlcore.folder": str(folder.path)} | (tags or {})
    run = store.open_run(folder.first_config.name, folder.manifest["id"], "as it was named", tags)
    history = folder.journal.history()
    rows = [(name, value, x["timestamp"], x["iteration"]) for x in history for name, value in x["metrics"].items()]
    store.log(run.info.run_id, metrics=[*rows, ("final/target_return", 1, 0, len(history) - 1)])
    update_model(store, run, folder)
    store.client.set_terminated(run.info.run_id)
    write_json(folder.path / "summary.json", summary(path) | {"mlflow_run_id": run.info.run_id}, is_state=True)
    return run.info.run_id


def test_equal_budgets_end_at_the_same_step_on_their_results():
    short = start({"iterations": 4, "evaluation.every": 3}, "short")
    long = start({"iterations": 2, "steps_per_iteration": 160}, "long")
    assert points("iteration", "short") == [(80, 0), (160, 1), (240, 2), (320, 3)]
    assert points("iteration", "long") == [(160, 0), (320, 1)]
    assert points("target/return", "short")[-1] == (320, short["target_return"])
    interim = RunFolder("long").journal.history()[0]["metrics"]["target/return"]
    assert points("target/return", "long") == [(160, interim), (320, long["target_return"])]
    assert [output.step for output in mlflow_run("long").outputs.model_outputs] == [320]


def test_the_curve_ends_on_the_result_after_more_training_and_after_measuring_again():
    first = start()["target_return"]
    resume()
    assert points("target/return") == [(80, first)]
    second = resume({"iterations": 2})["target_return"]
    assert points("target/return") == [(80, first), (160, second)]
    third = resume({"evaluation.episodes": 9})["target_return"]
    assert points("target/return")[-1] == (160, third) != (160, second)
    assert resume({"evaluation.episodes": 4})["target_return"] == second
    assert points("target/return")[-1] == (160, second)
    assert mlflow_run("run").data.metrics["target/return"] == second


def test_an_unchanged_result_still_moves_to_the_new_last_step():
    own = rlcore.Stages(evaluate=lambda *arguments: stages.evaluate(*arguments) | {"target/return": 500.0})
    start({"evaluation.every": 5}, stages=own)
    resume({"iterations": 2}, stages=own)
    assert points("target/return") == [(80, 500), (160, 500)]


def test_iterations_that_spend_no_steps_are_all_kept_and_logged_once():
    def train(job, *arguments):
        attempt = stages.train(job, *arguments)
        return type(attempt)(**vars(attempt) | {"steps": 0}) if job.iteration else attempt

    run_id = start({"iterations": 3}, stages=rlcore.Stages(train=train))["mlflow_run_id"]
    assert resume({"iterations": 4})["mlflow_run_id"] == run_id
    assert points("iteration") == [(80, 0), (80, 1), (80, 2), (160, 3)]
    assert_equal_to_folder("run")


def test_a_run_by_iteration_moves_to_training_steps_with_all_that_its_user_added(tmp_path):
    import mlflow

    start({"iterations": 2}, track=False, note="long pole")
    old, client = log_by_iteration(tags={"mlflow.note.content": "long pole\n\nAsk **Kim**."}), Store().client
    client.set_tag(old, "reviewed", "yes")
    client.log_param(old, "rig", "left")
    client.log_metric(old, "on the robot", 0.7, step=3)
    client.log_text(old, "mine", "plots/mine.txt")
    with tracking_in_mlflow_itself():
        version = f"models:/{tmp_path.name}/{mlflow.register_model(f'runs:/{old}/model', tmp_path.name).version}"
        actions = mlflow.pyfunc.load_model(version).predict([[0.3, -0.2]])
        with mock.patch("rlcore.tracking.succession._copy_artifacts", side_effect=OSError("killed")):
            assert resume()["mlflow_behind"]
        resume({"iterations": 3})
        assert mlflow.pyfunc.load_model(version).predict([[0.3, -0.2]]) == actions

    new, kept = mlflow_run("run"), client.get_run(old)
    assert points("train_steps") == [(80, 80), (160, 160), (240, 240)]
    assert (new.info.run_name, new.data.tags["reviewed"], new.data.params["rig"]) == ("as it was named", "yes", "left")
    assert new.data.tags["mlflow.note.content"].startswith("Ask **Kim**.\n\nlong pole\n\n**Result:**")
    assert points("on the robot") == [(3, 0.7)]
    assert Path(client.download_artifacts(new.info.run_id, "plots/mine.txt")).read_text() == "mine"
    assert [(x.step, x.value) for x in curve(old, "train_steps")] == [(0, 80), (1, 160)]
    assert kept.data.tags["rlcore.superseded_by"] == kept.data.tags["mlflow.parentRunId"] == new.info.run_id


def test_a_new_report_leaves_a_run_by_iteration_on_its_own_axis():
    start({"iterations": 2}, track=False)
    old = log_by_iteration()
    refresh_report(RunFolder("run"))
    assert "report.html" in {item.path for item in Store().client.list_artifacts(old)}
    assert max(x.step for name in mlflow_run("run").data.metrics for x in curve(old, name)) == 1


def test_catching_up_moves_a_pruned_run_and_does_not_train_it():
    start({"iterations": 2}, track=False)
    with mock.patch("rlcore.training.loop.Mirror", return_value=None):
        interrupt({"iterations": 9}, after=3)
    log_by_iteration(tags={"rlcore.verdict": "Pruned: it was behind the other trials."})
    assert "in step with 1 of 1 runs" in cli("runs", "--catch-up").output
    run = mlflow_run("run")
    assert (run.info.status, points("iteration")) == ("KILLED", [(80, 0), (160, 1), (240, 2)])
    assert run.data.tags["mlflow.note.content"].startswith("Pruned: it was behind")
    assert cli("runs", "--catch-up").exit_code == 0
    assert summary("run")["mlflow_run_id"] == run.info.run_id


def test_a_study_that_goes_on_moves_its_finished_runs():
    start(track=False)
    study = publish("slider", "57e95", "study")["mlflow_run_id"]
    log_by_iteration(tags={"mlflow.parentRunId": study})
    publish("slider", "57e95", "study", status="RUNNING")
    (child,) = Store().runs_anywhere(f"tags.`mlflow.parentRunId` = '{study}'")
    assert child.info.run_id == summary("run")["mlflow_run_id"]
    assert_equal_to_folder("run")


@pytest.mark.parametrize("stored", ["format_1/runs/spdr", "format_2/runs/spdr"])
def test_stored_runs_are_caught_up_by_training_steps(stored):
    shutil.copytree(TESTS / "data" / stored, "run")
    before = summary("run")
    result = cli("runs", "run", "--catch-up")
    assert result.exit_code == 0, result.output
    history = map(json.loads, Path("run/history.jsonl").read_text().splitlines())
    assert points("iteration") == [(x["metrics"]["train_steps"], x["iteration"]) for x in history]
    assert summary("run")["target_return"] == before["target_return"]
    assert "**Trained:**" in mlflow_run("run").data.tags["mlflow.note.content"]


def test_catching_up_shows_a_gate_that_was_stored_without_a_finding():
    start()
    rlcore.evaluate("run", track=False, points=0, episodes=30, bound=100, require_success=0.5)
    remove_written(Path("run/findings"))
    assert cli("runs", "run", "--catch-up").exit_code == 0
    assert mlflow_run("run").info.run_name.startswith("[gate failed]")


def test_catching_up_does_not_hide_that_a_run_was_killed():
    start()
    write_json(Path("run/summary.json"), summary("run") | {"status": "running"}, is_state=True)
    assert cli("runs", "run", "--catch-up").exit_code == 0
    assert summary("run")["status"] == "interrupted"
    resume({"iterations": 2})
    assert [crash.cause for crash in read_crashes(RunFolder("run"))] == [KILLED]
    assert "killed" not in summary("run")
