"""The tables and page sections that show an evaluation, both in a run's report and in an evaluation's own.

Throughout, `assessment` is the content of evaluation.json.
"""

import csv
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.contexts.screening import MANY, SHOWN
from rlcore.evaluation.assessment import tested_range
from rlcore.evaluation.headline import FOR_THE_RATE
from rlcore.evaluation.reports.joystick import joystick_sections
from rlcore.evaluation.reports.metrics import MOST_PLOTTED, estimate_in, estimate_text, metric_names
from rlcore.evaluation.robustness import NO_SUCCESS
from rlcore.support.page import Section, cell_text

MEASURES = {"mean": "mean return", "worst_decile": "worst tenth", "success_rate": "success rate"}
MOST_CHANNELS = {"observation": 8, "action": 6, "reward": 1}


def value_text(assessment: Mapping[str, Any], name: str, value: float, digits: int = 6) -> str:
    """Return a parameter's value as text: its label if it has labels, or else the number to `digits` significant
    digits.
    """
    labels = assessment.get("labels", {}).get(name)
    return labels[round(value)] if labels else f"{float(f'{value:.{digits}g}'):g}"


def parameter_title(assessment: Mapping[str, Any], name: str) -> str:
    """Return a parameter's name, followed by its unit if that is known."""
    return f"{name} ({unit})" if (unit := assessment.get("units", {}).get(name)) else name


def named_rows(assessment: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Return the target's row of results, or the row of each set of exact values, each after its name in words."""
    other = assessment.get("other_episodes")
    target = f"other episodes, {other}" if other else "the target"
    return [
        (", ".join(f"{name}={value_text(assessment, name, x)}" for name, x in row["at"].items()) or target, row)
        for row in assessment["rows"]
        if row["kind"] in ("target", "at")
    ]


def rate_text(share: float) -> str:
    """Return a share as a percentage, with enough decimals that only all is 100% and only none is 0%."""
    gap = min(share, 1 - share)
    return f"{share:.{0 if gap < 1e-9 else max(math.floor(-math.log10(gap)) - 1, 0)}%}"


def measures_table(assessment: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table of the mean return, the worst tenth and the success rate, with their 95% intervals.

    It has one row for the target distribution, or one for each set of exact values that was tested. If the evaluation
    played other episodes than those of the run's own return, that return comes first.
    """

    def with_interval(row: Mapping[str, Any], name: str) -> str:
        text = rate_text if name == "success_rate" else cell_text
        if f"{name}_low" not in row or row["episodes"] == 1:
            return text(row[name]) if name in row else "-"
        return f"{text(row[name])} ({text(row[f'{name}_low'])} to {text(row[f'{name}_high'])})"

    rows = named_rows(assessment)
    if own := assessment.get("run_result"):
        ((place, row),) = rows
        if assessment["other_episodes"] == FOR_THE_RATE:  # nobody asked for a second return
            row = {key: x for key, x in row.items() if not key.startswith(("mean", "worst_decile"))}
        rows = [("the target", own), (place, row)]
    labels = dict(MEASURES)
    criterion = (assessment.get("failure_rate") or {}).get("criterion", "")
    if criterion.startswith(f"{NO_SUCCESS} or returns less"):  # the failure rate counts more than this column does
        labels["success_rate"] = "is_success alone"
    return [
        {"at": place, "episodes": row["episodes"]} | {label: with_interval(row, x) for x, label in labels.items()}
        for place, row in rows
    ]


def metrics_table(assessment: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table of the user's metrics, with each one's episode mean, maximum and last value averaged over
    episodes.
    """
    rows, table = named_rows(assessment), []
    names_place = len(rows) > 1 or assessment.get("other_episodes")
    for place, row in rows:
        for stem in (name.removesuffix("mean") for name in metric_names(row, ("/mean",))):
            cells = {part: estimate_text(estimate_in(row, stem + part)) for part in ("mean", "max", "last")}
            table.append(({"at": place} if names_place else {}) | {"metric": stem.rstrip("/")} | cells)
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
                "parameter": parameter_title(assessment, name),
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

    rows = assessment["rows"]
    note = "On episodes that had no part in training, with 95% intervals. The worst tenth is the mean return of the "
    note += "lowest 10% of them."
    if "run_result" in assessment:
        note += (
            " The first row is the policy's return. The second is another sample of the target, for this evaluation."
        )
    yield Section(
        "On the target" if rows[0]["kind"] == "target" else "At exact values", note, measures_table(assessment)
    )
    yield from joystick_sections(assessment)
    if table := metrics_table(assessment):
        note = "Each episode's mean, maximum and last value, averaged over the episodes. episodes.csv has each."
        yield Section("Your metrics", note, table)
    curves, pairs = ([row for row in rows if row["kind"] == kind] for kind in ("curve", "pair"))
    untested = "These differences were not tested against chance. `rlcore evaluate` measures them anew, and does that."
    is_tested = "dependence" in assessment
    if curves:
        note = f"One parameter is fixed and the others are drawn from the target. {meaning} "
        grey = "A grey curve varies no more than chance would make it, though more episodes might show an effect."
        note += grey if is_tested else untested
        if len(ranges) > MANY:
            note += f" Of the {len(ranges)} parameters, these {SHOWN} go most with the return."
        if len(ranges) > 1 and not pairs:
            note += " Maps of pairs of parameters would have cost this run too much. `rlcore evaluate` adds them."
        image = plots.robustness_curves(assessment, ranges, range_name)
        yield Section("Robustness", note, holds_table(assessment), image)
        for name in metric_names((key for row in curves for key in row), ("/mean",))[:MOST_PLOTTED]:
            image = plots.robustness_curves(assessment, ranges, range_name, name)
            yield Section(f"Robustness of {name}", image=image, folded=True)
    if pairs:
        note = (
            "Two parameters are fixed and any others are drawn from the target. Cells are pooled along a parameter "
            "that has no effect beyond chance, and a map is grey if neither has one. Cells whose colours are one step "
            "apart may differ by chance alone. Like the curves, the maps reach beyond the parameters' bounds."
        )
        yield Section("Pairs", note if is_tested else untested, image=plots.heat_maps(assessment, ranges, range_name))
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
    note = "What the policy saw and did, in three of this evaluation's episodes, chosen by their return."
    note += " trajectories.csv has the numbers."
    yield Section("Best, median and worst episodes", note, image=trajectories(episodes, channels))
