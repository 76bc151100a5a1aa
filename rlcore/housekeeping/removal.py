"""Removing a run, a study or a fit: first from MLflow, and then the files that rlcore wrote."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from rlcore.fitting.fit import checksum
from rlcore.housekeeping.inventory import Entry, read_object, study_runs
from rlcore.jobs.fits import fit_key
from rlcore.runs.folder import OWN_NAMES, RunFolder
from rlcore.runs.identity import is_unclaimed_copy
from rlcore.studies.earlier_code import FOLDER, RESULTS
from rlcore.studies.pruning import JOURNAL
from rlcore.support.folder_lock import locked
from rlcore.tracking.removal import delete_runs

_OF_A_RUN = (
    *(name for name in OWN_NAMES if name != "run.json"),
    *(f"inputs/{name}" for name in ("code", "reward-net", "target.csv", "failures.csv", "warm-start.safetensors")),
    *("held-out.json", "policy.onnx", "c/policy.c", "c/policy.h", "labels.json", ".lock"),
    "run.json",  # last, so that a removal that is cut short can be repeated
)
_OF_A_STUDY = (*RESULTS, JOURNAL, f".{JOURNAL}.lock", "plots", "labels.json", ".lock")


class Removal(NamedTuple):
    left: list[str]
    """The user's own files, for which the folder stays."""
    registered: int
    """MLflow runs that stay, since a registered model came from them."""


def remove(entry: Entry) -> Removal:
    folder = entry.path
    runs = [folder] if entry.kind == "run" else [] if entry.kind == "fit" else study_runs(folder)
    with ExitStack() as stack:
        for path in dict.fromkeys([folder, *runs]):
            stack.enter_context(locked(path))
        registered = delete_runs(_tracked_keys(entry, [*map(RunFolder, runs)]))
        for run in runs:
            _delete(run, _OF_A_RUN)
        if entry.kind == "fit":
            written = read_object(folder / "fit.json")["written"]
            unedited = [x.name for x in folder.iterdir() if x.name in written and checksum(x) == written[x.name]]
            _delete(folder, [*unedited, "report.html", "plots", ".lock", "fit.json"])
        elif entry.kind != "run":
            for shelf in folder.glob(f"{FOLDER}/*"):
                _delete(shelf, _OF_A_STUDY)
            _delete(folder, [*_OF_A_STUDY, "study.json"])
    for path in [*sorted(folder.rglob("*"), reverse=True), folder]:
        with suppress(OSError):  # only an empty folder goes
            path.rmdir()
    return Removal(sorted(path.name for path in folder.glob("*")), registered)


def _tracked_keys(entry: Entry, runs: list[RunFolder]) -> list[str]:
    """A copy that has not trained still has the id of its original, whose MLflow run must stay."""
    if entry.kind == "fit":
        return [fit_key(entry.path)]
    own = [run for run in runs if not is_unclaimed_copy(run)]
    keys = [run.manifest["id"] for run in own if run.read_summary().get("mlflow_run_id")]
    is_original_study = entry.kind != "run" and len(own) == len(runs)
    return [*keys, read_object(entry.path / "study.json")["id"]] if is_original_study else keys


def _delete(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif path.parent.is_dir():
            path.unlink(missing_ok=True)
