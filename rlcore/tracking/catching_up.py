"""Brings MLflow in step with run folders, without training or evaluating anything."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from rlcore.errors import InputError, RunError, describe
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import claim_identity
from rlcore.runs.manifests import read_manifest
from rlcore.support.files import write_json
from rlcore.tracking.logged_history import ITERATION, STEPS
from rlcore.tracking.mirrored_run import STATUSES, MirroredRun
from rlcore.tracking.store import PARENT_TAG, Store, all_pages

if TYPE_CHECKING:
    from mlflow.entities import Run

log = logging.getLogger("rlcore")


def catch_up(path: Path) -> None:
    """Send MLflow whatever it lacks of the run in `path`, whether that run is finished or not.

    Raises InputError if another process is working in the folder, and RunError if MLflow fails.
    """
    folder = RunFolder(path)
    with folder.writing():
        claim_identity(folder)
        config, history, summary = folder.read_config(trusted=False), folder.journal.history(), folder.read_summary()
        if summary.get("status") not in STATUSES:  # its process was killed
            summary |= {"status": "interrupted", "killed": True}
            write_json(folder.path / "summary.json", summary, is_state=True)
        try:
            mirrored = MirroredRun(Store(), folder, config, history, {}, will_train=False)
            mirrored.conclude(summary["status"])
        except InputError:
            raise
        except Exception as error:
            raise RunError(f"Cannot log {path} to MLflow ({redact(describe(error)[:300])}).") from error
        summary |= mirrored.identity() | {"mlflow_behind": False}
        write_json(folder.path / "summary.json", summary, is_state=True)


def catch_up_children(store: Store, study: "Run") -> None:
    """Catch up those runs of a study that MLflow has by iteration, so that they share an axis with the runs to come."""
    query = f"tags.`{PARENT_TAG}` = '{study.info.run_id}'"
    for run in all_pages(store.client.search_runs, [study.info.experiment_id], query):
        path = Path(run.data.tags.get("rlcore.folder", ""))
        is_by_iteration = STEPS in run.data.metrics and ITERATION not in run.data.metrics
        if is_by_iteration and read_manifest(path, "run").get("id") == run.data.tags.get("rlcore.id"):
            try:
                catch_up(path)
            except InputError as error:
                log.warning("MLflow still has %s by iteration, and not by training steps. %s", path, error)
