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
from rlcore.evaluation.episodes import comparable_bound
from rlcore.evaluation.reports.metrics import MOST_PLOTTED, estimate_in, estimate_text, metric_names
from rlcore.evaluation.reports.robustness import robustness_sections
from rlcore.runs.findings import Finding
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.runs.labels import Labels
from rlcore.runs.migrate.adoption import adopt
from rlcore.runs.overview import overview
from rlcore.runs.records import recorded_std
from rlcore.support.page import Section, write_page
from rlcore.support.secrets import masked
from rlcore.support.yaml_file import dump_yaml
from rlcore.training.reports.findings import keep_earlier_findings
from rlcore.training.reports.provenance import change_section, code_section

MAX_ROWS = 200
REWARD_TERM = "info/reward."


def write_report(folder: RunFolder) -> Path:
    """Write report.html into the run folder, and return its path.

    The run need not be finished, but `InputError` is raised if it has not completed an iteration.
    """
    from rlcore.training.reports import plots

    config, history, summary = folder.read_config(), folder.journal.history(), folder.read_summary()
    if not history:
        raise InputError(f"{folder.path} has not finished an iteration yet. Train it with `rlcore resume`.")
    adopt(folder.path)
    keep_earlier_findings(folder)
    outline, curriculum = overview(folder), folder.curriculum(config)
    final = summary if outline.target_return is not None else {}
    bound_name = "performance bound" if final.get("bound_reached") is not None else "curriculum's bound"
    edits = [version.iteration for version in folder.code.versions()[1:] if version.iteration <= len(history)]
    sections = [
        *(Section("", text) for text in Labels.read(folder.path).lines()),
        *_target_return(history, final),
        *change_section(final),
        *_search(outline.searches),
        *_robustness(folder, config, history, final),
        Section(
            "Learning curve",
            "Interim evaluations play few episodes, so they show the trend and are not the run's result. A band is the "
            "95% interval of the mean over that point's episodes, and says nothing of other seeds.",
            image=plots.learning_curve(history, final, comparable_bound(config, curriculum), bound_name, edits),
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
    title = folder.path.name if config.name in folder.path.name else f"{config.name}: {folder.path.name}"
    return write_page(folder.path, title, outline.lines(), outline.good, sections)


def _target_return(history: Sequence[Record], final: Mapping[str, Any]) -> Iterator[Section]:
    """Yield the section with the policy's figures in `final`, which is the run's summary or else empty."""
    if not final:
        return
    chosen = final.get("policy_iteration", len(history) - 1)
    row = {
        "mean return": estimate_text(estimate_in(final, "target_return")),
        "worst tenth": estimate_text(estimate_in(final, "target_worst_tenth")),
        **({"success rate": f"{final['target_success_rate']:.0%}"} if "target_success_rate" in final else {}),
        "episodes": int(final["target_episodes"]),
        "the policy": f"{'the last' if chosen == len(history) - 1 else f'of iteration {chosen}'}, "
        f"after {history[chosen]['metrics']['train_steps']:,} training steps",
    }
    note = f"On new episodes{', with 95% intervals' * ('target_return_low' in final)}. "
    note += "The worst tenth is the mean return of the lowest 10% of them."
    yield Section("Return on the target", note, [row])


def _search(searches: Sequence[Finding]) -> Iterator[Section]:
    """Yield the sections of the first of a run's `searches`, and a note on where its files are."""
    for search in searches[:1]:
        yield from map(Section.of, search.sections)
        yield Section("", f"The search's own report and files were written to `{search.place}`.")


def _own_metrics(history: Sequence[Record], edits: Sequence[int]) -> Iterator[Section]:
    from rlcore.training.reports.plots import metric_curves, reward_terms

    logged = (name.removeprefix("target/") for record in history for name in record["metrics"])
    names = metric_names(logged, ("/mean",))
    terms = {name: name[len(REWARD_TERM) : -len("/mean")] for name in names if name.startswith(REWARD_TERM)}
    if terms:
        note = "What each term adds to a step's reward in training, with its weight. Penalties lie below zero."
        yield Section("Reward terms", note, image=reward_terms(history, terms, edits))
    if names := [name for name in names if name not in terms]:
        note = "Each episode's mean, averaged over episodes. metrics.csv has all, with the maximum and the last value."
        yield Section("Your metrics in training", note, image=metric_curves(history, names[:MOST_PLOTTED], edits))


def _robustness(
    folder: RunFolder, config: RunConfig, history: Sequence[Record], final: Mapping[str, Any]
) -> list[Section]:
    """Return the sections of the run's full evaluation. Its return is left out if `final` has the run's own."""
    assessment = read_assessment(folder, len(history))
    if assessment is None and not config.parameters:
        return [Section("Robustness", "No parameter varies, so this run says nothing of other physics.")]
    if assessment is None:
        note = "Not mapped yet: `rlcore evaluate` on this run's folder adds curves and heat maps here."
        return [Section("Robustness", note)]
    curriculum, chosen = config.new_curriculum(), final.get("policy_iteration", len(history) - 1)
    mean, cov = curriculum.moments()
    std = np.sqrt(cov.diagonal())
    if chosen:  # an iteration trains on the distribution that the one before it left
        mean, std = np.array(history[chosen - 1]["optimizer"]["mean"]), recorded_std(history[chosen - 1])
    trained = dict(zip(config.parameters, zip(*curriculum.band(mean, std), strict=True), strict=True))
    meaning = f"The training range is that of the policy's last iteration ({curriculum.band_meaning})."
    if curriculum.return_bound() != assessment["bound"] == folder.curriculum(config).return_bound():
        meaning += " The curriculum chose the bound itself, so staying above it is no measure of success."
    measures, *maps = robustness_sections(assessment, trained, "training range", folder.path / "evaluation", meaning)
    return maps if final else [measures, *maps]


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
        note = (
            f"{len(retried)} of {len(history)} iterations had a poor attempt, whose return was too low or not finite."
        )
        yield Section("Attempts", note)
        yield Section("The attempts of those iterations", table=table[-MAX_ROWS:], folded=True)
