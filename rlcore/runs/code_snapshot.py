"""The code that a config stands for at this moment: the user's files, their repository and the packages."""

import importlib
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.runs.hashes import Hashes, changed_files, contents, file_hash
from rlcore.runs.outdated import drop_edited_modules, edits_missed
from rlcore.runs.own_files import OwnFiles, find_own_files

MOST_NAMED = 8
NUMERICAL_PACKAGES = ("rlcore", "numpy", "scipy", "numba", "torch", "gymnasium", "mujoco", "box2d")
GIT_SECONDS = 20


@dataclass(frozen=True)
class CodeSnapshot:
    """A process only knows the files that it has seen being opened, so two surveys of the same code may differ."""

    files: OwnFiles
    hashes: dict[str, str]

    @classmethod
    def of(cls, files: OwnFiles) -> Self:
        return cls(files, {name: file_hash(path) for name, path in sorted(files.paths.items()) if _is_readable(path)})

    def place(self, name: str) -> str:
        """Return the file's path, which is relative if the user's code names it from the working folder."""
        opening, path = self.files.opened.get(name), self.files.paths[name]
        is_relative = opening and opening.folder == str(Path.cwd()) and name not in self.files.arguments.values()
        return os.path.relpath(path) if is_relative else str(path)

    def without(self, outputs: Iterable[str]) -> Self:
        """Return this survey without the files that an earlier process saw the code write."""
        files = self.files
        written = files.written | {*map(Path, outputs)}
        left_out = files.left_out | (written - {files.paths[name] for name in files.declared})
        paths = {name: path for name, path in files.paths.items() if path not in left_out}
        return self.of(replace(files, paths=paths, written=written, left_out=left_out))

    def added_to(self, then: Hashes) -> list[str]:
        known = {*contents(then).values()}
        return [name for name, content in contents(self.hashes).items() if name not in then and content not in known]

    def including(self, then: Hashes, places: Mapping[str, str] | None = None) -> Self:
        """Return this survey with the files of an earlier one that it lacks, as they are now."""
        paths, known, places = dict(self.files.paths), {*contents(self.hashes).values()}, places or {}
        for name, content in contents(then).items():
            is_relative = not Path(places.get(name, os.sep)).is_absolute()
            is_installed = name.endswith(".py") and Path(name).parts[0].removesuffix(".py") in self.files.libraries
            if is_relative or not (name in paths or content in known or is_installed):
                candidates = self._candidates(name, places)[: 1 if is_relative else None]
                path = next(filter(_is_readable, candidates), None)
                paths |= {name: path} if path and path not in self.files.left_out else {}
        return self.of(replace(self.files, paths=paths))

    def changes_since(self, then: Hashes, places: Mapping[str, str] | None = None) -> list[str]:
        """Return the names of the files that were edited or removed, and of the declared ones that were added."""
        inputs = {name: digest for name, digest in then.items() if not self._leaves_out(name, places or {})}
        differing = changed_files(inputs, self.including(inputs, places).hashes)
        return [name for name in differing if name in inputs or name in self.files.declared]

    def _leaves_out(self, name: str, places: Mapping[str, str]) -> bool:
        left_out = self.files.left_out
        return bool(left_out) and name not in self.hashes and not left_out.isdisjoint(self._candidates(name, places))

    def _candidates(self, name: str, places: Mapping[str, str]) -> list[Path]:
        """Return where a recorded file may be, the likeliest first. The project may have moved since."""
        beside, place = [root / name for root in self.files.roots], Path(places.get(name, name))
        found = [place] if name in places and not place.is_absolute() else [*beside, place]
        return [Path(os.path.normpath(path.absolute())) for path in found]


def snapshot_code(config: RunConfig) -> CodeSnapshot:
    """Survey the code that is about to run. Modules that were edited since their import are imported anew."""
    files = find_own_files(config)
    drop_edited_modules(files)
    if missed := edits_missed(files):
        raise InputError(
            f"{listed(missed)} changed after it was imported, and the environment that was given still holds the "
            "earlier code. Run the lines that import your modules and that define the environment again."
        )
    if (module := config.env.id.partition(":")[0]) in files.modules and module not in sys.modules:
        with suppress(Exception):  # making the environment will say what is wrong
            importlib.import_module(module)
        files = find_own_files(config)  # it may have added folders to sys.path, and has opened files
        drop_edited_modules(files)
    return CodeSnapshot.of(files)


def snapshot_running_code(config: RunConfig) -> CodeSnapshot:
    """Survey the files on disk, and leave the modules of a run under way as they are."""
    return CodeSnapshot.of(find_own_files(config))


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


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


def git_state(folder: Path, files: Iterable[Path]) -> tuple[str | None, bool, bytes]:
    """Return the commit, whether any tracked file differs from it, and the differences of these `files` alone."""

    def git(*arguments: str | Path) -> bytes:
        command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", folder, *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=GIT_SECONDS).stdout

    try:
        commit, top = os.fsdecode(git("rev-parse", "HEAD", "--show-toplevel")).splitlines()
        edited = {Path(top, os.fsdecode(x)) for x in git("diff", "--name-only", "-z", "HEAD", "--").split(b"\0") if x}
        ours = sorted(edited & {path.resolve() for path in files})
        return commit, bool(edited), git("diff", "--no-ext-diff", "--no-color", "HEAD", "--", *ours) if ours else b""
    except (OSError, ValueError, subprocess.SubprocessError):
        return None, False, b""
