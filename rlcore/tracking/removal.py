"""Deletes the MLflow runs of folders that are being removed."""

import re
import socket
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rlcore.errors import RunError, describe
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_claimed_at
from rlcore.tracking.logged_models import delete_models, is_registered
from rlcore.tracking.results import COMPARISON_TAG
from rlcore.tracking.store import PATIENCE_SECONDS, VIEW_PREFIX, Store, is_silent, tracking_uri

if TYPE_CHECKING:
    from mlflow.entities import Run


def delete_runs(owners: Mapping[str, RunFolder | None]) -> list[str]:
    """Delete the MLflow runs whose `rlcore.id` tag begins with a key of `owners`, and return phrases for those kept.

    `owners` maps each key to the run folder that is being removed, or to None for other output. An MLflow run is kept
    if a registered model needs it, or if it mirrors another folder. Raises `RunError` if MLflow fails.
    """
    if not (keys := [key for key in owners if re.fullmatch("[0-9a-f]{16,}", key)]):
        return []
    kept = set()
    try:
        if is_silent(uri := tracking_uri(), PATIENCE_SECONDS):
            raise TimeoutError(f"{uri} does not answer")
        store = Store(uri)
        for key in keys:
            for run in store.runs_anywhere(f"tags.`rlcore.id` LIKE '{key}%'"):
                if _is_anothers(run, owners[key]):
                    kept.add(f"the run of {run.data.tags.get('rlcore.folder', 'another machine')}")
                elif is_registered(store, run):
                    store.log(run.info.run_id, tags={"rlcore.folder": "removed"})
                    kept.add("what a registered model came from")
                else:
                    delete_models(store, run)
                    _delete_views(store, run)
                    store.client.delete_run(run.info.run_id)
    except Exception as error:
        raise RunError(f"Cannot delete from MLflow ({redact(describe(error)[:300])}), so the folder stays.") from error
    return sorted(kept)


def _delete_views(store: Store, run: "Run") -> None:
    """Delete the saved views that list only the runs that belong to `run`."""
    experiment, owner = run.info.experiment_id, run.data.tags.get(COMPARISON_TAG, run.info.run_id)
    for key in store.client.get_experiment(experiment).tags:
        if key.startswith(VIEW_PREFIX) and key.endswith(owner):
            store.client.delete_experiment_tag(experiment, key)


def _is_anothers(run: "Run", folder: RunFolder | None) -> bool:
    """Return whether the MLflow run mirrors another folder that exists, or that may exist on another machine."""
    place, here = run.data.tags.get("rlcore.folder"), socket.gethostname()
    if folder and place == str(folder.path):
        return False
    is_remote = run.data.tags.get("rlcore.host", here) != here
    return is_remote or bool(folder and is_claimed_at(place, folder))
