"""Reads which iterations an MLflow run holds, and checks them against a run folder's history.

The two can differ after a backup was restored or a checkpoint was deleted, if training then took another course.
"""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlcore.runs.journal import Record
from rlcore.tracking.store import Store, legal_name

if TYPE_CHECKING:
    from mlflow.entities import Metric

ITERATION, STEPS, TARGET = "iteration", "train_steps", "target/"

Point = tuple[int, int]
"""The step and the timestamp that all metrics of one iteration share. An iteration that spends no training steps has
the step of the one before it.
"""


def metric_rows(record: Record, *, interim: bool) -> list[tuple[str, float, int, int]]:
    """Return a record's metrics as (name, value, timestamp in ms, step) tuples for `Store.log`.

    With `interim` they are those of its interim evaluation, and otherwise all the others, which end with `iteration`.
    So that metric shows which iterations MLflow has. The step is the number of training steps at the end of the
    iteration. The timestamp is the record's, so MLflow ignores a value that is sent twice.
    """
    metrics = record["metrics"] | {ITERATION: record["iteration"]}
    chosen = {name: value for name, value in metrics.items() if name.startswith(TARGET) == interim}
    return [(name, value, record["timestamp"], metrics[STEPS]) for name, value in chosen.items()]


class LoggedHistory:
    """A snapshot of the training iterations that one MLflow run holds."""

    iterations: int
    """How many iterations the MLflow run holds."""
    is_by_iteration: bool
    """Whether the MLflow run's step is the iteration, as rlcore 0.1 logged it. No iteration may be added to such a run.
    """
    result_steps: set[int]
    """The steps at which the run has ended with a result, which stands there in place of an interim evaluation."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._client, self._run_id = store.client, run_id
        steps = self._client.get_metric_history(run_id, STEPS)
        self.is_by_iteration = any(metric.step != metric.value for metric in steps)
        self._points: dict[int, set[Point]] = {}
        for metric in steps if self.is_by_iteration else self._client.get_metric_history(run_id, ITERATION):
            iteration = metric.step if self.is_by_iteration else int(metric.value)
            self._points.setdefault(iteration, set()).add((metric.step, metric.timestamp))
        self.iterations = max(self._points, default=-1) + 1
        results = self._client.get_metric_history(run_id, "final/target_return")
        self.result_steps = {metric.step for metric in results if not math.isnan(metric.value)}
        self._by_point: dict[Point, list[Metric]] | None = None

    def agrees_with(self, records: Sequence[Record]) -> bool:
        """Return whether MLflow holds the same metrics as `records`, ignoring iterations that it does not have yet."""
        return all(self._has(record) for record in records if record["iteration"] < self.iterations)

    def _has(self, record: Record) -> bool:
        points = self._points.get(record["iteration"], set())
        if {timestamp for _, timestamp in points} == {record["timestamp"]}:
            return True
        # A repeated iteration has a new timestamp but usually the same values, so compare the values.
        logged = {(x.key, _comparable(x.value)) for point in points for x in self._all_metrics().get(point, ())}
        own = {(legal_name(name), _comparable(value)) for name, value in record["metrics"].items()}
        return logged <= own and all(name.startswith(TARGET) for name, _ in own - logged)

    def _all_metrics(self) -> "dict[Point, list[Metric]]":
        if self._by_point is None:
            by_point: dict[Point, list[Metric]] = {}
            for name in self._client.get_run(self._run_id).data.metrics.keys() - {ITERATION}:
                if not name.startswith("final/"):  # format-1 runs logged these with the last iteration's timestamp
                    for metric in self._client.get_metric_history(self._run_id, name):
                        by_point.setdefault((metric.step, metric.timestamp), []).append(metric)
            self._by_point = by_point
        return self._by_point


def _comparable(value: float) -> float | None:
    """Return `value` as MLflow stores it, with infinity as the largest float, and with None for NaN."""
    return None if math.isnan(value) else min(max(value, -sys.float_info.max), sys.float_info.max)
