"""Which entries of an environment's `info` are the user's own metrics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Info = Mapping[str, np.ndarray]
"""One step's metrics by name, each with a number for every row, or `ABSENT` where a row has none."""

ABSENT = float(np.finfo(float).min)
"""NaN cannot stand for that: a metric given as NaN must fail a gate, and one that a step leaves out need not."""

LARGEST = 1e30
"""What infinity counts as, so that it exceeds any limit and can still be averaged."""

# `episode` is that of RecordEpisodeStatistics, and holds a time.
_RESERVED = frozenset(
    {"is_success", "success", "action_mask", "episode", "TimeLimit.truncated", "terminal_observation"}
    | {"final_info", "final_obs", "final_observation", "observations", "time_outs"}
)


def entries(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """(name, value, a vector environment's mask of the rows that have it). Nested keys are joined by a dot."""
    for key, value in info.items():
        if (key in _RESERVED and not prefix) or str(key).startswith("_"):
            continue
        if isinstance(value, Mapping):
            yield from entries(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value, info.get(f"_{key}", True)


def note_row(columns: dict[str, np.ndarray], info: Mapping[Any, Any], row: int, size: int) -> None:
    """Enter one environment's numbers."""
    for name, value, _ in entries(info):
        if value is None:  # a reading that failed
            value = math.nan
        if not isinstance(value, float | int):
            if getattr(value, "shape", None) not in ((), (1,)):
                continue
            if not isinstance(value := value.item(), float | int):
                continue
        if name not in columns:
            columns[name] = np.full(size, ABSENT)
        columns[name][row] = min(max(value, -LARGEST), LARGEST)  # Python's integers have no limit


def of_vector(info: Mapping[Any, Any], size: int) -> dict[str, np.ndarray]:
    return {
        name: np.where(mask, value.reshape(size).astype(float), ABSENT)
        for name, value, mask in entries(info)
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.shape in ((size,), (size, 1))
    }


def joined(parts: Sequence[tuple[slice | np.ndarray, Info | None]], size: int) -> dict[str, np.ndarray]:
    """From those of some rows each."""
    columns: dict[str, np.ndarray] = {}
    for rows, info in parts:
        for name, values in (info or {}).items():
            columns.setdefault(name, np.full(size, ABSENT))[rows] = values
    return columns
