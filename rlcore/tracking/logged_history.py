"""Reads which iterations an MLflow run holds, and checks them against a run folder's history.

The two can differ after a backup was restored or a checkpoint was deleted, if training then took another course.
"""

import math
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rlcore.runs.journal import Record
from rlcore.tracking.store import Store, legal_name

if TYPE_CHECKING:
    from mlflow.entities import Metric

LAST_METRIC = "train_steps"
"""The metric that is sent last in each iteration, so that its newest step shows how many iterations MLflow has."""


def metric_rows(records: Iterable[Record]) -> list[tuple[str, float, int, int]]:
    """Return the metrics of iteration records as (name, value, timestamp in ms, step) tuples for `Store.log`.

    The timestamps come from the records, so MLflow ignores a value that is sent twice.
    """
    return [
        (name, value, record["timestamp"], record["iteration"])
        for record in records
        for name, value in sorted(record["metrics"].items(), key=lambda item: item[0] == LAST_METRIC)
    ]


class LoggedHistory:
    """A snapshot of the training iterations that one MLflow run holds. `iterations` is their number."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._client, self._run_id = store.client, run_id
        self._times: dict[int, set[int]] = {}
        for metric in self._client.get_metric_history(run_id, LAST_METRIC):
            self._times.setdefault(metric.step, set()).add(metric.timestamp)
        self.iterations = max(self._times, default=-1) + 1
        self._by_step: dict[int, list[Metric]] | None = None

    def agrees_with(self, records: Sequence[Record]) -> bool:
        """Return whether MLflow holds the same metrics as `records`, ignoring iterations that it does not have yet."""
        return all(self._has(record) for record in records if record["iteration"] < self.iterations)

    def _has(self, record: Record) -> bool:
        step = record["iteration"]
        times = self._times.get(step, set())
        if times == {record["timestamp"]}:
            return True
        # A repeated iteration has a new timestamp but usually the same values, so compare the values.
        logged = {(x.key, _comparable(x.value)) for x in self._all_metrics().get(step, ()) if x.timestamp in times}
        return logged == {(legal_name(name), _comparable(value)) for name, value in record["metrics"].items()}

    def _all_metrics(self) -> "dict[int, list[Metric]]":
        if self._by_step is None:
            by_step: dict[int, list[Metric]] = {}
            for name in self._client.get_run(self._run_id).data.metrics:
                if not name.startswith("final/"):  # format-1 runs logged these with the last iteration's timestamp
                    for metric in self._client.get_metric_history(self._run_id, name):
                        by_step.setdefault(metric.step, []).append(metric)
            self._by_step = by_step
        return self._by_step


def _comparable(value: float) -> float | None:
    """Return `value` as MLflow stores it, with infinity as the largest float, and with None for NaN."""
    return None if math.isnan(value) else min(max(value, -sys.float_info.max), sys.float_info.max)
