"""The tables and page sections that show an evaluation, both in a run's report and in an evaluation's own.

Throughout, `assessment` is the content of evaluation.json.
"""

import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.contexts.screening import MANY, SHOWN
from rlcore.evaluation.assessment import tested_range
from rlcore.evaluation.reports.metrics import MOST_PLOTTED, estimate_in, estimate_text, metric_names
from rlcore.support.page import Section, cell_text

MEASURES = {"mean": "mean return", "worst_decile": "worst tenth", "success_rate": "success rate"}
MOST_CHANNELS = {"observation": 8, "action": 6, "reward": 1}


def value_text(assessment: Mapping[str, Any], name: str, value: float, digits: int = 6) -> str:
    """Return a parameter's value as text: its label if it has labels, or else the number to `digits` significant
    digits.
    """
    labels = assessment.get("labels", {}).get(name)
    return labels[round(value)] if labels else f"{float(f'{value:.{digits}g}'):g}"


def measures_table(assessment: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table of the mean return, the worst tenth and the success rate, with their 95% intervals.

    It has one row for the target distribution, or one for each set of exact values that was tested.
    """

    def with_interval(row: Mapping[str, Any], name: str) -> str:
        text = (lambda x: f"{x:.0%}") if name == "success_rate" else cell_text
        if name not in row or row["episodes"] == 1:
            return text(row[name]) if name in row else "-"
        return f"{text(row[name])} ({text(row[f'{name}_low'])} to {text(row[f'{name}_high'])})"

    return [
        {
            "at": ", ".join(f"{name}={value_text(assessment, name, value)}" for name, value in row["at"].items())
            or "the target",
            "episodes": row["episodes"],
        }
        | {label: with_interval(row, name) for name, label in MEASURES.items()}
        for row in assessment["rows"]
        if row["kind"] in ("target", "at")
    ]


def metrics_table(assessment: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table of the user's metrics, with each one's episode mean, maximum and last value averaged over
    episodes.
    """
    rows, table = [row for row in assessment["rows"] if row["kind"] in ("target", "at")], []
    for row, shown in zip(rows, measures_table(assessment), strict=True):
        for stem in (name.removesuffix("mean") for name in metric_names(row, ("/mean",))):
            cells = {part: estimate_text(estimate_in(row, stem + part)) for part in ("mean", "max", "last")}
            table.append(({"at": shown["at"]} if len(rows) > 1 else {}) | {"metric": stem.rstrip("/")} | cells)
    return table


def holds_table(assessment: Mapping[str, Any]) -> list[dict[str, str]]:
    """Return a table of the range in which each parameter keeps the mean return at or above the bound, and the range
    tested.
    """
    table = []
    for name, held in assessment["holds"].items():
        tested = [value_text(assessment, name, value, 3) for value in tested_range(assessment, name)]
        stretch = "nowhere"
        if held:
            low, high = (value_text(assessment, name, value, 3) for value in held)
            stretch = f"{low} to {high}" if held[0] < held[1] else f"only at {low}"
        table.append(
            {
                "parameter": name,
                f"returns at least {assessment['bound']:.4g}": stretch,
                "tested": " to ".join(tested),
            }
        )
    return table


def robustness_sections(
    assessment: Mapping[str, Any],
    ranges: Mapping[str, Sequence[float]],
    range_name: str,
    place: Path,
    meaning: str = "",
) -> Iterator[Section]:
    """Yield the page sections of an evaluation: its measures, the user's metrics, curves, pairs and trajectories.

    The plots mark each parameter's (low, high) in `ranges`, and call that `range_name`. `meaning` is added to the note
    on the curves. `place` is the evaluation's folder, from which trajectories.csv is read.
    """
    from rlcore.evaluation.reports import robustness_plots as plots

    rows, bound, labels = assessment["rows"], assessment["bound"], assessment.get("labels", {})
    yield Section(
        "On the target" if rows[0]["kind"] == "target" else "At exact values",
        "On new episodes, with 95% intervals. The worst tenth is the mean return of the lowest 10% of them.",
        measures_table(assessment),
    )
    if table := metrics_table(assessment):
        note = "Each episode's mean, maximum and last value, averaged over those episodes. episodes.csv has each."
        yield Section("Your metrics", note, table)
    if curves := [row for row in rows if row["kind"] == "curve"]:
        note = f"One parameter is fixed and the others are drawn from the target. {meaning}"
        if len(ranges) > MANY:
            note += f" Of the {len(ranges)} parameters, these {SHOWN} go most with the return."
        image = plots.robustness_curves(curves, ranges, bound, labels, range_name)
        yield Section("Robustness", note, holds_table(assessment), image)
        for name in metric_names((key for row in curves for key in row), ("/mean",))[:MOST_PLOTTED]:
            image = plots.robustness_curves(curves, ranges, None, labels, range_name, name)
            yield Section(f"Robustness of {name}", image=image, folded=True)
    if pairs := [row for row in rows if row["kind"] == "pair"]:
        note = f"The box is the {range_name}, and a cross is under the performance bound."
        yield Section("Pairs", note, image=plots.heat_maps(pairs, ranges, bound, labels))
    yield from _trajectories(place / "trajectories.csv")


def _trajectories(path: Path) -> Iterator[Section]:
    """Yield the section that plots the trajectories.csv at `path`, if that file exists."""
    from rlcore.evaluation.reports.robustness_plots import trajectories

    if not path.exists():
        return
    episodes: dict[str, list[dict[str, str]]] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for step in (reader := csv.DictReader(file)):
            episodes.setdefault(step["rank"], []).append(step)
        names = reader.fieldnames or ()
    channels = [x for kind, most in MOST_CHANNELS.items() for x in [y for y in names if y.startswith(kind)][:most]]
    note = "What the policy saw and did, in episodes chosen by their return. trajectories.csv has the numbers."
    yield Section("Best, median and worst episodes", note, image=trajectories(episodes, channels))
