"""Makes sure that a long-lived process, such as a notebook, runs the user's code as it now is on disk.

Python keeps a module in memory after its file is edited. A run would then record the hash of the new file but train
with the old code, so edited modules are dropped and imported again.
"""

import importlib.util
import inspect
import os
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from rlcore.runs.hashes import file_hash
from rlcore.runs.live_source import nested_code
from rlcore.runs.own_files import OwnFiles
from rlcore.support.opened_files import forget_owner, imported_hashes, opened_by, stamp
from rlcore.support.own_modules import forget_modules

_verified: set[tuple[Path, str]] = set()
_replaced: list[tuple[ModuleType, list[str]]] = []
"""Each module that was dropped from `sys.modules`, with the names of the edited files that caused that."""


def drop_edited_modules(files: OwnFiles) -> None:
    """Remove the user's outdated modules from `sys.modules`, so that their next import reads them again.

    A module is outdated if its file was edited, if a file that it read on import was edited, or if it imports an
    outdated module.
    """
    modules = {name: sys.modules[name] for name in files.modules if name in sys.modules}
    reread = [x for x in files.opened.values() if x.stamp != stamp(x.path)]
    if reread:
        _clear_caches(modules.values())
    edited = [files.modules[name] for name, module in modules.items() if _is_edited(module, files.modules[name])]
    edited += [Path(x.path) for x in reread if x.on_import]
    for path in edited:  # Python checks bytecode by size and whole seconds, and so can miss a quick edit
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(path))).unlink()
    if packages := _dependents(files, {*edited}):
        for name in (name for name in files.modules if name.partition(".")[0] in packages):
            forget_owner(str(files.modules[name]))
            if name in modules:
                _replaced.append((modules[name], [path.name for path in edited]))
        forget_modules(packages)


def _dependents(files: OwnFiles, edited: set[Path]) -> set[str]:
    """Return the user's top-level packages that may hold something from the `edited` files."""
    if not edited & {*files.modules.values()} <= {files.paths[name] for name in files.declared}:
        return {*files.imports}  # any of them may import a module by a computed name
    affected = {
        name.partition(".")[0]
        for name, path in files.modules.items()
        if edited & {path, *(Path(x.path) for x in opened_by(str(path)))}
    }
    while more := {name for name, imported in files.imports.items() if imported & affected} - affected:
        affected |= more
    return affected


def edits_missed(files: OwnFiles) -> list[str]:
    """Return the names of edited files whose old classes or functions an environment from a script still holds.

    Importing a module again cannot update such objects, so the caller has to refuse the environment.
    """
    names: set[str] = set()
    for origin, thing in files.held:
        for module, edited in _replaced:
            if module.__name__ == origin and _belongs_to(thing, module):
                names.update(edited)
        # A reload keeps the module, but not its classes and functions.
        path = files.modules.get(origin)
        if path and _is_plain(sys.modules.get(origin)) and _has_other_functions([thing, type(thing)], path):
            names.add(path.name)
    return sorted(names)


def _belongs_to(thing: Any, module: ModuleType) -> bool:
    members = (module, *(x for x in vars(module).values() if not inspect.ismodule(x)))
    return getattr(thing, "__globals__", None) is vars(module) or any(x is thing or x is type(thing) for x in members)


def _clear_caches(modules: Iterable[ModuleType]) -> None:
    """Clear the modules' `functools` caches, which would go on returning what they read from a file before its edit."""
    for module in modules:
        for member in _with_members(vars(module).values()):
            function: Any = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if hasattr(type(function), "cache_clear") and function.__module__ == module.__name__:
                function.cache_clear()


def _is_edited(module: ModuleType, path: Path) -> bool:
    now = file_hash(path)
    if imported_hashes.setdefault(path, now) != now:
        return True
    # It may have been imported before rlcore was, or from stale bytecode.
    is_new = (path, now) not in _verified and _is_plain(module)
    _verified.add((path, now))
    return is_new and (_has_other_functions(vars(module).values(), path) or _has_older_bytecode(path))


def _is_plain(module: ModuleType | None) -> bool:
    """Return whether Python's standard loader imported the module. Another, such as pytest's, may rewrite its code."""
    return type(getattr(module, "__loader__", None)) is SourceFileLoader


def _with_members(things: Iterable[Any]) -> list[Any]:
    own = [*things]
    return own + [member for x in own if isinstance(x, type) for member in vars(x).values()]


def _has_other_functions(things: Iterable[Any], path: Path) -> bool:
    """Return whether any of these functions or methods from `path` differs from what that file compiles to now."""
    functions = filter(inspect.isfunction, _with_members(things))
    running = {x.__code__ for x in functions if x.__code__.co_filename == str(path)}
    with suppress(SyntaxError, ValueError):
        return not running <= {*nested_code(compile(path.read_bytes(), path, "exec", dont_inherit=True))}
    return True


def _has_older_bytecode(path: Path) -> bool:
    """Return whether the module's cached bytecode was compiled from another version of the file.

    Unlike comparing functions, this also finds an edit to a constant. PEP 552 describes the header that is read.
    """
    cache = Path(importlib.util.cache_from_source(str(path)))
    if sys.dont_write_bytecode or not os.access(cache.parent, os.W_OK):  # then the import left it as it was
        return False
    with suppress(OSError, struct.error), cache.open("rb") as file:
        is_by_hash, *then = struct.unpack("<4x3I", file.read(16))
        return not is_by_hash and then != [int(path.stat().st_mtime), path.stat().st_size]
    return False
