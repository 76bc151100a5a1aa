"""Summarises the metrics that the user's environment reports in `info` over the seeds of a study.

The metrics are compared between the study's variants, and with the runs from before the last change of code.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcore.config.run_config import flatten_keys
from rlcore.errors import InputError
from rlcore.evaluation.reports.metrics import difference_rows, difference_sentence, estimate_text, metric_names
from rlcore.evaluation.statistics import estimate, unpaired_difference
from rlcore.jobs.studies.earlier_code import FOLDER, has_unknown_code
from rlcore.jobs.studies.plan import Study, Trial
from rlcore.runs.code_snapshot import listed
from rlcore.runs.folder import RunFolder
from rlcore.runs.hashes import changed_files
from rlcore.support.page import Section

MOST_VARIANTS, MOST_SENTENCES = 12, 3

Results = Sequence[Mapping[str, Any]]
"""The held-out results of one variant, with one mapping for each seed."""


class Findings(NamedTuple):
    """What one analysis adds to a study: sentences for the verdict, report sections, and entries for results.json."""

    verdict: list[str]
    sections: list[Section]
    facts: dict[str, Any]


def _column(results: Results, name: str) -> np.ndarray:
    return np.array([result[name] for result in results if result.get(name) is not None])


def _differences(ours: Results, theirs: Results) -> dict[str, dict[str, float]]:
    columns = {name: (_column(ours, name), _column(theirs, name)) for name in metric_names(k for x in ours for k in x)}
    return {name: unpaired_difference(*pair) for name, pair in columns.items() if all(map(len, pair))}


def between_variants(study: Study, results: Mapping[str, Results]) -> Findings:
    """Return each variant's mean of the user's metrics, and the differences between variants, with 95% intervals.

    In a sweep, each variant is compared with the first. In a comparison or tuning, the first is compared with each
    other one.
    """
    if not (names := metric_names(key for each in results.values() for result in each for key in result)):
        return Findings([], [], {})
    means = {variant: {name: estimate(_column(each, name)) for name in names} for variant, each in results.items()}
    first, *others = results
    pairs = [(other, first) if study.kind == "sweep" else (first, other) for other in others[: MOST_VARIANTS - 1]]
    gaps = [{"variant": a, "minus": b, "differences": _differences(results[a], results[b])} for a, b in pairs]
    table = [{"metric": name} | {x: estimate_text(means[x][name]) for x in [*means][:MOST_VARIANTS]} for name in names]
    sections = [Section("Your metrics", "On the held-out episodes: the mean over seeds, with its 95% interval.", table)]
    verdict, rows = [], []
    for (variant, minus), gap in zip(pairs, gaps, strict=True):
        differences: Any = gap["differences"]
        verdict += difference_sentence(f"With {variant} against {minus}", differences)
        rows += difference_rows(differences, variant=variant, minus=minus)
    if rows:
        sections.append(Section("Differences in your metrics", "With Welch's 95% intervals over seeds.", rows))
    return Findings(verdict[:MOST_SENTENCES], sections, {"metrics": means, "metric_differences": gaps})


def against_earlier_code(study: Study, trials: Sequence[Trial], results: Mapping[str, Results]) -> Findings:
    """Return how each variant's metrics differ from those of the runs that were last set aside for a change of code."""
    verdict = []
    if unknown := sum(has_unknown_code(RunFolder(trial.folder)) for trial in trials):
        verdict.append(f"{unknown} runs are from before runs recorded their code. They count as if it has not changed.")
    shelves = [path for path in study.out.glob(f"{FOLDER}/*") if any(path.glob("*/run.json"))]
    if not shelves:
        return Findings(verdict, [], {})
    shelf = max(shelves, key=lambda path: path.stat().st_mtime)
    earlier: dict[str, list[dict[str, Any]]] = {}
    changed: set[str] = set()
    for trial, files, result in _counterparts(shelf, trials):
        earlier.setdefault(trial.variant, []).extend(result)
        changed.update(files)
    place = f"{FOLDER}/{shelf.name}"
    what = listed(sorted(changed) or ["The code"])
    verdict.append(f"{what} changed. The runs from before do not count, and are kept in {place}.")
    gaps = {variant: _differences(results[variant], then) for variant, then in earlier.items() if variant in results}
    said = [x for variant, gap in gaps.items() for x in difference_sentence(f"With {variant} since that change", gap)]
    rows = [row for variant, gap in gaps.items() for row in difference_rows(gap, variant=variant)]
    note = (
        f"These runs minus those in {place}, each tested under its own code, with Welch's 95% intervals over seeds. "
        "Returns are left out, since the reward may be what changed."
    )
    facts = {"earlier_code": {"folder": place, "changed": sorted(changed), "differences": gaps}}
    return Findings(
        verdict + said[:MOST_SENTENCES], [Section("Since the code changed", note, rows)] * bool(rows), facts
    )


def _counterparts(shelf: Path, trials: Sequence[Trial]) -> Iterator[tuple[Trial, list[str], list[dict[str, Any]]]]:
    """Yield each trial that has a run with the same settings in `shelf`, the files that differ, and that run's result.

    The result is a list of one item, or an empty list if the earlier run was never tested.
    """
    for trial in trials:
        with suppress(InputError, OSError, ValueError):
            old = RunFolder(shelf / trial.folder.name)
            if flatten_keys(old.first_config.data()) == flatten_keys(trial.config):
                files = [name for version in old.code.versions() for name in changed_files(version.files, trial.code)]
                tested = old.path / "held-out.json"
                yield trial, files, [json.loads(tested.read_bytes())] if tested.exists() else []
