"""Replaces a file atomically, so that a crash or a full disk leaves the old content or the new, never a mixture."""

import os
from pathlib import Path


def partial_of(path: Path) -> Path:
    """Return the hidden temporary path at which the next content of `path` is written before it is renamed."""
    return path.with_name(f".{path.name}.rlcore-partial")


def replace_file(path: Path, content: bytes | str, *, durable: bool = True, mode: int = 0o666) -> None:
    """Write `content` to `path` atomically, overwriting any file that is there.

    Use this in `RLCORE_HOME` and scratch folders. In output folders use `files.write_atomically`, which protects the
    user's files. `durable=False` skips waiting for the disk, which suits files that can be made again. The umask
    applies to `mode`.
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
