"""The iterations that an MLflow run holds, and whether they are a folder's.

They are not once a backup was restored or a checkpoint deleted, and training then went another way.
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
"""Sent last in each iteration, so its newest step tells how far MLflow has got."""


def metric_rows(records: Iterable[Record]) -> list[tuple[str, float, int, int]]:
    """Timestamps come from the records, so MLflow recognises a row that is sent twice."""
    return [
        (name, value, record["timestamp"], record["iteration"])
        for record in records
        for name, value in sorted(record["metrics"].items(), key=lambda item: item[0] == LAST_METRIC)
    ]


class LoggedHistory:
    """As it stood when this was made."""

    def __init__(self, store: Store, run_id: str) -> None:
        self._client, self._run_id = store.client, run_id
        self._times: dict[int, set[int]] = {}
        for metric in self._client.get_metric_history(run_id, LAST_METRIC):
            self._times.setdefault(metric.step, set()).add(metric.timestamp)
        self.iterations = max(self._times, default=-1) + 1
        self._by_step: dict[int, list[Metric]] | None = None

    def agrees_with(self, records: Sequence[Record]) -> bool:
        """Whether MLflow has the same values for those of these iterations that it has at all."""
        return all(self._has(record) for record in records if record["iteration"] < self.iterations)

    def _has(self, record: Record) -> bool:
        step = record["iteration"]
        times = self._times.get(step, set())
        if times == {record["timestamp"]}:
            return True
        # An iteration that was done again has another time, and usually the same values.
        logged = {(x.key, _comparable(x.value)) for x in self._all_metrics().get(step, ()) if x.timestamp in times}
        return logged == {(legal_name(name), _comparable(value)) for name, value in record["metrics"].items()}

    def _all_metrics(self) -> "dict[int, list[Metric]]":
        if self._by_step is None:
            by_step: dict[int, list[Metric]] = {}
            for name in self._client.get_run(self._run_id).data.metrics:
                if not name.startswith("final/"):  # format 1 gave those the last iteration's time
                    for metric in self._client.get_metric_history(self._run_id, name):
                        by_step.setdefault(metric.step, []).append(metric)
            self._by_step = by_step
        return self._by_step


def _comparable(value: float) -> float | None:
    """MLflow stores infinity as the largest float."""
    return None if math.isnan(value) else min(max(value, -sys.float_info.max), sys.float_info.max)
