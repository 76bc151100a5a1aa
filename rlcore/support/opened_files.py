"""Records which files the user's code opens, by means of an audit hook (PEP 578).

A file counts if a module opens it while being imported, or if code that rlcore calls opens it, as an environment's
`step` may. Each file is recorded under its *owner*: the path of the user's module that opened it, `SCRIPT` for the main
script, or the name of an installed package. The hook does not see files that a library opens in C, as MuJoCo and
pyarrow do.
"""

import hashlib
import json
import os
import sys
import sysconfig
import tempfile
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import IO, Any, NamedTuple

OUR_PACKAGES = ("rlcore", "rlcore_tasks", "rlcore_flows")
SCRIPT = "__main__"

_CALLERS = ("rlcore.envs", "rlcore.rollout", "rlcore.learners", "rlcore.curricula", "rlcore.rewards")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_NO_INPUTS = (
    *(f"{Path(__file__).parents[1]}/", "/rlcore_tasks/", "/rlcore_flows/", "/inputs/reward-net"),
    *("/__pycache__/", "/.cache/", "/torchinductor_", ".nbi", ".nbc"),
    *("/.config/", "/.aws/", "/.ssh/", "/.netrc"),
)
"""Parts of paths that are never a simulator's inputs: rlcore's own files, libraries' caches, and credentials."""
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/usr/share/", "/usr/lib/", "/var/cache/", f"{sys.prefix}/share/")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND

Stamp = tuple[int, ...]
"""A file's size, modification time and change time. Any edit changes the stamp."""


class Opening(NamedTuple):
    """The record of one file that the user's code opened."""

    path: str
    """The file's absolute path."""
    folder: str | None
    """The working folder at the time, if the file was opened by a relative path, and otherwise None."""
    stamp: Stamp
    on_import: bool
    """Whether the file was opened while a module was being imported."""
    is_written: bool


_openings: defaultdict[str, dict[str, Opening]] = defaultdict(dict)
"""The recorded files, by owner and then by path."""
imported_hashes: dict[Path, str] = {}
"""The SHA-256 that each of the user's modules had when it was last imported, by path."""
_reports: int | None = None
"""In a child process, the descriptor of the file through which openings are reported to the parent."""
_reports_read = 0
_count = 0


@cache
def watch() -> None:
    """Install the audit hook. Further calls do nothing."""
    sys.addaudithook(_on_event)


def opened_by(owner: str) -> list[Opening]:
    """Return the files that `owner` has opened, in this process or in its `Child` processes."""
    _read_reports()
    return [*_openings.get(owner, {}).copy().values()]


def count_of_files() -> int:
    """Return a counter that grows whenever an owner first opens a file, or first writes to one."""
    _read_reports()
    return _count


def forget_owner(owner: str) -> None:
    """Discard the files recorded for `owner`, as is needed when its module is imported again."""
    _openings.pop(owner, None)


def stamp(path: str | Path) -> Stamp:
    """Return the file's current `Stamp`, which is empty if the file cannot be found."""
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()


def is_installed(path: str | Path) -> bool:
    """Return whether a path lies in the standard library or an installed package, and so is not the user's own."""
    text = str(path)
    return "/site-packages/" in text or "/dist-packages/" in text or text.startswith(_STANDARD_LIBRARY)


@cache
def reports_file() -> IO[bytes]:
    """Return the temporary file in which child processes report what they open. They pass its descriptor to
    `report_to`.
    """
    return tempfile.TemporaryFile("ab+")


def report_to(descriptor: int) -> None:
    """In a child process, report every opening from now on to the parent's file with this descriptor."""
    global _reports
    _reports = descriptor


def _read_reports() -> None:
    global _reports_read
    if reports_file.cache_info().currsize:
        descriptor = reports_file().fileno()
        news = os.pread(descriptor, os.fstat(descriptor).st_size - _reports_read, _reports_read)
        whole = news[: news.rfind(b"\n") + 1]
        _reports_read += len(whole)
        for owner, path, folder, numbers, *flags in map(json.loads, whole.splitlines()):
            _keep(owner, Opening(path, folder, tuple(numbers), *flags))


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    # An error here would fail the call that is being watched, so odd arguments and a lost working folder are let go.
    if event in ("open", "exec", "os.rename", "sqlite3.connect"):
        with suppress(OSError, TypeError, ValueError, AttributeError):
            frame = sys._getframe(1)
            if event == "exec":
                _on_import(arguments[0].co_filename, frame)
            elif event == "open":
                if frame.f_globals.get("__name__") not in ("importlib._bootstrap_external", "tokenize"):
                    _on_opening(os.fsdecode(arguments[0]), bool(arguments[2] & _WRITING), frame)
            else:
                _on_opening(os.fsdecode(arguments[event == "os.rename"]), event == "os.rename", frame)


def _on_import(file: str, frame: FrameType) -> None:
    if file.endswith(".py") and _may_be_input(path := _absolute(file)):
        imported_hashes[Path(path)] = hashlib.sha256(Path(path).read_bytes()).hexdigest()
        forget_owner(path)
        _on_opening(file, False, frame)


def _on_opening(given: str, is_written: bool, frame: FrameType) -> None:
    if _may_be_input(path := _absolute(given)):
        owners, on_import = _owners(frame)
        folder = None if given.startswith(os.sep) else str(Path.cwd())
        for owner in owners:
            _keep(owner, Opening(path, folder, () if is_written else stamp(path), on_import, is_written))


def _absolute(path: str) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (links stay as they are, as in a module's __file__)


def _may_be_input(path: str) -> bool:
    return not (is_installed(path) or path.startswith(_SYSTEM) or any(part in path for part in _NO_INPUTS))


def _keep(owner: str, opening: Opening) -> None:
    global _count
    before = _openings[owner].get(opening.path)
    # What a module read on import stays in use, however often the file is read again.
    if before != opening and not (before and (before.is_written or (before.on_import and not opening.is_written))):
        _openings[owner][opening.path] = opening
        _count += before is None or opening.is_written
        if _reports is not None:
            os.write(_reports, json.dumps([owner, *opening]).encode() + b"\n")


def _owners(frame: FrameType | None) -> tuple[set[str], bool]:
    """Return the owners on the call stack from `frame` up, and whether the file is being opened during an import."""
    own: set[str] = set()
    packages: set[str] = set()
    while frame:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if (package := module.partition(".")[0]) in OUR_PACKAGES:
            # A package that imports the user's module, as `gymnasium.make` does, does not own it.
            packages = set() if "importlib" in packages else packages
            return (own or packages) if module.startswith(_CALLERS) else set(), False
        if module != SCRIPT and (is_installed(file) or file.startswith("<")):
            packages.add(package)
        else:
            own.add(SCRIPT if module == SCRIPT else _absolute(file))
        # Code that a test runner or a launcher passes to `exec` looks like a module too, but it has no spec.
        if frame.f_code.co_name == "<module>" and module != SCRIPT and frame.f_globals.get("__spec__"):
            return own, True
        frame = frame.f_back
    return set(), False
