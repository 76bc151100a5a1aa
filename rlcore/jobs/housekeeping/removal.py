"""Removes a run, a study, a fit or an evaluation from MLflow and from the disk."""

from contextlib import ExitStack
from typing import NamedTuple

from rlcore.jobs.housekeeping.inventory import Entry
from rlcore.jobs.studies.plan import is_copied_study
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import is_unclaimed_copy
from rlcore.runs.manifests import KINDS, read_manifest
from rlcore.runs.migrate.adoption import adopt
from rlcore.support.folder_lock import locked
from rlcore.support.written import RECORD, remove_written, written_files
from rlcore.tracking.removal import delete_runs
from rlcore.tracking.results import folder_key

MANIFESTS = {kind.manifest for kind in KINDS.values()}


class Removal(NamedTuple):
    """What a removal left in place."""

    left: list[str]
    """The names of what remains in the folder because the user made or edited it."""
    kept: list[str]
    """A description of what stays in MLflow, such as the run behind a registered model."""


def remove(entry: Entry) -> Removal:
    """Delete an entry's MLflow runs and then the files that rlcore wrote for it, and return what was left.

    Raises InputError if another process is working in the folder. A removal that is interrupted can be repeated.
    """
    folder, runs = entry.path, entry.runs()
    with ExitStack() as stack:
        for path in dict.fromkeys([*runs, folder]):
            adopt(path)
            stack.enter_context(locked(path))
        kept = delete_runs(_tracked_keys(entry, [*map(RunFolder, runs)]))
        for path in dict.fromkeys([*runs, folder]):
            # The manifest goes last, so that a removal that is cut short can be repeated.
            for file in sorted(written_files(path), key=lambda file: (file.parent == path, file.name in MANIFESTS)):
                remove_written(file)
            remove_written(path)
    return Removal(sorted(path.name for path in folder.glob("*") if path.name != RECORD), kept)


def _tracked_keys(entry: Entry, runs: list[RunFolder]) -> dict[str, RunFolder | None]:
    """Return the ids of the entry's MLflow runs, each with its run folder if it is a training run.

    A copy that has not trained still has its original's id, and is left out so that the original's MLflow run stays.
    """
    if entry.kind in ("fit", "evaluation"):
        return {folder_key(entry.path): None}
    own = [run for run in runs if not is_unclaimed_copy(run)]
    keys: dict[str, RunFolder | None] = {x.manifest["id"]: x for x in own if x.read_summary().get("mlflow_run_id")}
    if entry.kind != "run" and len(own) == len(runs) and not is_copied_study(entry.path):
        keys[read_manifest(entry.path, "study")["id"]] = None
    return keys
