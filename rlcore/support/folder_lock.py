"""A lock that lets one process at a time write to an output folder.

The operating system releases the lock when its process dies, and a forked child does not inherit it.
"""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from rlcore.errors import InputError
from rlcore.support.written import note_lock

PATIENCE_SECONDS = 0.5  # `is_locked` may hold the lock for an instant


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock inside the `with` block, or raise InputError if another writer has it."""
    note_lock(folder / ".lock")
    try:
        # filelock's fallback for file systems without `flock` is a marker that `is_locked` would not see.
        held = FileLock(folder / ".lock", fallback_to_soft=False).acquire(PATIENCE_SECONDS)
    except Timeout:
        raise InputError(f"Another process is working on {folder}. Wait for it or stop it.") from None
    with held:
        yield


def is_locked(folder: Path) -> bool:
    """Return whether some process holds the folder's lock.

    Unlike trying to take the lock, this creates no file and works in a read-only folder. Two processes that ask at once
    do not mistake each other for a writer.
    """
    try:
        with (folder / ".lock").open() as lock:
            return not try_lock(lock, fcntl.LOCK_SH)
    except OSError:
        return False


def try_lock(file: IO, kind: int) -> bool:
    """Lock an open file without waiting, and return whether that worked. `kind` is `fcntl.LOCK_SH` or `LOCK_EX`."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
