"""Turns the results of a gate or a failure search into the findings that a run keeps for its overview and report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rlcore.evaluation.reports.report import findings
from rlcore.runs.findings import SUBJECT, Finding, read_findings
from rlcore.runs.folder import RunFolder
from rlcore.runs.manifests import KINDS, read_manifest
from rlcore.support.page import Section


def keep_findings(folder: RunFolder, results: Mapping[str, Any], place: Path, sections: Sequence[Section]) -> None:
    """Keep in a run what the evaluation in `place` has just found. `sections` show its search, if it made one."""
    for finding in _findings(folder, results, place, time.time()):
        replace(finding, sections=[x.data() for x in sections if finding.kind == "search"]).keep_in(folder)


def keep_earlier_findings(folder: RunFolder) -> None:
    """Keep the gates and searches in a run's folder `evaluation` that it has no finding of, as in format 2."""
    kept = {finding.name for finding in read_findings(folder)}
    for file in sorted((folder.path / "evaluation").rglob(KINDS["evaluation"].manifest)):
        if "iterations" in (results := read_manifest(file.parent, "evaluation")):  # of the run's own policy
            for finding in _findings(folder, results, file.parent, file.stat().st_mtime):
                if finding.name not in kept:
                    finding.keep_in(folder)


def withdraw_passes(folder: RunFolder, places: Sequence[Path]) -> bool:
    """Withdraw the passes that a run has kept of gates in `places`, and return whether there were any."""
    names = {_named(folder, place) for place in places}
    passes = [
        x for x in read_findings(folder) if x.kind == "gate" and x.passed and not x.withdrawn and x.place in names
    ]
    for gate in passes:
        replace(gate, withdrawn="Another gate has begun since, and has given no result in its place.").keep_in(folder)
    return bool(passes)


def _named(folder: RunFolder, place: Path) -> str:
    place = place.resolve()
    return str(place.relative_to(folder.path) if place.is_relative_to(folder.path) else place)


def _findings(folder: RunFolder, results: Mapping[str, Any], place: Path, ended: float) -> Iterator[Finding]:
    """Yield the findings in `results`, which is the content of the evaluation.json in `place`."""
    if not (rate := results.get("failure_rate")):
        return
    shared: dict[str, Any] = {"subject": {key: results.get(key) for key in SUBJECT}, "time": ended}
    shared |= {"place": _named(folder, place), "changed_code": list(results.get("changed_code", ()))}
    if "passed" in results:
        question, withdrawn = f"{results['require_success']}: {rate['criterion']}", results.get("withdrawn")
        sentences = findings({key: x for key, x in results.items() if key != "worst_case"})
        yield Finding("gate", question, bool(results["passed"] or withdrawn), sentences, withdrawn=withdrawn, **shared)
    if worst := results.get("worst_case"):
        # A search that misses the failures does not disprove them, so it answers another question.
        is_clear = not worst["failures"] and not rate["failures"]
        sentences = findings({key: x for key, x in results.items() if key != "passed"})
        yield Finding("search", f"{is_clear}: {rate['criterion']}", is_clear, sentences, **shared)
