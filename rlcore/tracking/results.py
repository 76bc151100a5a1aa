"""Publishes results other than training runs to MLflow: fits, validations, evaluations, comparisons and sweeps."""

import logging
import socket
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.errors import describe
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_claimed_at, is_unclaimed_copy
from rlcore.tracking.artifacts import upload
from rlcore.tracking.logged_history import LoggedHistory
from rlcore.tracking.store import PATIENCE_SECONDS, Store, is_silent, tracking_uri

RESULT_GROUPS = ("held_out/", "iqm/", "iqm_low/", "iqm_high/", "probability_of_improvement/")
"""The prefixes of metrics that a later `publish` replaces as a group, since a study may lose variants."""

log = logging.getLogger("rlcore")


def folder_key(folder: Path) -> str:
    """Return the 16 hex digits that begin the MLflow key of every fit or evaluation in `folder` on this host."""
    return uuid.uuid5(uuid.NAMESPACE_URL, f"{socket.gethostname()}:{folder.resolve().as_uri()}").hex[:16]


def new_key(folder: Path) -> str:
    """Return a unique key for the MLflow run of a fit or evaluation in `folder`. It begins with `folder_key`."""
    return folder_key(folder) + uuid.uuid4().hex[:16]


def publish(
    experiment: str,
    key: str,
    name: str,
    *,
    status: str = "FINISHED",
    parameters: Mapping[str, Any] | None = None,
    metrics: Mapping[str, float] | None = None,
    tags: Mapping[str, Any] | None = None,
    folder: Path | None = None,
    artifacts: Sequence[str] = (),
    view: tuple[str, Sequence[tuple[str, str]], bool] | None = None,
) -> dict[str, str | None]:
    """Create or update the MLflow run with the hexadecimal `key`, and return its `mlflow_run_id` and `mlflow_url`.

    `name` names a new run, and `artifacts` lists the files and subfolders of `folder` to upload. `view` holds the last
    three arguments of `Store.save_view`, for the table of runs that the URL opens.

    The files on disk are the primary record. If MLflow fails, this only logs a warning, and both values are None.
    """
    try:
        store = _answering_store()
        run = store.open_run(experiment, key, name, tags or {})
        run_id = run.info.run_id
        if metrics is not None:
            store.show_results(run_id, metrics, RESULT_GROUPS)
        if parameters and not run.data.params:  # they cannot be changed once set
            store.log(run_id, parameters=parameters)
        if folder:
            upload(store, run_id, folder, artifacts)
        if status != "RUNNING":
            store.client.set_terminated(run_id, status)
        url = store.save_view(run, *view) if view else store.url(run.info.experiment_id)
    except Exception as error:
        _warn(error)
        return {"mlflow_run_id": None, "mlflow_url": None}
    return {"mlflow_run_id": run_id, "mlflow_url": url}


def add_artifacts(folder: RunFolder, names: Sequence[str]) -> None:
    """Upload the files and subfolders `names` of a run folder to its MLflow run.

    Nothing is uploaded if the folder has no MLflow run, or if that run holds other iterations than the folder.
    """
    if not folder.read_summary().get("mlflow_run_id") or is_unclaimed_copy(folder):
        return
    try:
        store = _answering_store()
        run = store.find_run(folder.first_config.name, folder.manifest["id"])
        if run and not is_claimed_at(run.data.tags.get("rlcore.folder"), folder):
            logged = LoggedHistory(store, run.info.run_id)  # read first: training may be going on
            history = folder.journal.history()
            in_step = logged.iterations == len(history) or (logged.iterations < len(history) and folder.is_busy())
            if in_step and logged.agrees_with(history):
                upload(store, run.info.run_id, folder.path, names)
                return
        log.warning("MLflow differs from this folder. `rlcore resume %s` catches it up.", folder.path)
    except Exception as error:
        _warn(error)


def is_from_another_store(folder: RunFolder) -> bool:
    """Return whether the run folder names an MLflow run that the current tracking store does not have."""
    if run_id := folder.read_summary().get("mlflow_run_id"):
        try:
            _answering_store().client.get_run(run_id)
        except Exception as error:  # the upload will warn of any other error
            return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"
    return False


def note_move(folder: RunFolder, suffix: str, has_suffix: bool) -> None:
    """Record a study's run folder's new path in its MLflow run.

    The run's name is made to end with `suffix` if `has_suffix`, and otherwise loses that suffix.
    """
    if folder.read_summary().get("mlflow_run_id") and not is_unclaimed_copy(folder):
        try:
            store = _answering_store()
            if run := store.find_run(folder.first_config.name, folder.manifest["id"]):
                name = run.info.run_name
                store.client.update_run(run.info.run_id, name=name.removesuffix(suffix) + suffix * has_suffix)
                store.log(run.info.run_id, tags={"rlcore.folder": str(folder.path)})
        except Exception as error:
            _warn(error)


def _answering_store() -> Store:
    if is_silent(uri := tracking_uri(), PATIENCE_SECONDS):
        raise TimeoutError(f"{uri} does not answer")
    return Store(uri)


def _warn(error: Exception) -> None:
    log.warning("Cannot log to MLflow (%s). The results are on disk.", redact(describe(error)[:300]))
