"""A run's report.html, made from its folder alone."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config import RunConfig
from rlcore.contexts.screening import MANY, SHOWN
from rlcore.errors import InputError
from rlcore.evaluation.assessment import read_assessment, tested_range
from rlcore.reports.page import Section, cell_text, write_page
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.runs.records import recorded_std
from rlcore.support.yaml_file import dump_yaml

MAX_ROWS = 200
MEASURES = {"mean": "mean return", "worst_decile": "worst tenth", "success_rate": "success rate"}


def write_report(folder: RunFolder) -> Path:
    from rlcore.reports.plots import training as plots

    config, history, summary = folder.read_config(), folder.journal.history(), folder.read_summary()
    if not history:
        raise InputError(f"{folder.path} has not finished an iteration yet. Train it with `rlcore resume`.")
    unfinished = f"This run is not finished: it has done {len(history)} iterations. {summary.get('error') or ''}"
    verdict = [summary.get("verdict", unfinished), *summary.get("diagnosis", ())]
    curriculum = folder.curriculum(config)
    facts = {
        "environment": config.env.id,
        "curriculum": config.curriculum.kind,
        "learner": config.learner.kind,
        "seed": str(config.seed),
        "iterations": len(history),
        "training steps": history[-1]["metrics"]["train_steps"],
        "policy of iteration": summary.get("policy_iteration", len(history) - 1),
    }
    sections = [
        Section("", table=[facts]),
        *_robustness(config, history, read_assessment(folder, len(history))),
        Section("Learning curve", image=plots.learning_curve(history, curriculum.return_bound())),
        Section(
            "Curriculum path",
            "Where training went. A Gaussian target is shaded to two deviations."
            + f" Of the parameters, these {SHOWN} strayed furthest from the target." * (len(config.parameters) > MANY),
            image=plots.curriculum_path(config, history),
        ),
        _reasons(history),
    ]
    if any("curriculum/performance" in record["metrics"] for record in history):
        note = "The curriculum moves only while it meets the performance bound, and only a small step at a time."
        sections.append(Section("Constraints", note, image=plots.constraints(history, curriculum)))
    sections += [*_attempts(history), Section("Config", text=dump_yaml(config.data()), folded=True)]
    return write_page(folder.path, config.name, verdict, summary.get("bound_reached"), sections)


def _value_text(assessment: Mapping[str, Any], name: str, value: float, digits: int = 6) -> str:
    labels = assessment.get("labels", {}).get(name)
    return labels[round(value)] if labels else f"{value:.{digits}g}"


def measures_table(assessment: Mapping[str, Any]) -> list[dict[str, Any]]:
    def with_interval(row: Mapping[str, Any], name: str) -> str:
        text = (lambda x: f"{x:.0%}") if name == "success_rate" else cell_text
        return f"{text(row[name])} ({text(row[f'{name}_low'])} to {text(row[f'{name}_high'])})" if name in row else "-"

    return [
        {
            "at": ", ".join(f"{name}={_value_text(assessment, name, value)}" for name, value in row["at"].items())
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
        tested = [_value_text(assessment, name, value, 3) for value in tested_range(assessment, name)]
        stretch = "nowhere"
        if held:
            low, high = (_value_text(assessment, name, value, 3) for value in held)
            stretch = f"{low} to {high}" if held[0] < held[1] else f"only at {low}"
        table.append(
            {
                "parameter": name,
                f"returns at least {assessment['bound']:.4g}": stretch,
                "tested": " to ".join(tested),
            }
        )
    return table


def _robustness(
    config: RunConfig, history: Sequence[Record], assessment: Mapping[str, Any] | None
) -> Iterator[Section]:
    from rlcore.reports.plots import robustness as plots

    if assessment is None:
        yield Section(
            "Robustness", "Not mapped yet: `rlcore evaluate` on this run's folder adds curves and heat maps here."
        )
        return
    space, last, rows = config.context_space(), history[-1]["optimizer"], assessment["rows"]
    curriculum = config.new_curriculum()
    ends = curriculum.band(np.array(last["mean"]), recorded_std(history[-1]))
    trained = dict(zip(space.names, zip(*ends, strict=True), strict=True))
    yield Section(
        "On the target",
        "On new episodes, with 95% intervals. The worst tenth is the mean return of the lowest 10% of them.",
        measures_table(assessment),
    )
    if curves := [row for row in rows if row["kind"] == "curve"]:
        note = (
            "One parameter is fixed and the others are drawn from the target. "
            f"The training range is that of the last iteration ({curriculum.band_meaning})."
        )
        if len(space.names) > MANY:
            note += f" Of the {len(space.names)} parameters, these {SHOWN} go most with the return."
        yield Section(
            "Robustness",
            note,
            holds_table(assessment),
            plots.robustness_curves(curves, trained, assessment["bound"], assessment.get("labels", {})),
        )
    if pairs := [row for row in rows if row["kind"] == "pair"]:
        yield Section(
            "Pairs",
            "The box is the training range, and a cross is under the performance bound.",
            image=plots.heat_maps(pairs, trained, assessment["bound"], assessment.get("labels", {})),
        )


def _reasons(history: Sequence[Record]) -> Section:
    from rlcore.reports.plots.training import episode_sources

    table = []
    for reason, group in itertools.groupby(history, lambda record: record["optimizer"]["reason"]):
        first, *_, last = [record["iteration"] for record in group] * 2
        table.append({"after iterations": f"{first} to {last}" if first < last else str(first), "why": reason})
    has_sources = any("curriculum/share/target" in record["metrics"] for record in history)
    image = episode_sources(history) if has_sources else b""
    return Section("Why it went there", table=table[-MAX_ROWS:], image=image)


def _attempts(history: Sequence[Record]) -> Iterator[Section]:
    retried = [record for record in history if any(attempt["fault"] for attempt in record["attempts"])]
    yield Section("Attempts", f"{len(retried)} of {len(history)} iterations had a poor attempt.")
    table = [
        {
            "iteration": record["iteration"],
            "attempt": number,
            "mean return": x["score"],
            "kept": x["kept"],
            "why it was poor": x["fault"],
        }
        for record in retried
        for number, x in enumerate(record["attempts"], 1)
    ]
    if table:
        yield Section("The attempts of those iterations", table=table[-MAX_ROWS:], folded=True)
