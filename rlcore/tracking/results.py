"""Putting work other than training into MLflow: validations, evaluations, comparisons and sweeps."""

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
"""Metrics that are published again, perhaps for fewer variants."""

log = logging.getLogger("rlcore")


def folder_key(folder: Path) -> str:
    """What the keys of all the fits or evaluations that were written to this folder begin with."""
    return uuid.uuid5(uuid.NAMESPACE_URL, f"{socket.gethostname()}:{folder.resolve().as_uri()}").hex[:16]


def new_key(folder: Path) -> str:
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
    """Make or update the run for `key`, and say where it is. `artifacts` are files and folders in `folder`.

    `view` has the arguments of `Store.save_view`, for the table to which the link leads.
    The files on disk are the truth, so a store that cannot be reached only earns a warning.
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
    """Upload these parts of a run folder to its MLflow run, if it has one and that holds the same iterations."""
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
    """Whether the folder has an MLflow run, of which this machine's store has never heard."""
    if run_id := folder.read_summary().get("mlflow_run_id"):
        try:
            _answering_store().client.get_run(run_id)
        except Exception as error:  # of any other trouble, uploading will warn
            return getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST"
    return False


def note_move(folder: RunFolder, suffix: str, has_suffix: bool) -> None:
    """Tell MLflow where a study's run lies now, and add `suffix` to its name or take it away."""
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
