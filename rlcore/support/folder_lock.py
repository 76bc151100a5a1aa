"""One writer at a time in a folder. The system lets go of the lock if its process dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from rlcore.errors import InputError
from rlcore.support.written import note_lock

PATIENCE_SECONDS = 0.5  # `is_locked` may hold the lock for an instant


_held: set[IO] = set()


def _leave_locks_to_the_parent() -> None:
    """A process that an environment forks would otherwise hold the folder after its parent is killed."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_leave_locks_to_the_parent)


def try_lock(file: IO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    note_lock(folder / ".lock")
    with (folder / ".lock").open("a") as lock:
        while not try_lock(lock, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise InputError(f"Another process is working on {folder}. Wait for it or stop it.")
            time.sleep(0.05)
        _held.add(lock)
        try:
            yield
        finally:
            _held.discard(lock)


def is_locked(folder: Path) -> bool:
    try:
        with (folder / ".lock").open() as lock:
            return not try_lock(lock, fcntl.LOCK_SH)
    except OSError:
        return False
