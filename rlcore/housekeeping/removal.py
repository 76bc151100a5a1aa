"""Removing a run, a study, a fit or an evaluation: first from MLflow, and then the files that rlcore wrote."""

from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from rlcore.housekeeping.inventory import NOT_STUDIES, Entry, read_object, study_runs
from rlcore.housekeeping.written import own_folders, written_files
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_unclaimed_copy
from rlcore.studies.plan import is_copied_study
from rlcore.support.folder_lock import locked
from rlcore.tracking.removal import delete_runs
from rlcore.tracking.results import folder_key


class Removal(NamedTuple):
    left: list[str]
    """The user's own files, for which the folder stays."""
    kept: list[str]
    """Why MLflow runs stay."""


def remove(entry: Entry) -> Removal:
    folder = entry.path
    runs = [folder] if entry.kind == "run" else [] if entry.kind in NOT_STUDIES else study_runs(folder)
    kinds = dict.fromkeys(runs, "run") | {folder: entry.kind}
    with ExitStack() as stack:
        for path in kinds:
            stack.enter_context(locked(path))
        kept = delete_runs(_tracked_keys(entry, [*map(RunFolder, runs)]))
        for path, kind in kinds.items():
            for file in written_files(path, kind):
                file.unlink(missing_ok=True)
    for path, _ in reversed([*own_folders(folder)]):
        with suppress(OSError):  # only an empty folder goes
            path.rmdir()
    return Removal(sorted(path.name for path in folder.glob("*")), kept)


def _tracked_keys(entry: Entry, runs: list[RunFolder]) -> dict[str, RunFolder | None]:
    """A copy that has not trained still has the id of its original, whose MLflow run must stay."""
    if entry.kind in ("fit", "evaluation"):
        return {folder_key(entry.path): None}
    own = [run for run in runs if not is_unclaimed_copy(run)]
    keys: dict[str, RunFolder | None] = {x.manifest["id"]: x for x in own if x.read_summary().get("mlflow_run_id")}
    if entry.kind != "run" and len(own) == len(runs) and not is_copied_study(entry.path):
        keys[read_object(Path(entry.path, "study.json"))["id"]] = None
    return keys
