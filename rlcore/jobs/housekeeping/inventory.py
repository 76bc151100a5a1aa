"""Finds the runs, studies, fits and evaluations under a folder, for `rlcore runs` to list."""

import logging
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcore.errors import InputError
from rlcore.runs.labels import Labels
from rlcore.runs.manifests import KINDS, evaluation_parts, read_manifest, run_around
from rlcore.runs.migrate.folders import belongs_to_a_study
from rlcore.support.files import read_object
from rlcore.support.folder_lock import is_locked

DEPTH = 3
NOT_STUDIES = ("run", "fit", "evaluation", "diagnosis")


@dataclass(frozen=True)
class Entry:
    """One output folder as `rlcore runs` lists it."""

    path: Path
    kind: str
    """One of `run`, `fit`, `evaluation`, `diagnosis`, `compare`, `sweep` and `tune`."""
    name: str
    began: float
    """The time at which the work began, in seconds since 1970."""
    status: str
    """One of `running`, `finished`, `failed` and `interrupted`."""
    result: str
    """A few words on the outcome, such as `returns -151.2`."""
    labels: Labels

    def runs(self) -> list[Path]:
        """Return the folders of the training runs that this entry consists of. A fit or an evaluation has none."""
        return [self.path] if self.kind == "run" else [] if self.kind in NOT_STUDIES else study_runs(self.path)

    def matches(self, status: str | None, tags: Sequence[str], name: str | None, days: float | None) -> bool:
        """Return whether this entry passes all the filters of `rlcore runs`. A filter that is None passes everything.

        A tag without a value matches any value. `name` is searched for in the folder's name, the config's name and the
        note. `days` is the least age.
        """
        wanted, own = Labels.typed(None, tags).tags, self.labels.tags
        return (
            status in (None, self.status)
            and all(key in own and value in ("", own[key]) for key, value in wanted.items())
            and any(
                (name or "").casefold() in x.casefold() for x in (self.path.name, self.name, self.labels.note or "")
            )
            and (days is None or time.time() - self.began > days * 86400)
        )


def find_entries(root: Path) -> list[Entry]:
    """Return the output folders at `root` and up to `DEPTH` levels below it, oldest first.

    A study is one entry, which includes its runs. Symbolic links and hidden folders are skipped.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    return sorted(_search(root, DEPTH), key=lambda entry: entry.began)


def _search(folder: Path, depth: int) -> Iterator[Entry]:
    # MLflow's models and artifacts hold parts of runs.
    if not os.access(folder, os.R_OK | os.X_OK) or (folder / "MLmodel").exists() or _is_artifact_store(folder):
        return
    if entry := _read(folder) or _read_evaluation(folder):
        yield entry
    members = set(study_runs(folder)) if entry and entry.kind not in NOT_STUDIES else set()
    for child in sorted(folder.iterdir()) if depth else ():
        if child.is_dir() and not (child.is_symlink() or child.name.startswith(".") or child in members):
            yield from (found for found in _search(child, depth - 1) if found.path not in members)


def _is_artifact_store(folder: Path) -> bool:
    return folder.name == "artifacts" and re.fullmatch("[0-9a-f]{32}", folder.resolve().parent.name) is not None


def study_runs(study: Path) -> list[Path]:
    """Return the run folders that a study made, including those set aside for earlier code."""
    places = "*", "trials/*", "earlier-code/*/*", "earlier-code/*/trials*/*"
    found = [file.parent for place in places for file in sorted(study.glob(f"{place}/run.json"))]
    return [x for x in found if x.resolve() == study.resolve() / x.relative_to(study) and belongs_to_a_study(x)]


def _read(folder: Path) -> Entry | None:
    for key, describe in {"run": _run, "study": _study, "fit": _fit, "diagnosis": _diagnosis}.items():
        if manifest := read_manifest(folder, key):
            began = manifest.get("created") or (folder / KINDS[key].manifest).stat().st_mtime
            kind, name, status, result = describe(folder, manifest)
            try:
                labels = Labels.read(folder)
            except InputError as error:
                logging.getLogger("rlcore").warning("%s", error)
                labels = Labels()
            return Entry(folder, kind, name, began, "running" if is_locked(folder) else status, result, labels)
    return None


def _read_evaluation(folder: Path) -> Entry | None:
    """Return the entry for an evaluation's folder, or None if it is none or is part of a run or a larger evaluation."""
    results, place = read_manifest(folder, "evaluation"), folder.resolve()
    if not results or run_around(place) or place in evaluation_parts(place.parent):
        return None
    parts, each = evaluation_parts(folder), results.get("policies", [results])
    result = f"{len(parts)} policies" if parts else f"returns {results['rows'][0].get('mean', math.nan):.4g}"
    name = ", ".join(str(x.get("policy", "")) for x in each)
    began = (folder / "evaluation.json").stat().st_mtime
    return Entry(
        folder, "evaluation", name, began, "finished" if results.get("passed", True) else "failed", result, Labels()
    )


def _diagnosis(folder: Path, manifest: dict[str, Any]) -> tuple[str, str, str, str]:
    kinds = dict.fromkeys(str(fault.get("kind")) for fault in manifest["faults"])
    return "diagnosis", str(manifest["log"]), "finished", ", ".join(kinds) or "no fault"


def _run(folder: Path, manifest: dict[str, Any]) -> tuple[str, str, str, str]:
    summary = read_object(folder / "summary.json")
    status = summary["status"] if summary.get("status") in ("finished", "failed") else "interrupted"
    achieved = summary.get("target_return")
    result = f"{summary.get('progress', 0):.0%} done" if achieved is None else f"returns {achieved:.4g}"
    return "run", str(manifest["config"].get("name", "")), status, result


def _study(folder: Path, manifest: dict[str, Any]) -> tuple[str, str, str, str]:
    runs, results = study_runs(folder), read_object(folder / "results.json")
    status = "failed" if any("error" in run for run in results.get("runs", ())) else "finished"
    status = "running" if any(map(is_locked, runs)) else status if results else "interrupted"
    name = read_object(runs[0] / "run.json").get("config", {}).get("name", "") if runs else ""
    leader = "".join(f", best {entry['variant']}" for entry in results.get("ranking", ())[:1])
    return str(manifest["kind"]), str(name), status, f"{len(runs)} runs{leader}"


def _fit(folder: Path, manifest: dict[str, Any]) -> tuple[str, str, str, str]:
    return "fit", "", "finished", f"{len(manifest.get('parameters', ()))} parameters"
