"""Deleting the MLflow runs of folders that are being removed."""

import re
from collections.abc import Sequence

from rlcore.errors import RunError, describe
from rlcore.support.home import redact
from rlcore.tracking.logged_models import is_registered
from rlcore.tracking.store import PATIENCE_SECONDS, Store, is_silent, tracking_uri


def delete_runs(keys: Sequence[str]) -> int:
    """Those whose ids begin with any of `keys`. Gives how many stay for a registered model's sake."""
    if not (keys := [key for key in keys if re.fullmatch("[0-9a-f]{16,}", key)]):
        return 0
    kept = 0
    try:
        if is_silent(uri := tracking_uri(), PATIENCE_SECONDS):
            raise TimeoutError(f"{uri} does not answer")
        store = Store(uri)
        experiments = [experiment.experiment_id for experiment in store.client.search_experiments()]
        for key in keys if experiments else ():
            for run in store.client.search_runs(experiments, f"tags.`rlcore.id` LIKE '{key}%'"):
                if is_registered(store, run):
                    store.log(run.info.run_id, tags={"rlcore.folder": "removed"})
                    kept += 1
                else:
                    store.client.delete_run(run.info.run_id)
    except Exception as error:
        raise RunError(f"Cannot delete from MLflow ({redact(describe(error)[:300])}), so the folder stays.") from error
    return kept
