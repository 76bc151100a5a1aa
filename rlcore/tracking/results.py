"""Putting work other than training into MLflow: validations, evaluations, comparisons and sweeps."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.errors import describe
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_unclaimed_copy
from rlcore.support.home import redact
from rlcore.tracking.store import Store

log = logging.getLogger("rlcore")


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
) -> dict[str, str | None]:
    """Make or update the run for `key`, and say where it is. `artifacts` are files and folders in `folder`.

    The files on disk are the truth, so a store that cannot be reached only earns a warning.
    """
    try:
        store = Store()
        run = store.open_run(experiment, key, name, tags or {})
        run_id, now = run.info.run_id, int(time.time() * 1000)
        store.log(run_id, metrics=[(*pair, now, 0) for pair in (metrics or {}).items()])
        if parameters and not run.data.params:  # they cannot be changed once set
            store.log(run_id, parameters=parameters)
        if folder:
            store.upload(run_id, folder, artifacts)
        if status != "RUNNING":
            store.client.set_terminated(run_id, status)
    except Exception as error:
        _warn(error)
        return {"mlflow_run_id": None, "mlflow_url": None}
    return {"mlflow_run_id": run_id, "mlflow_url": store.url(run.info.experiment_id)}


def add_artifacts(folder: RunFolder, names: Sequence[str]) -> None:
    """Upload these parts of a run folder to its MLflow run, if it has one."""
    if (run_id := folder.read_summary().get("mlflow_run_id")) and not is_unclaimed_copy(folder):
        try:
            Store().upload(run_id, folder.path, names)
        except Exception as error:
            _warn(error)


def _warn(error: Exception) -> None:
    log.warning("Cannot log to MLflow (%s). The results are on disk.", redact(describe(error)[:300]))
