"""Whether a module's file was edited after the user imported it. Python keeps no record of what it read."""

import importlib.util
import inspect
import os
import struct
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from rlcore.runs.live_source import nested_code


def is_outdated(module: ModuleType, path: Path) -> bool:
    if type(getattr(module, "__loader__", None)) is not SourceFileLoader:  # pytest's, for one, rewrites the code
        return False
    return _has_other_functions(module, path) or _has_older_bytecode(path)


def _has_other_functions(module: ModuleType, path: Path) -> bool:
    own = [*vars(module).values()]
    own += [member for x in own if isinstance(x, type) for member in vars(x).values()]
    running = {x.__code__ for x in own if inspect.isfunction(x) and x.__code__.co_filename == str(path)}
    with suppress(SyntaxError, ValueError):
        return not running <= {*nested_code(compile(path.read_bytes(), path, "exec", dont_inherit=True))}
    return True


def _has_older_bytecode(path: Path) -> bool:
    """This also shows an edit outside the functions, where bytecode is written. PEP 552 has the header."""
    cache = Path(importlib.util.cache_from_source(str(path)))
    if sys.dont_write_bytecode or not os.access(cache.parent, os.W_OK):  # then the import left it as it was
        return False
    with suppress(OSError, struct.error), cache.open("rb") as file:
        is_by_hash, *then = struct.unpack("<4x3I", file.read(16))
        return not is_by_hash and then != [int(path.stat().st_mtime), path.stat().st_size]
    return False
