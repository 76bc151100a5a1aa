"""A run's report.html, made from its folder alone."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config import RunConfig
from rlcore.errors import InputError
from rlcore.evaluation.assessment import read_assessment, tested_range
from rlcore.reports.page import Section, cell_text, write_page
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.support.yaml_file import dump_yaml

MAX_LISTED_ATTEMPTS = 200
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
    }
    sections = [
        Section("", table=[facts]),
        *_robustness(config, history, read_assessment(folder, len(history))),
        Section("Learning curve", image=plots.learning_curve(history, curriculum.return_bound())),
        Section("Curriculum path", image=plots.curriculum_path(config, history)),
    ]
    if any("curriculum/performance" in record["metrics"] for record in history):
        note = "The curriculum moves only while it meets the performance bound, and only a small step at a time."
        sections.append(Section("Constraints", note, image=plots.constraints(history, curriculum)))
    sections += [*_attempts(history), Section("Config", text=dump_yaml(config.data()), folded=True)]
    return write_page(folder.path, config.name, verdict, summary.get("bound_reached"), sections)


def measures_table(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    def with_interval(row: Mapping[str, Any], name: str) -> str:
        text = (lambda x: f"{x:.0%}") if name == "success_rate" else cell_text
        return f"{text(row[name])} ({text(row[f'{name}_low'])} to {text(row[f'{name}_high'])})" if name in row else "-"

    return [
        {
            "at": ", ".join(f"{name}={value:g}" for name, value in row["at"].items()) or "the target",
            "episodes": row["episodes"],
        }
        | {label: with_interval(row, name) for name, label in MEASURES.items()}
        for row in rows
        if row["kind"] in ("target", "at")
    ]


def holds_table(assessment: Mapping[str, Any]) -> list[dict[str, str]]:
    table = []
    for name, held in assessment["holds"].items():
        tested = tested_range(assessment, name)
        stretch = "nowhere"
        if held:
            stretch = f"{held[0]:.3g} to {held[1]:.3g}" if held[0] < held[1] else f"only at {held[0]:.3g}"
        table.append(
            {
                "parameter": name,
                f"returns at least {assessment['bound']:.4g}": stretch,
                "tested": f"{tested[0]:.3g} to {tested[-1]:.3g}",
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
    ends = curriculum.band(np.array(last["mean"]), np.sqrt(np.diag(last["cov"])))
    trained = dict(zip(space.names, zip(*ends, strict=True), strict=True))
    yield Section(
        "On the target",
        "On new episodes, with 95% intervals. The worst tenth is the mean return of the lowest 10% of them.",
        measures_table(rows),
    )
    if curves := [row for row in rows if row["kind"] == "curve"]:
        note = (
            "One parameter is fixed and the others are drawn from the target. "
            f"The training range is that of the last iteration ({curriculum.band_meaning})."
        )
        yield Section(
            "Robustness", note, holds_table(assessment), plots.robustness_curves(curves, trained, assessment["bound"])
        )
    if pairs := [row for row in rows if row["kind"] == "pair"]:
        yield Section(
            "Pairs",
            "The box is the training range, and a cross is under the performance bound.",
            image=plots.heat_maps(pairs, trained, assessment["bound"]),
        )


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
        yield Section("The attempts of those iterations", table=table[-MAX_LISTED_ATTEMPTS:], folded=True)
