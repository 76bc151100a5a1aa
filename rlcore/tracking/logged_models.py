"""Keeps `runs:/RUN_ID/model` pointing at a run's newest policy, without ever changing a registered model version.

Each policy becomes a separate MLflow logged model that is never rewritten, and registering `runs:/RUN_ID/model` binds
the version to that logged model. Runs of format 1 stored the policy in the artifact `model/`. MLflow would register
that artifact instead, so it is deleted when the policy is updated.
"""

import hashlib
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Journal
from rlcore.support.secrets import without_secrets
from rlcore.tracking import artifacts
from rlcore.tracking.model import write_model
from rlcore.tracking.store import Store, all_pages

if TYPE_CHECKING:
    from mlflow.entities import LoggedModel, Run

NAME = "model"
CHECKPOINT_TAG, CONFIG_TAG = "rlcore.checkpoint", "rlcore.config"
_NO_REGISTRY = ("FEATURE_DISABLED", "ENDPOINT_NOT_FOUND", "PERMISSION_DENIED")


def is_pinned(store: Store, run: "Run") -> bool:
    """Return whether a registered model version would change if this MLflow run's model were replaced.

    That holds for versions that find their files through the run: those registered from the artifact `model/`, and
    those that `create_model_version` made from a `runs:/` URI.
    """
    from mlflow.exceptions import MlflowException

    client, run_id = store.client, run.info.run_id
    try:
        for query in (f"run_id = '{run_id}'", f"source_path LIKE '%{run_id}%'"):
            for version in all_pages(client.search_model_versions, query):
                address = client.get_model_version_download_uri(version.name, version.version).rstrip("/")
                if run_id in address and address.endswith(f"/{NAME}"):
                    return True
    except MlflowException as error:
        if error.error_code not in _NO_REGISTRY:
            raise
        return _has_artifact(store, run)
    return False


def is_registered(store: Store, run: "Run") -> bool:
    """Return whether any registered model version needs the files of this MLflow run or of a model logged in it.

    A version need not name its run, but its source URI always contains the id of the run or of the model.
    """
    from mlflow.exceptions import MlflowException

    run_id, search = run.info.run_id, store.client.search_model_versions
    logged = all_pages(store.client.search_logged_models, [run.info.experiment_id], f"source_run_id = '{run_id}'")
    queries = [f"source_path LIKE '%{key}%'" for key in (run_id, *(model.model_id for model in logged))]
    try:
        return any(all_pages(search, query) for query in (f"run_id = '{run_id}'", *queries))
    except MlflowException as error:
        if error.error_code == "PERMISSION_DENIED":  # a registry that cannot be read may hold such a version
            return True
        if error.error_code not in _NO_REGISTRY:
            raise
        return False


def delete_models(store: Store, run: "Run") -> None:
    """Delete the policies that were logged as models of this MLflow run."""
    for model in _models(store, run):
        store.client.delete_logged_model(model.model_id)


def has_another_policy(store: Store, run: "Run", folder: RunFolder) -> bool:
    """Return whether the MLflow run has a model that differs from the run folder's current policy."""
    if ready := [model for model in _models(store, run) if model.status == "READY"]:
        return ready[0].tags.get(CHECKPOINT_TAG) != folder.journal.policy_checksum()
    if not _has_artifact(store, run):
        return False
    with tempfile.TemporaryDirectory() as scratch:
        copy = store.client.download_artifacts(run.info.run_id, NAME, scratch)
        return Journal(Path(copy, "run")).policy_checksum() != folder.journal.policy_checksum()


def current_model(store: Store, folder: RunFolder) -> "LoggedModel | None":
    """Return the MLflow logged model that holds the run folder's current policy, or None if there is none."""
    run, checksum = store.find_run(folder.first_config.name, folder.manifest["id"]), folder.journal.policy_checksum()
    models = _models(store, run) if run else []
    return next((x for x in models if x.status == "READY" and x.tags.get(CHECKPOINT_TAG) == checksum), None)


def update_model(store: Store, run: "Run", folder: RunFolder) -> bool:
    """Make the run folder's current policy the MLflow run's model, and return whether that was possible.

    It is not if a registered version depends on the present model, or if an outdated `model/` artifact cannot be
    deleted.
    """
    from mlflow.exceptions import MlflowException
    from requests import RequestException

    if (checksum := folder.journal.policy_checksum()) is None:
        return True
    if is_pinned(store, run):
        return not has_another_policy(store, run, folder)
    config = hashlib.sha256((folder.path / "config.yaml").read_bytes()).hexdigest()
    tags, ready = {CHECKPOINT_TAG: checksum, CONFIG_TAG: config}, []
    for model in _models(store, run):
        if model.status == "READY":
            ready.append(model)
        elif CHECKPOINT_TAG in model.tags:  # an interrupted upload, which would break registering
            store.client.delete_logged_model(model.model_id)
    if not (ready and tags.items() <= ready[0].tags.items()):
        _log_model(store, run, folder, tags)
    if _has_artifact(store, run):
        try:
            artifacts.delete(store, run, NAME)
        except (MlflowException, RequestException, PermissionError):
            return False
    return True


def _log_model(store: Store, run: "Run", folder: RunFolder, tags: dict[str, str]) -> None:
    from mlflow.entities import LoggedModelOutput

    client, run_id = store.client, run.info.run_id
    # Loading takes the newest model, but registering takes the newest of those at the largest step.
    outputs = client.get_run(run_id).outputs
    earlier = [output.step for output in outputs.model_outputs] if outputs else []
    step = max([folder.journal.latest()[1].train_steps, *earlier])
    with tempfile.TemporaryDirectory() as scratch:
        write_model(folder, run_id, Path(scratch))
        for file in Path(scratch, "run").glob("*.*"):
            file.write_bytes(without_secrets(file))
        model = client.create_logged_model(run.info.experiment_id, NAME, run_id, tags)
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step)])
        client.log_model_artifacts(model.model_id, scratch)
    client.finalize_logged_model(model.model_id, "READY")


def _models(store: Store, run: "Run") -> "list[LoggedModel]":
    """Return the policies that were logged as models of this MLflow run, newest first."""
    query = f"name = '{NAME}' AND source_run_id = '{run.info.run_id}'"
    return all_pages(store.client.search_logged_models, [run.info.experiment_id], query)


def _has_artifact(store: Store, run: "Run") -> bool:
    return any(artifacts.stored_files(store, run, [NAME]))
