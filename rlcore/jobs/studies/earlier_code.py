"""Keeps a study from pooling runs that were trained with different versions of the user's code.

When the code changes, the study's runs are moved to `earlier-code/<fingerprint>/` and trained again. If the code is
changed back, they are moved back.
"""

import itertools
import logging
from collections.abc import Iterable
from pathlib import Path

from rlcore.errors import InputError
from rlcore.runs.code_snapshot import CodeSnapshot, listed
from rlcore.runs.folder import RunFolder
from rlcore.support.written import move_written
from rlcore.tracking.results import note_move

FOLDER = "earlier-code"
RESULTS = ("results.json", "results.csv", "report.html", "best.yaml", "trials.csv")
SUFFIX = " (earlier code)"

log = logging.getLogger("rlcore")


def runs_in(path: Path) -> list[RunFolder]:
    """Return the run at `path` or, if `path` is not a run folder, the runs directly inside it."""
    found = [path / "run.json"] if (path / "run.json").exists() else sorted(path.glob("*/run.json"))
    return [RunFolder(file.parent) for file in found]


def set_aside(out: Path, code: str, paths: Iterable[Path]) -> None:
    """Move `paths` and the result files of the study in `out` to `earlier-code/<code>/`.

    `code` is the fingerprint of the code that made them. Raises InputError if one of the runs is still training.
    """
    present = [path for path in paths if path.exists()]
    for run in (run for path in present for run in runs_in(path)):
        if run.is_busy():
            raise InputError(f"Another process is working on {run.path}, under earlier code. Wait for it or stop it.")
    shelf = out / FOLDER / code
    for name in RESULTS:
        move_written(out / name, shelf / name)
    for path in present:
        names = itertools.chain([path.name], (f"{path.name}-{number}" for number in itertools.count(2)))
        _move(path, next(shelf / name for name in names if not (shelf / name).exists()), is_aside=True)


def bring_back(out: Path, code: str, name: str) -> None:
    """Move `name` from `earlier-code/<code>/` back into the study's folder `out`, unless that place is taken."""
    if (kept := out / FOLDER / code / name).exists() and not (out / name).exists():
        _move(kept, out / name, is_aside=False)


def _move(path: Path, to: Path, is_aside: bool) -> None:
    move_written(path, to)
    for run in runs_in(to):
        note_move(run, SUFFIX, is_aside)


def keep_current(folder: RunFolder, now: CodeSnapshot, config_folder: str) -> list[str]:
    """Make sure that a trial's folder holds either a run of the code as it is `now`, or no run.

    A run that trained with other code is set aside, and one of this code that was set aside earlier is brought back.
    Returns the names of the changed files if a run was set aside, and otherwise an empty list.
    """
    out, changed = folder.path.parent, []
    if folder.exists:
        versions, iterations = folder.code.versions(), folder.journal.latest()[1].iterations
        changed = _changes(folder, now)
        if changed and iterations:
            set_aside(out, "-".join(version.fingerprint for version in versions[:3]), [folder.path])
        elif changed or (now.hashes and not versions):  # it has not trained, or has no record of its code
            with folder.writing():
                folder.code.record(now, config_folder, iterations)
            changed = []
    for shelf in sorted((out / FOLDER).glob("*")):
        if (kept := RunFolder(shelf / folder.path.name)).code.versions() and not _changes(kept, now):
            bring_back(out, shelf.name, folder.path.name)
    return changed


def _changes(folder: RunFolder, now: CodeSnapshot) -> list[str]:
    return sorted({name for version in folder.code.versions() for name in version.changes(now)})


def warn_of(changed: Iterable[str], out: Path) -> None:
    """Warn that the `changed` files, if there are any, made the study in `out` set its runs aside."""
    if files := sorted({*changed}):
        log.warning("%s changed. The earlier runs are now in %s, and do not count.", listed(files), out / FOLDER)


def has_unknown_code(folder: RunFolder) -> bool:
    """Return whether the run trained for some iterations before its code was first recorded."""
    versions = folder.code.versions()
    return bool(versions and versions[0].iteration and versions[0].files)
