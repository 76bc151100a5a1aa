"""A run's report.html, made from its folder alone."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config import RunConfig
from rlcore.contexts.screening import MANY, SHOWN
from rlcore.errors import InputError
from rlcore.evaluation.assessment import read_assessment
from rlcore.reports.page import Section, write_page
from rlcore.reports.robustness import robustness_sections
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.runs.records import recorded_std
from rlcore.support.yaml_file import dump_yaml

MAX_ROWS = 200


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


def _robustness(config: RunConfig, history: Sequence[Record], assessment: Mapping[str, Any] | None) -> list[Section]:
    if assessment is None:
        note = "Not mapped yet: `rlcore evaluate` on this run's folder adds curves and heat maps here."
        return [Section("Robustness", note)]
    curriculum = config.new_curriculum()
    ends = curriculum.band(np.array(history[-1]["optimizer"]["mean"]), recorded_std(history[-1]))
    trained = dict(zip(config.parameters, zip(*ends, strict=True), strict=True))
    meaning = f"The training range is that of the last iteration ({curriculum.band_meaning})."
    return list(robustness_sections(assessment, trained, "training range", meaning))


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
