"""The code that a config stands for at this moment: the user's files, their repository and the packages."""

import hashlib
import importlib.util
import json
import logging
import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from rlcore.config import RunConfig
from rlcore.runs.outdated import is_outdated
from rlcore.runs.own_files import LIVE_SOURCE, MAX_FILES, OwnFiles, find_own_files
from rlcore.support.own_modules import forget_modules

MOST_NAMED = 8
NUMERICAL_PACKAGES = ("rlcore", "numpy", "scipy", "numba", "torch", "gymnasium", "mujoco", "box2d")
GIT_SECONDS = 20

Hashes = Mapping[str, str]
"""Each file's SHA-256, by its name."""

_imported: dict[Path, str] = {}
"""The hash that each module had when this process first met it."""


@dataclass(frozen=True)
class Survey:
    files: OwnFiles
    hashes: dict[str, str]


def survey(config: RunConfig) -> Survey:
    """Modules that were edited since this process imported them are imported anew, so that it is true of what runs."""
    files = _refreshed(find_own_files(config))
    if (module := config.env.id.partition(":")[0]) in files.modules and module not in sys.modules:
        with suppress(Exception):  # making the environment will say what is wrong
            importlib.import_module(module)
        files = _refreshed(find_own_files(config))  # it may have added folders to sys.path
    return Survey(files, {name: file_hash(path) for name, path in sorted(files.paths.items())})


def _refreshed(files: OwnFiles) -> OwnFiles:
    now = {path: file_hash(path) for path in files.modules.values()}
    unmet = {name: path for name, path in files.modules.items() if _imported.get(path) != now[path]}
    behind = [path for name, path in unmet.items() if name in sys.modules and is_outdated(sys.modules[name], path)]
    if behind and LIVE_SOURCE in files.paths:
        logging.getLogger("rlcore").warning(
            "%s changed after it was imported. What the script or notebook took from it is still the old code, "
            "although a run records the new. Import it again, and define the environment anew.",
            listed(path.name for path in behind),
        )
    if edited := {*behind, *(path for path, digest in now.items() if _imported.setdefault(path, digest) != digest)}:
        for path in edited:  # Python goes by size and whole seconds
            with suppress(OSError):
                Path(importlib.util.cache_from_source(str(path))).unlink()
        forget_modules(name.partition(".")[0] for name in files.modules)
        _imported.update(now)
    return files


def file_hash(path: Path) -> str:
    status = path.stat()
    return _hash(path, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=MAX_FILES)
def _hash(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _contents(hashes: Hashes) -> dict[str, tuple[str, str]]:
    """Without folders, which differ between machines."""
    return {name: (Path(name).name, digest) for name, digest in hashes.items()}


def fingerprint(hashes: Hashes) -> str:
    return hashlib.sha256(json.dumps(sorted({*_contents(hashes).values()})).encode()).hexdigest()[:12]


def changed_files(then: Hashes, now: Hashes) -> list[str]:
    """Those that were edited, added or removed."""
    before, after = _contents(then), _contents(now)
    shared = {*before.values()} & {*after.values()}
    return sorted({name for side in (before, after) for name, content in side.items() if content not in shared})


def listed(names: Iterable[str]) -> str:
    *first, last = names
    if len(first) >= MOST_NAMED:
        first, last = first[:MOST_NAMED], f"{len(first) + 1 - MOST_NAMED} more"
    return f"{', '.join(first)} and {last}" if first else last


@cache
def installed_packages() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for about in (distribution.metadata for distribution in metadata.distributions()):
        found.setdefault(str(about["Name"]).lower(), about["Version"])
    return dict(sorted(found.items()))


def changed_packages(then: Mapping[str, str], libraries: Iterable[str]) -> list[str]:
    """Of those that bear on results: rlcore's numerical ones, and what the user's modules import."""
    changes, then = [], {str(canonicalize_name(name)): version for name, version in then.items()}
    imported = {*libraries} - sys.stdlib_module_names
    names = {name for x in imported for name in ([x] if canonicalize_name(x) in then else _distributions().get(x, []))}
    for name in sorted({*NUMERICAL_PACKAGES, *map(canonicalize_name, names)}):
        with suppress(metadata.PackageNotFoundError, KeyError):
            if (before := then[name]) != (now := metadata.version(name)):
                changes.append(f"{name} ({before} then, {now} now)")
    return changes


_distributions = cache(metadata.packages_distributions)


def git_state(folder: Path) -> tuple[str | None, bytes]:
    """The commit, and the tracked files' differences from it. None outside a repository, or without git."""

    def git(*arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=GIT_SECONDS).stdout

    try:
        return git("rev-parse", "HEAD").decode().strip(), git("diff", "--no-ext-diff", "--no-color", "HEAD", "--")
    except (OSError, subprocess.SubprocessError):
        return None, b""
