import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TESTS, summary
from safetensors.numpy import load_file
from servers import assert_equal_to_folder, free_port, mlflow_run, running, tracking_in_mlflow_itself
from tracked import interrupt, resume, start

from rlcore.runs.folder import RunFolder
from rlcore.tracking.model import write_model
from rlcore.tracking.store import Store

BATCH = np.float32([[0.3, -0.2], [-0.8, 0.1], [0.0, 0.5]])


@pytest.fixture(autouse=True)
def same_store():
    with tracking_in_mlflow_itself():
        yield


@pytest.fixture
def name(tmp_path):
    return tmp_path.name


def by_hand(folder="run"):
    """The greedy actions for BATCH, from the kept iteration's numbers and none of rlcore's code."""
    kept = summary(folder).get("policy_iteration", summary(folder)["iterations"] - 1)
    saved = load_file(max(Path(folder).glob(f"*/{kept + 1:06d}.safetensors")))
    _, mean, variance = saved["policy.input_moments"][:, :2]  # the rest are the critic's
    hidden = (BATCH - mean) / np.sqrt(variance) @ saved["policy.net.0.weight"].T + saved["policy.net.0.bias"]
    actions = hidden.clip(0) @ saved["policy.net.2.weight"].T + saved["policy.net.2.bias"]
    return pytest.approx(actions.clip(-1, 1), abs=1e-6)


def predict(uri):
    import mlflow

    return mlflow.pyfunc.load_model(uri).predict(BATCH)


def register(name):
    import mlflow

    return f"models:/{name}/{mlflow.register_model(current(), name).version}"


def current():
    return f"runs:/{summary('run')['mlflow_run_id']}/model"


def start_as_the_release_did():
    """With the policy in the run's artifact `model/`."""
    start(track=False)
    store, folder = Store(), RunFolder("run")
    run_id = store.open_run("slider", folder.manifest["id"], "old", {}).info.run_id
    write_model(folder, run_id, Path("model"))
    store.client.log_artifacts(run_id, "model", "model")
    store.client.set_terminated(run_id)
    return run_id


def test_the_model_gives_the_actions_that_the_weights_do(name):
    start({"iterations": 2})
    assert predict(current()) == by_hand()
    assert predict(register(name)) == by_hand()


def check_that_versions_stay_and_the_run_moves_on(name):
    run_id, versions = start()["mlflow_run_id"], {}
    for go_on in (lambda: resume({"iterations": 2}), lambda: interrupt({"iterations": 9}, after=3)):
        versions[register(name)] = by_hand()
        go_on()
        assert predict(current()) == by_hand()
        assert all(predict(current()) != actions for actions in versions.values())
    versions[register(name)] = by_hand()
    assert all(predict(version) == actions for version, actions in versions.items())
    assert summary("run")["mlflow_run_id"] == run_id
    assert_equal_to_folder("run")


def test_registered_versions_stay_and_the_runs_model_moves_on(name):
    check_that_versions_stay_and_the_run_moves_on(name)


def test_resuming_with_nothing_to_do_logs_no_second_model():
    start()
    resume()
    assert len(mlflow_run("run").outputs.model_outputs) == 1


def test_a_model_whose_logging_was_killed_is_replaced(name):
    start()
    run = mlflow_run("run")
    Store().client.create_logged_model(run.info.experiment_id, "model", run.info.run_id, {"rlcore.checkpoint": "0"})
    resume()
    assert predict(current()) == by_hand()
    assert predict(register(name)) == by_hand()


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_version_that_names_the_run_rather_than_a_model_stays(name, when):
    first, actions, client = start_as_the_release_did(), by_hand(), Store().client
    client.create_registered_model(name)

    def create(_=None, record=None):
        if record is None:
            client.create_model_version(name, f"runs:/{first}/model")

    if when == "before":
        create()
    assert resume({"iterations": 2}, watch=create if when == "during" else None)["mlflow_run_id"] != first
    assert predict(f"models:/{name}/1") == actions
    assert predict(current()) == by_hand()
    assert_equal_to_folder("run")


def test_an_unregistered_run_of_the_release_goes_on_with_its_new_policy(name):
    run_id = start_as_the_release_did()
    assert resume({"iterations": 2})["mlflow_run_id"] == run_id
    assert predict(current()) == by_hand()
    assert predict(register(name)) == by_hand()
    assert_equal_to_folder("run")


def check_that_a_registered_run_of_the_release_is_kept(name):
    import mlflow

    run_id = start_as_the_release_did()
    mlflow.register_model(f"runs:/{run_id}/model", name)
    actions = by_hand()
    assert resume()["mlflow_run_id"] == run_id
    assert resume({"iterations": 2})["mlflow_run_id"] != run_id
    assert predict(f"models:/{name}/1") == actions
    assert predict(current()) == by_hand()
    assert predict(register(name)) == by_hand()
    assert_equal_to_folder("run")
    old = Store().client.get_run(run_id)
    assert (old.info.status, old.info.lifecycle_stage, old.data.metrics["train_steps"]) == ("FINISHED", "active", 80)
    assert old.data.tags["rlcore.superseded_by"] == summary("run")["mlflow_run_id"]


def test_a_registered_run_of_the_release_is_kept_and_superseded(name):
    check_that_a_registered_run_of_the_release_is_kept(name)


def test_a_model_has_the_files_that_the_releases_has():
    stored = TESTS / "data/format_1"
    write_model(RunFolder(stored / "runs/spdr"), "0", Path("model"))
    for path in (stored / "mlflow-model/run").rglob("*.*"):
        assert Path("model/run", path.relative_to(stored / "mlflow-model/run")).read_bytes() == path.read_bytes()


@pytest.mark.slow
def test_all_that_holds_on_a_tracking_server(monkeypatch):
    port = free_port()
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        with running(ROOT / "mlflow/serve.sh", url=f"http://127.0.0.1:{port}/health", env={"PORT": str(port)}):
            check_that_versions_stay_and_the_run_moves_on("new")
            shutil.rmtree("run")
            check_that_a_registered_run_of_the_release_is_kept("registered")
            shutil.rmtree("run")
            run_id = start_as_the_release_did()
            Path("run/plots").mkdir()
            Path("run/plots/pairs.png").touch()
            assert resume({"iterations": 2})["mlflow_run_id"] == run_id
            shutil.rmtree("run/plots")
            resume()
            assert_equal_to_folder("run")
