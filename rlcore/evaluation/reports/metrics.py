"""The user's own metrics, and differences between them, in tables and sentences."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from rlcore.support.page import cell_text

MOST_PLOTTED, MOST_SAID = 8, 4

Estimate = Mapping[str, Any]
"""`value`, and the `low` and `high` ends of its 95% interval. A single sample has no ends."""


def metric_names(names: Iterable[str], suffixes: tuple[str, ...] = ("/mean", "/max", "/last")) -> list[str]:
    return [name for name in dict.fromkeys(names) if name.startswith("info/") and name.endswith(suffixes)]


def _has_interval(x: Estimate) -> bool:
    return x["low"] is not None and math.isfinite(x["low"])


def estimate_text(x: Estimate) -> str:
    return cell_text(x["value"]) + f" ({cell_text(x['low'])} to {cell_text(x['high'])})" * _has_interval(x)


def estimate_in(row: Mapping[str, Any], name: str) -> Estimate:
    return {"value": row.get(name), "low": row.get(f"{name}_low"), "high": row.get(f"{name}_high")}


def direction(difference: Estimate) -> str:
    if not _has_interval(difference):
        return "too few to tell"
    return "lower" if difference["high"] < 0 else "higher" if difference["low"] > 0 else "not clearly different"


def difference_rows(differences: Mapping[str, Estimate], **lead: str) -> list[dict[str, str]]:
    return [
        {**lead, "metric": name, "difference": estimate_text(x), "so it is": direction(x)}
        for name, x in differences.items()
    ]


def difference_sentence(lead: str, differences: Mapping[str, Estimate]) -> list[str]:
    """About the episodes' means, the clear differences first. Empty if there is nothing to say."""
    names = [name for name in metric_names(differences, ("/mean",)) if _has_interval(differences[name])]
    parts = []
    for name in sorted(names, key=lambda name: direction(differences[name]) not in ("lower", "higher"))[:MOST_SAID]:
        x, own = differences[name], name.removeprefix("info/").removesuffix("/mean")
        parts.append(
            f"the mean {own} is {direction(x)} ({x['value']:+.3g}, 95% interval {x['low']:+.3g} to {x['high']:+.3g})"
        )
    return [f"{lead}, {'; '.join(parts)}."] if parts else []


def changes_since_edit(final: Mapping[str, Any], prefix: str) -> dict[str, dict[str, float]]:
    """From the flat form in which a final evaluation or a summary holds them."""
    changes: dict[str, dict[str, float]] = {}
    for key, value in final.items():
        if key.startswith(prefix):
            name, _, part = key.removeprefix(prefix).rpartition("/")
            changes.setdefault(name, {})[part] = value
    return changes
