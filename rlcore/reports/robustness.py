"""The tables and sections of an evaluation, for a run's report and for a policy's own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rlcore.contexts.screening import MANY, SHOWN
from rlcore.evaluation.assessment import tested_range
from rlcore.reports.page import Section, cell_text

MEASURES = {"mean": "mean return", "worst_decile": "worst tenth", "success_rate": "success rate"}


def value_text(assessment: Mapping[str, Any], name: str, value: float, digits: int = 6) -> str:
    labels = assessment.get("labels", {}).get(name)
    return labels[round(value)] if labels else f"{float(f'{value:.{digits}g}'):g}"


def measures_table(assessment: Mapping[str, Any]) -> list[dict[str, Any]]:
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


def holds_table(assessment: Mapping[str, Any]) -> list[dict[str, str]]:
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
    assessment: Mapping[str, Any], ranges: Mapping[str, Sequence[float]], range_name: str, meaning: str = ""
) -> Iterator[Section]:
    """The plots mark `ranges`, under that name."""
    from rlcore.reports.plots import robustness as plots

    rows, bound, labels = assessment["rows"], assessment["bound"], assessment.get("labels", {})
    yield Section(
        "On the target" if rows[0]["kind"] == "target" else "At exact values",
        "On new episodes, with 95% intervals. The worst tenth is the mean return of the lowest 10% of them.",
        measures_table(assessment),
    )
    if curves := [row for row in rows if row["kind"] == "curve"]:
        note = f"One parameter is fixed and the others are drawn from the target. {meaning}"
        if len(ranges) > MANY:
            note += f" Of the {len(ranges)} parameters, these {SHOWN} go most with the return."
        image = plots.robustness_curves(curves, ranges, bound, labels, range_name)
        yield Section("Robustness", note, holds_table(assessment), image)
    if pairs := [row for row in rows if row["kind"] == "pair"]:
        note = f"The box is the {range_name}, and a cross is under the performance bound."
        yield Section("Pairs", note, image=plots.heat_maps(pairs, ranges, bound, labels))
