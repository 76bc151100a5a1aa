"""Putting work other than training into MLflow: validations, evaluations, comparisons and sweeps."""

import logging
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcore.errors import describe
from rlcore.home import redact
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
    files: Mapping[Path, str | None] | None = None,
) -> dict[str, str | None]:
    """Make or update the run for `key`, and say where it is. `files` maps a file or folder to its artifact folder.

    The files on disk are the truth, so a store that cannot be reached only earns a warning.
    """
    try:
        store = Store()
        info = store.open_run(experiment, key, name, tags or {}).info
        now = int(time.time() * 1000)
        store.log(info.run_id, metrics=[(*pair, now, 0) for pair in (metrics or {}).items()], parameters=parameters)
        store.upload(info.run_id, files or {})
        if status != "RUNNING":
            store.client.set_terminated(info.run_id, status)
    except Exception as error:
        log.warning("Cannot log to MLflow (%s). The results are on disk.", redact(describe(error)[:300]))
        return {"mlflow_run_id": None, "mlflow_url": None}
    return {"mlflow_run_id": info.run_id, "mlflow_url": store.url(info.experiment_id)}
