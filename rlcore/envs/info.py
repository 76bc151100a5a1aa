"""Pick the user's own metrics out of an environment's `info`, and lay them out as one array for each name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Info = Mapping[str, np.ndarray]
"""The metrics of one step by name, each with shape (envs,). An environment that gave none has `ABSENT`."""

ABSENT = float(np.finfo(float).min)
"""The value of a metric that an environment did not report in a step.

NaN cannot serve, because a metric that is reported as NaN must fail a gate, whereas a missing one need not.
"""

LARGEST = 1e30
"""The value that stands for an infinite metric, so that it exceeds any limit and can still be averaged."""

# `episode` comes from Gymnasium's RecordEpisodeStatistics, and holds a wall-clock time.
_RESERVED = frozenset(
    {"is_success", "success", "action_mask", "episode", "TimeLimit.truncated", "terminal_observation"}
    | {"final_info", "final_obs", "final_observation", "observations", "time_outs"}
)


def entries(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield (name, value, mask) for each entry of `info` that is neither reserved nor begins with an underscore.

    The keys of nested dicts are joined by a dot. The mask is the one in which a vector environment says which of its
    environments have the entry, or True if there is none.
    """
    for key, value in info.items():
        if (key in _RESERVED and not prefix) or str(key).startswith("_"):
            continue
        if isinstance(value, Mapping):
            yield from entries(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value, info.get(f"_{key}", True)


def record_info(columns: dict[str, np.ndarray], info: Mapping[Any, Any], index: int, size: int) -> None:
    """Write the numbers in one environment's `info` into `columns`, at `index` of arrays with shape (size,)."""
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
        columns[name][index] = min(max(value, -LARGEST), LARGEST)  # Python's integers have no limit


def of_vector(info: Mapping[Any, Any], size: int) -> dict[str, np.ndarray]:
    """Return the metrics in a vector environment's `info`, each with shape (size,)."""
    return {
        name: np.where(mask, value.reshape(size).astype(float), ABSENT)
        for name, value, mask in entries(info)
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.shape in ((size,), (size, 1))
    }


def joined(parts: Sequence[tuple[slice | np.ndarray, Info | None]], size: int) -> dict[str, np.ndarray]:
    """Merge the metrics of several sets of environments into arrays of shape (size,).

    Each of `parts` pairs the indices or the mask of some environments with their metrics.
    """
    columns: dict[str, np.ndarray] = {}
    for envs, info in parts:
        for name, values in (info or {}).items():
            columns.setdefault(name, np.full(size, ABSENT))[envs] = values
    return columns
