"""Computes the SHA-256 hashes of files, and compares two sets of them."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from rlcore.support.opened_files import Stamp, stamp

Hashes = Mapping[str, str]
"""The SHA-256 of each of some files, by the file's name."""


def file_hash(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal. It is computed again only if the file's size or times have changed."""
    return _hash(path, stamp(path))


@lru_cache(maxsize=10_000)
def _hash(path: Path, _stamp: Stamp) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def contents(hashes: Hashes) -> dict[str, tuple[str, str]]:
    """Return, for each file, its base name and its hash. That pair identifies it even if its folder differs."""
    return {name: (Path(name).name, digest) for name, digest in hashes.items()}


def fingerprint(hashes: Hashes) -> str:
    """Return 12 hexadecimal digits that identify these files by their base names and content."""
    return hashlib.sha256(json.dumps(sorted({*contents(hashes).values()})).encode()).hexdigest()[:12]


def changed_files(then: Hashes, now: Hashes) -> list[str]:
    """Return the names of the files that were edited, added or removed."""
    before, after = contents(then), contents(now)
    shared = {*before.values()} & {*after.values()}
    return sorted({name for side in (before, after) for name, content in side.items() if content not in shared})
