"""Lets a new MLflow run take the place of one that cannot be updated, without losing what users added to the old one.

The old run is never deleted, because `mlflow gc` could then remove the files of a registered model. It is first
retired, and then handed over to its successor. If the process dies between the two, the next one finishes the work.
"""

import tempfile
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

from rlcore.runs.journal import Record
from rlcore.tracking import artifacts
from rlcore.tracking.logged_history import ITERATION, STEPS
from rlcore.tracking.run_page import ALWAYS_CURVES
from rlcore.tracking.store import PARENT_TAG, Store, all_pages, legal_name

if TYPE_CHECKING:
    from mlflow.entities import Run

SUFFIX = " (superseded)"
REASON_TAG, SUCCESSOR_TAG = "rlcore.superseded_because", "rlcore.superseded_by"
_PLACE_TAGS = (PARENT_TAG, "rlcore.variant")
_NOT_INHERITED = ("changed.", "rlcore.superse", "rlcore.code", "rlcore.uncommitted", "mlflow.log-model.")


class Reason(StrEnum):
    """Why an MLflow run is superseded, as words that follow the run's name."""

    OTHER_ITERATIONS = "has iterations that the folder no longer has"
    KEPT_MODEL = "has a model that must stay as it is"
    BY_ITERATION = "has the iteration as its step, and not the training steps"


def retire(store: Store, run: "Run", reason: Reason) -> None:
    """End `run`, and free its key for a new run."""
    info = store.client.get_run(run.info.run_id).info
    ended = info.status if info.status in ("FINISHED", "FAILED") else "KILLED"
    store.client.set_terminated(info.run_id, ended, info.end_time)
    store.client.update_run(info.run_id, name=info.run_name.removesuffix(SUFFIX) + SUFFIX)
    store.log(info.run_id, tags={REASON_TAG: reason.value, "rlcore.id": f"{run.data.tags['rlcore.id']}-superseded"})


def awaiting_successor(store: Store, experiment: str, key: str) -> "Run | None":
    """Return the retired run that had the hexadecimal `key` and has not been handed over yet, or None."""
    query = f"tags.`rlcore.id` = '{key}-superseded' and tags.`{REASON_TAG}` != ''"
    retired = all_pages(store.client.search_runs, [store.experiment(experiment)], query)
    return next((run for run in retired if SUCCESSOR_TAG not in run.data.tags), None)


def hand_over(store: Store, old: "Run", new_id: str, history: Sequence[Record]) -> None:
    """Give the run `new_id` the place of the retired run `old`, and nest `old` under it in MLflow's table of runs.

    If both runs show the same training, whose records are `history`, the new one also gets all the tags, parameters,
    metrics and artifacts that it does not make from the run folder.
    """
    from mlflow.entities import Param, RunTag

    client, old_id = store.client, old.info.run_id
    new, tags = client.get_run(new_id), {key: x for key, x in old.data.tags.items() if key in _PLACE_TAGS}
    if old.data.tags[REASON_TAG] != Reason.OTHER_ITERATIONS:
        tags = {key: x for key, x in old.data.tags.items() if not key.startswith(_NOT_INHERITED)}
        own = {ITERATION, *map(legal_name, ALWAYS_CURVES.union(*(record["metrics"] for record in history)))}
        # The old run may have later iterations than the folder, with metrics that no earlier one has.
        times = {metric.timestamp for metric in client.get_metric_history(old_id, STEPS)}
        for name in old.data.metrics.keys() - own:
            if not name.startswith("final/"):
                points = [x for x in client.get_metric_history(old_id, name) if x.timestamp not in times]
                client.log_batch(new_id, points, synchronous=True)
        params = [Param(key, x) for key, x in old.data.params.items() if key not in new.data.params]
        client.log_batch(new_id, params=params, synchronous=True)
        _copy_artifacts(store, old, new_id)
    missing = [RunTag(key, x) for key, x in tags.items() if key not in new.data.tags]
    client.log_batch(new_id, tags=[*missing, RunTag("rlcore.supersedes", old_id)], synchronous=True)
    store.log(old_id, tags={PARENT_TAG: new_id, SUCCESSOR_TAG: new_id})


def _copy_artifacts(store: Store, old: "Run", new_id: str) -> None:
    """Copy all artifacts but a format-1 run's `model/`, which MLflow would take for the new run's model."""
    repository = artifacts.repository(store, old)
    for item in repository.list_artifacts(None):
        if item.path != "model":
            with tempfile.TemporaryDirectory() as scratch:
                repository.download_artifacts(item.path, scratch)
                store.client.log_artifacts(new_id, scratch)
