"""A run folder on another machine: which files go there, which code runs on them, and which files come back."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

from rlcore.errors import InputError
from rlcore.runs.folder import RunFolder, saved_code_in_use
from rlcore.runs.hand_over import code_of
from rlcore.runs.hashes import file_hash
from rlcore.runs.trust import trust
from rlcore.support.parcels import Parcel, pack, unpack
from rlcore.support.written import RECORD

_ORDER = ("inputs", "replay", "best", "history.jsonl", "checkpoints")
"""The order in which training itself writes, so that a crash while a parcel is unpacked loses no more than it would."""


def travelling_files(folder: RunFolder) -> list[Path]:
    """Return the run's files in the order in which to write them. The summary is last, as it may say `finished`."""

    def turn(path: Path) -> tuple[int, Path]:
        top = path.relative_to(folder.path).parts[0]
        return _ORDER.index(top) if top in _ORDER else len(_ORDER) + (top == "summary.json"), path

    scratch = {RECORD, ".lock", "__pycache__"}
    files = (x for x in folder.path.rglob("*") if x.is_file() and scratch.isdisjoint(x.relative_to(folder.path).parts))
    return sorted(
        (x for x in files if x.parent != folder.journal.attempts and ".rlcore-partial" not in x.name), key=turn
    )


@contextmanager
def visiting(parcel: Parcel) -> Iterator[RunFolder]:
    """Unpack a run that this user's own command has sent into a temporary folder, and yield it with its code in force.

    That is the original code if this machine sees it unchanged, as on a shared disk, and otherwise the run's copy.
    """
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        unpack(parcel, (folder := RunFolder(Path(scratch, "run"))).path)
        trust(folder.path, folder.manifest)
        if (code := folder.code.newest()) and not _sees_originals(folder):
            folder.code.root(code).mkdir(parents=True, exist_ok=True)
            stack.enter_context(chdir(folder.code.root(code)))  # where the code finds what it opens by a relative path
            try:
                stack.enter_context(code_of(folder, saved=True))
            except InputError as error:
                raise InputError(f"--dask: a worker lacks a file, since {str(error).partition(': ')[2]}") from error
        yield folder


def _sees_originals(folder: RunFolder) -> bool:
    code = folder.code.newest()
    assert code
    places = {name: Path(place) for name, place in code.places.items() if place not in code.outputs}
    is_same = all(path.is_file() and file_hash(path) == code.files.get(name) for name, path in places.items())
    return is_same and Path(folder.manifest["config_folder"]).is_dir()


class Changes:
    """Tells what has changed in a visiting run's folder, so that the folder at home can follow it."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._sent = self._versions()

    def take(self) -> Parcel:
        """Return the files that were written or removed since the last call."""
        before, self._sent = self._sent, self._versions()
        written = pack(self._folder.path, (path for path, version in self._sent.items() if before.get(path) != version))
        return written | {path.relative_to(self._folder.path).as_posix(): None for path in before.keys() - self._sent}

    def _versions(self) -> dict[Path, tuple[int, ...]]:
        # These would record this machine's paths.
        own = [self._folder.path / "run.json", *[self._folder.code.path] * (self._folder.path in saved_code_in_use)]
        states = {x: x.stat() for x in travelling_files(self._folder) if not any(map(x.is_relative_to, own))}
        return {path: (status.st_ino, status.st_size, status.st_mtime_ns) for path, status in states.items()}
