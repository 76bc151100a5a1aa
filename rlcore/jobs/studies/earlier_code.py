"""A study never pools runs of different code. Those of other code lie aside, and come back if that code does."""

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
    """The run that `path` is, or those just below it."""
    found = [path / "run.json"] if (path / "run.json").exists() else sorted(path.glob("*/run.json"))
    return [RunFolder(file.parent) for file in found]


def set_aside(out: Path, code: str, paths: Iterable[Path]) -> None:
    """With the study's results, which are of that code too."""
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
    if (kept := out / FOLDER / code / name).exists() and not (out / name).exists():
        _move(kept, out / name, is_aside=False)


def _move(path: Path, to: Path, is_aside: bool) -> None:
    move_written(path, to)
    for run in runs_in(to):
        note_move(run, SUFFIX, is_aside)


def keep_current(folder: RunFolder, now: CodeSnapshot, config_folder: str) -> list[str]:
    """Leave in the folder's place a run of this code, or none. Gives the files that differ, if one had to go."""
    out, changed = folder.path.parent, []
    if folder.exists:
        versions, iterations = folder.code.versions(), folder.journal.latest()[1].iterations
        changed = _changes(folder, now)
        if changed and iterations:
            set_aside(out, "-".join(version.fingerprint for version in versions[:3]), [folder.path])
        elif changed or (now.hashes and not versions):  # it has not trained, or is from before runs kept their code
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
    if files := sorted({*changed}):
        log.warning("%s changed. The earlier runs are now in %s, and do not count.", listed(files), out / FOLDER)


def has_unknown_code(folder: RunFolder) -> bool:
    """Whether it had trained before its code was first recorded."""
    versions = folder.code.versions()
    return bool(versions and versions[0].iteration and versions[0].files)
