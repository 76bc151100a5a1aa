"""Tables and sentences about the metrics that a user's environment reports in `info`, and about their differences."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rlcore.support.page import cell_text

MOST_PLOTTED, MOST_SAID = 8, 4

Estimate = Mapping[str, Any]
"""A `value` with the `low` and `high` ends of its 95% interval. The ends are None or NaN for a single sample."""


def metric_names(names: Iterable[str], suffixes: tuple[str, ...] = ("/mean", "/max", "/last")) -> list[str]:
    """Return those of `names` that are the user's metrics, such as `info/torque/max`, and end in one of `suffixes`."""
    return [name for name in dict.fromkeys(names) if name.startswith("info/") and name.endswith(suffixes)]


def _has_interval(x: Estimate) -> bool:
    return x["low"] is not None and math.isfinite(x["low"])


def estimate_text(x: Estimate) -> str:
    """Return an estimate as text, such as "1.2 (0.9 to 1.5)"."""
    return cell_text(x["value"]) + f" ({cell_text(x['low'])} to {cell_text(x['high'])})" * _has_interval(x)


def estimate_in(row: Mapping[str, Any], name: str) -> Estimate:
    """Return the estimate of the measure `name` in a row of results, which holds its ends as `name_low` and
    `name_high`.
    """
    return {"value": row.get(name), "low": row.get(f"{name}_low"), "high": row.get(f"{name}_high")}


def direction(difference: Estimate) -> str:
    """Return in words whether the 95% interval of a difference lies below zero, above it or around it."""
    if not _has_interval(difference):
        return "too few to tell"
    return "lower" if difference["high"] < 0 else "higher" if difference["low"] > 0 else "not clearly different"


def difference_rows(differences: Mapping[str, Estimate], **lead: str) -> list[dict[str, str]]:
    """Return a table row for each metric's difference. Every row begins with the columns in `lead`."""
    return [
        {**lead, "metric": name, "difference": estimate_text(x), "so it is": direction(x)}
        for name, x in differences.items()
    ]


def difference_sentence(lead: str, differences: Mapping[str, Estimate]) -> list[str]:
    """Return a list with one sentence on how the metrics' episode means differ, or an empty list if none has an
    interval.

    The sentence begins with `lead`, and names the clear differences first.
    """
    names = [name for name in metric_names(differences, ("/mean",)) if _has_interval(differences[name])]
    parts = []
    for name in sorted(names, key=lambda name: direction(differences[name]) not in ("lower", "higher"))[:MOST_SAID]:
        x, own = differences[name], name.removeprefix("info/").removesuffix("/mean")
        parts.append(
            f"the mean {own} is {direction(x)} ({x['value']:+.3g}, 95% interval {x['low']:+.3g} to {x['high']:+.3g})"
        )
    return [f"{lead}, {'; '.join(parts)}."] if parts else []


def changes_since_edit(final: Mapping[str, Any], prefix: str) -> dict[str, dict[str, float]]:
    """Return how the return and each metric changed since the user edited the run's code, as an estimate by name.

    `final` is a run's final metrics or its summary, which hold those changes under flat keys such as
    `<prefix>return/low`.
    """
    changes: dict[str, dict[str, float]] = {}
    for key, value in final.items():
        if key.startswith(prefix):
            name, _, part = key.removeprefix(prefix).rpartition("/")
            changes.setdefault(name, {})[part] = value
    return changes
