"""Replacing a file so that a crash or a full disk leaves the old content or the new, never a mixture."""

import os
from pathlib import Path


def partial_of(path: Path) -> Path:
    """Return where the next content of `path` lies while it is being written."""
    return path.with_name(f".{path.name}.rlcore-partial")


def replace_file(path: Path, content: bytes | str, *, durable: bool = True, mode: int = 0o666) -> None:
    """Write `path` whatever it holds. This is for rlcore's home and scratch folders; see `files` for output folders.

    `durable=False` skips the wait for the disk, for files that can be made again. The umask applies to `mode`.
    """
    partial = partial_of(path)
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
