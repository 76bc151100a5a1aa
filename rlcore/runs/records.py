"""Builds the record that is logged for each training iteration, and the CSV files that are derived from the records.

docs/metrics.md explains each metric.
"""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.screening import MANY
from rlcore.curricula import Update
from rlcore.runs.journal import Position, Record
from rlcore.support.files import append, csv_text, write_csv

OPTIMIZER_COLUMNS = (
    "iteration",
    "objective_output",
    "status",
    "cg_stop_cond",
    "mean",
    "cov",
    "outcome",
    "reason",
)
_OPTIMIZER_METRICS = {
    "objective_output": "target_kl",
    "step_kl": "step_kl",
    "performance": "performance",
    "estimated_performance": "estimated_performance",
    "bound": "bound",
    "particles": "particles",
    "effective_samples": "effective_samples",
}
_READABLE_COLUMNS = {
    "outcome": "outcome",
    "objective_output": "KL to target",
    "step_kl": "KL of step",
    "performance": "performance",
    "estimated_performance": "estimated",
    "bound": "bound",
}
MOST_SHOWN = 8
_UPDATE_COLUMNS = [field.name for field in fields(Update) if field.name != "metrics"]


def update_columns(update: Update) -> dict[str, Any]:
    """Return a curriculum's `Update` as columns of optimizer.csv, which leave out its `metrics`."""
    return {name: getattr(update, name) for name in _UPDATE_COLUMNS} | {"reason": str(update.reason)}


def recorded_update(record: Record) -> Update:
    """Rebuild the curriculum's `Update` from an iteration's record. Its `metrics` are all the `curriculum/` metrics."""
    own = {
        name.removeprefix("curriculum/"): x for name, x in record["metrics"].items() if name.startswith("curriculum/")
    }
    return Update(**{name: record["optimizer"][name] for name in _UPDATE_COLUMNS}, metrics=own)


def stored_cov(cov: np.ndarray) -> list[Any]:
    """Return a covariance of shape (parameters, parameters) as nested lists.

    With more than `MANY` parameters, only the diagonal is returned, as a flat list.
    """
    return (cov.diagonal() if len(cov) > MANY else cov).tolist()


def recorded_std(record: Record) -> np.ndarray:
    """Return the standard deviations of the curriculum's distribution in a record, with shape (parameters,).

    They are in the coordinates that the curriculum works in, which for a parameter in log space are logarithms.
    """
    cov = np.array(record["optimizer"]["cov"])
    return np.sqrt(cov.diagonal() if cov.ndim > 1 else cov)


def make_record(
    config: RunConfig,
    position: Position,
    metrics: Mapping[str, float],
    optimizer: Mapping[str, Any],
    attempts: Sequence[Mapping[str, Any]],
    seconds: float,
) -> Record:
    """Return the line of history.jsonl for the iteration that brought the run to `position`.

    `metrics` are those of the iteration's stages, `optimizer` is its row of optimizer.csv, `attempts` describes each
    attempt at training, and `seconds` is its wall time.
    """
    logged = {
        "train_steps": position.train_steps,
        **metrics,
        **{
            f"curriculum/{name}": optimizer[column]
            for column, name in _OPTIMIZER_METRICS.items()
            if optimizer[column] is not None
        },
        "curriculum/moved": int(optimizer["outcome"] != "held"),
        "attempts": len(attempts),
        "poor_attempts": sum(bool(attempt["fault"]) for attempt in attempts),
        **{f"attempt/{number}/score": attempt["score"] for number, attempt in enumerate(attempts, 1)},
        **_context_metrics(list(config.parameters), optimizer["mean"], np.array(optimizer["cov"])),
    }
    return {
        "iteration": position.iterations - 1,
        "timestamp": int(time.time() * 1000),
        "seconds": seconds,
        "metrics": {name: value for name, value in logged.items() if value is not None},
        "optimizer": dict(optimizer),
        "attempts": list(attempts),
    }


def _context_metrics(names: list[str], mean: Sequence[float], cov: np.ndarray) -> dict[str, float]:
    if not 0 < len(names) <= MANY:
        return {}
    try:
        chol = np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:  # a point mass, or a range of no width
        chol = np.diag(np.sqrt(cov.diagonal()))
    metrics: dict[str, float] = {}
    for row, name in enumerate(names):
        metrics |= {f"context/mean/{name}": mean[row], f"context/std/{name}": float(np.sqrt(cov[row, row]))}
        for column, other in enumerate(names[: row + 1]):
            metrics[f"context/cov/{name}/{other}"] = float(cov[row, column])
            metrics[f"context/chol/{name}/{other}"] = float(chol[row, column])
    return metrics


def optimizer_table(history: Sequence[Record], names: Sequence[str]) -> list[dict[str, Any]]:
    """Return the curriculum's updates as rows for a person to read, without the columns that are empty throughout.

    `names` are the run's physical parameters. The first `MOST_SHOWN` of them get a column each.
    """
    rows = []
    for record in history:
        update = record["optimizer"]
        row = {"iteration": record["iteration"], "training steps": record["metrics"]["train_steps"]}
        row |= {title: update.get(column) for column, title in _READABLE_COLUMNS.items()}
        spreads = zip(names[:MOST_SHOWN], update["mean"], recorded_std(record), strict=False)
        row |= {f"{name} (mean ± std)": f"{mean:.3g} ± {std:.2g}" for name, mean, std in spreads}
        rows.append(row | {"reason": update.get("reason")})
    filled = {title for row in rows for title, value in row.items() if value is not None}
    return [{title: value for title, value in row.items() if title in filled} for row in rows]


def table_rows(record: Record) -> dict[str, list[dict[str, Any]]]:
    """Return the rows that one iteration's record adds to each of the run's CSV files, by file name."""
    first, optimizer = {"iteration": record["iteration"]}, record["optimizer"]
    as_json = {key: json.dumps(optimizer[key]) for key in ("mean", "cov")}
    return {
        "metrics.csv": [first | record["metrics"]],
        "optimizer.csv": [dict.fromkeys(OPTIMIZER_COLUMNS) | first | optimizer | as_json],
        "attempts.csv": [first | {"attempt": n} | attempt for n, attempt in enumerate(record["attempts"], 1)],
    }


def tables_of(history: Sequence[Record]) -> dict[str, list[dict[str, Any]]]:
    """Return all the rows of each of the run's CSV files, by file name."""
    tables: dict[str, list[dict[str, Any]]] = {}
    for record in history:
        for name, rows in table_rows(record).items():
            tables.setdefault(name, []).extend(rows)
    return tables


class Tables:
    """Keeps a run's metrics.csv, optimizer.csv and attempts.csv in step with its history.

    The files are rewritten from `history` at the start. The caller then appends each new record to that same list, and
    passes it to `append`.
    """

    def __init__(self, folder: Path, history: list[Record]) -> None:
        self._folder, self._history = folder, history
        self._rewrite()

    def append(self, record: Record) -> None:
        """Add the rows of the history's newest record. If it has a new column, the files are rewritten."""
        tables = table_rows(record)
        if any(key not in self._headers.get(name, ()) for name, rows in tables.items() for key in rows[0]):
            self._rewrite()
            return
        for name, rows in tables.items():
            text = csv_text([row.get(key) for key in self._headers[name]] for row in rows)
            append(self._folder / name, text, durable=False)

    def _rewrite(self) -> None:
        self._headers = {name: write_csv(self._folder / name, rows) for name, rows in tables_of(self._history).items()}
