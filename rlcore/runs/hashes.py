"""Files' SHA-256 hashes, and comparing two sets of them."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from rlcore.support.opened_files import Stamp, stamp

Hashes = Mapping[str, str]
"""Each file's SHA-256, by its name."""


def file_hash(path: Path) -> str:
    return _hash(path, stamp(path))


@lru_cache(maxsize=10_000)
def _hash(path: Path, _stamp: Stamp) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def contents(hashes: Hashes) -> dict[str, tuple[str, str]]:
    """Return each file's hash and its name without folders, which differ between machines."""
    return {name: (Path(name).name, digest) for name, digest in hashes.items()}


def fingerprint(hashes: Hashes) -> str:
    return hashlib.sha256(json.dumps(sorted({*contents(hashes).values()})).encode()).hexdigest()[:12]


def changed_files(then: Hashes, now: Hashes) -> list[str]:
    """Return the names of the files that were edited, added or removed."""
    before, after = contents(then), contents(now)
    shared = {*before.values()} & {*after.values()}
    return sorted({name for side in (before, after) for name, content in side.items() if content not in shared})
