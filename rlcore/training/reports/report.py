"""Writes a training run's report.html, using only the files in its run folder."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.screening import MANY, SHOWN
from rlcore.errors import InputError
from rlcore.evaluation.assessment import read_assessment
from rlcore.evaluation.reports.metrics import MOST_PLOTTED, Estimate, estimate_in, estimate_text, metric_names
from rlcore.evaluation.reports.robustness import robustness_sections
from rlcore.evaluation.statistics import half_width
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.runs.labels import Labels
from rlcore.runs.migrate.adoption import adopt
from rlcore.runs.records import recorded_std
from rlcore.support.page import Section, write_page
from rlcore.support.secrets import masked
from rlcore.support.yaml_file import dump_yaml
from rlcore.training.reports.provenance import change_section, code_section

MAX_ROWS = 200


def write_report(folder: RunFolder) -> Path:
    """Write report.html into the run folder, and return its path.

    The run need not be finished, but `InputError` is raised if it has not completed an iteration.
    """
    from rlcore.training.reports import plots

    config, history, summary = folder.read_config(), folder.journal.history(), folder.read_summary()
    if not history:
        raise InputError(f"{folder.path} has not finished an iteration yet. Train it with `rlcore resume`.")
    adopt(folder.path)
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
    labels, assessment = Labels.read(folder.path), read_assessment(folder, len(history))
    facts |= {"tags": ", ".join(labels.tag_texts())} if labels.tags else {}
    edits = [version.iteration for version in folder.code.versions()[1:] if version.iteration <= len(history)]
    sections = [
        Section("", labels.note or "", [facts]),
        *change_section(summary),
        _target_returns(history, summary, assessment),
        *_robustness(config, history, assessment, folder.path / "evaluation"),
        Section(
            "Learning curve",
            "The band is the 95% interval of the mean over that point's episodes. It says nothing of other seeds.",
            image=plots.learning_curve(history, curriculum.return_bound(), edits),
        ),
        *_own_metrics(history, edits),
    ]
    if config.parameters:
        note = "Where training went. A Gaussian target is shaded to two deviations."
        note += f" Of the parameters, these {SHOWN} strayed furthest from the target." * (len(config.parameters) > MANY)
        sections += [Section("Curriculum path", note, image=plots.curriculum_path(config, history)), _reasons(history)]
    if any("curriculum/performance" in record["metrics"] for record in history):
        note = "The curriculum moves only while it meets the performance bound, and only a small step at a time."
        sections.append(Section("Constraints", note, image=plots.constraints(history, curriculum)))
    sections += [
        *_attempts(history),
        *code_section(folder),
        Section("Config", text=dump_yaml(masked(config.data())), folded=True),
    ]
    return write_page(folder.path, config.name, verdict, summary.get("bound_reached"), sections)


def _target_returns(
    history: Sequence[Record], summary: Mapping[str, Any], assessment: Mapping[str, Any] | None
) -> Section:
    def row(title: str, policy: int, count: float, mean: Estimate) -> dict[str, Any]:
        return {
            "figure": title,
            "policy of iteration": policy,
            "episodes": int(count),
            "mean return": estimate_text(mean),
        }

    def measured(title: str, policy: int, metrics: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        mean, deviation, count = (metrics.get(prefix + x) or 0.0 for x in ("return", "return_std", "episodes"))
        half = float(half_width(deviation, count))
        return row(title, policy, count, {"value": mean, "low": mean - half, "high": mean + half})

    table, chosen = [], summary.get("policy_iteration", len(history) - 1)
    if summary.get("target_return") is not None:
        table.append(measured("Final evaluation: the verdict, and the one to quote", chosen, summary, "target_"))
    if assessment and (first := assessment["rows"][0])["kind"] == "target":
        table.append(row("Robustness evaluation, below", chosen, first["episodes"], estimate_in(first, "mean")))
    if last := next((record for record in reversed(history) if "target/return" in record["metrics"]), None):
        table.append(measured("Last point of the learning curve", last["iteration"], last["metrics"], "target/"))
    return Section(
        "Return on the target", "Each figure is of other episodes, so they differ. With 95% intervals.", table
    )


def _own_metrics(history: Sequence[Record], edits: Sequence[int]) -> Iterator[Section]:
    from rlcore.training.reports.plots import metric_curves

    logged = (name.removeprefix("target/") for record in history for name in record["metrics"])
    if names := metric_names(logged, ("/mean",)):
        note = "Each episode's mean, averaged over episodes. metrics.csv has all, with the maximum and the last value."
        yield Section("Your metrics in training", note, image=metric_curves(history, names[:MOST_PLOTTED], edits))


def _robustness(
    config: RunConfig, history: Sequence[Record], assessment: Mapping[str, Any] | None, place: Path
) -> list[Section]:
    if assessment is None and not config.parameters:
        return [Section("Robustness", "No parameter varies, so this run says nothing of other physics.")]
    if assessment is None:
        note = "Not mapped yet: `rlcore evaluate` on this run's folder adds curves and heat maps here."
        return [Section("Robustness", note)]
    curriculum = config.new_curriculum()
    ends = curriculum.band(np.array(history[-1]["optimizer"]["mean"]), recorded_std(history[-1]))
    trained = dict(zip(config.parameters, zip(*ends, strict=True), strict=True))
    meaning = f"The training range is that of the last iteration ({curriculum.band_meaning})."
    return list(robustness_sections(assessment, trained, "training range", place, meaning))


def _reasons(history: Sequence[Record]) -> Section:
    from rlcore.training.reports.plots import episode_sources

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
