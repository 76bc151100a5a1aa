"""Takes a snapshot of the code behind a config: hashes of the user's files, their git state and the packages."""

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
from rlcore.support.text import in_words

MOST_NAMED = 8
NUMERICAL_PACKAGES = ("rlcore", "numpy", "scipy", "numba", "torch", "gymnasium", "mujoco", "box2d")
GIT_SECONDS = 20


@dataclass(frozen=True)
class CodeSnapshot:
    """The user's files that a config depends on, with their SHA-256 hashes at one moment.

    A process knows a data file only once it has seen the code open it, so two snapshots of the same code may list
    different files. Compare them with `changes_since`, which allows for that.
    """

    files: OwnFiles
    hashes: dict[str, str]

    @classmethod
    def of(cls, files: OwnFiles) -> Self:
        """Return a snapshot with the current hash of each readable file in `files`."""
        return cls(files, {name: file_hash(path) for name, path in sorted(files.paths.items()) if _is_readable(path)})

    def place(self, name: str) -> str:
        """Return the path of the file `name`. It is relative if the user's code opens it from the working folder."""
        opening, path = self.files.opened.get(name), self.files.paths[name]
        is_relative = opening and opening.folder == str(Path.cwd()) and name not in self.files.arguments.values()
        return os.path.relpath(path) if is_relative else str(path)

    def without(self, outputs: Iterable[str]) -> Self:
        """Return this snapshot without the paths in `outputs`, which an earlier process saw the code write."""
        files = self.files
        written = files.written | {*map(Path, outputs)}
        left_out = files.left_out | (written - {files.paths[name] for name in files.declared})
        paths = {name: path for name, path in files.paths.items() if path not in left_out}
        return self.of(replace(files, paths=paths, written=written, left_out=left_out))

    def added_to(self, then: Hashes) -> list[str]:
        """Return the names of this snapshot's files that the earlier hashes `then` lack, under any folder."""
        known = {*contents(then).values()}
        return [name for name, content in contents(self.hashes).items() if name not in then and content not in known]

    def including(self, then: Hashes, places: Mapping[str, str] | None = None) -> Self:
        """Return this snapshot extended by the files that only the earlier hashes `then` list, hashed as they are now.

        `places` gives the paths that those files had, as `Version.places` does.
        """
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
        """Return the names of the files that were edited or removed since the hashes `then` were taken.

        A file that was added counts only if it is a module or matches the config's `own_files`.
        """
        inputs = {name: digest for name, digest in then.items() if not self._leaves_out(name, places or {})}
        differing = changed_files(inputs, self.including(inputs, places).hashes)
        return [name for name in differing if name in inputs or name in self.files.declared]

    def _leaves_out(self, name: str, places: Mapping[str, str]) -> bool:
        left_out = self.files.left_out
        return bool(left_out) and name not in self.hashes and not left_out.isdisjoint(self._candidates(name, places))

    def _candidates(self, name: str, places: Mapping[str, str]) -> list[Path]:
        """Return the paths at which a recorded file may be now, likeliest first. The project may have moved."""
        beside, place = [root / name for root in self.files.roots], Path(places.get(name, name))
        found = [place] if name in places and not place.is_absolute() else [*beside, place]
        return [Path(os.path.normpath(path.absolute())) for path in found]


def snapshot_code(config: RunConfig) -> CodeSnapshot:
    """Return a snapshot of the code that `config` is about to run, and make sure that this code is what will run.

    Modules that were edited since this process imported them are imported again. Raises InputError if an environment
    defined in a script or notebook still holds objects from before the edit.
    """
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
    """Return a snapshot of the files on disk without importing any module again, as a run under way needs."""
    return CodeSnapshot.of(find_own_files(config))


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def listed(names: Iterable[str]) -> str:
    """Join one or more names for a message, as in `a, b and c`. A long list ends with the number of the rest."""
    *first, last = names
    if len(first) >= MOST_NAMED:
        first, last = first[:MOST_NAMED], f"{len(first) + 1 - MOST_NAMED} more"
    return in_words([*first, last])


@cache
def installed_packages() -> dict[str, str]:
    """Return the version of Python and of every installed package, by lower-case name."""
    found = {"python": platform.python_version()}
    for about in (distribution.metadata for distribution in metadata.distributions()):
        found.setdefault(str(about["Name"]).lower(), about["Version"])
    return dict(sorted(found.items()))


def changed_packages(then: Mapping[str, str], libraries: Iterable[str]) -> list[str]:
    """Describe each package that can affect results and whose version differs from the one in `then`.

    The packages checked are `NUMERICAL_PACKAGES` and those that provide `libraries`, the top-level modules that the
    user's code imports.
    """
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
    """Return the commit of the repository around `folder`, whether any tracked file differs from it, and a diff.

    The diff covers only `files`. Outside a git repository the result is `(None, False, b"")`.
    """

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
