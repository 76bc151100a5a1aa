"""Extracts the source of an environment that is defined in a script or a notebook.

Such an environment has no module of its own to hash, and hashing the whole script would count every unrelated edit as a
change of code. This module collects only the functions, classes and constants that the environment uses.
"""

import dis
import hashlib
import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

_PLAIN = (bool, int, float, np.generic, str, tuple, type(None))


def live_source(factory: Any) -> tuple[str, list[tuple[str, Any]]]:
    """Return the source text of an environment `factory`, and the objects that it takes from importable modules.

    The text has the functions that the factory can reach and the constants that they read. Each object comes as a pair
    of its module's name and the object, so that the caller can hash those modules as files.
    """
    lines: list[str] = []
    held, waiting = [], [("ENV", factory)]
    seen: dict[int, Any] = {}
    home = getattr(_unwrapped(getattr(factory, "func", factory)), "__module__", "__main__")
    for name, given in waiting:
        thing, is_constant = _unwrapped(given), name.rpartition(".")[2].isupper()  # other lists may be logs
        if isinstance(thing, _PLAIN) or (is_constant and isinstance(thing, list | dict | np.ndarray)):
            lines += [f"{name} = {_shown(thing)}"] * (" at 0x" not in repr(thing))
        elif id(thing) not in seen:
            seen[id(thing)] = thing
            waiting += [(name, given.__self__)] if inspect.ismethod(given) else []
            origin = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
            if isinstance(thing, SimpleNamespace | Namespace):
                waiting += [(f"{name}.{key.upper()}", x) for key, x in vars(thing).items() if is_constant]
            elif isinstance(thing, partial):
                arguments = (
                    (f"ARGUMENT {key}".upper(), x) for key, x in (*enumerate(thing.args), *thing.keywords.items())
                )
                waiting += [(name, thing.func), *arguments]
            elif isinstance(origin, str) and origin != "__main__" and (origin != home or _is_importable(thing)):
                held.append((origin, thing))
            elif inspect.isclass(thing):
                waiting += [(name, base) for base in thing.__bases__] + [*_members(thing)]
            elif inspect.isfunction(thing):
                lines.append(_source(thing.__code__, thing.__code__.co_filename))
                waiting += _read_by(thing)
            elif origin:  # an object of one of the script's classes
                fields = getattr(thing, "__dict__", {}) if is_constant else {}
                changing = _changed_attributes(type(thing), by_instances=True)
                waiting += [(name, type(thing)), *((f"{name}.{k}", x) for k, x in fields.items() if k not in changing)]
    return "\n".join(dict.fromkeys(lines)), held


def _shown(constant: Any) -> str:
    """Return a number as it is, and any other constant as a hash. A notebook's string may be a password."""
    if isinstance(constant, int | float | np.number):
        return str(constant)
    if isinstance(constant, np.ndarray) and not constant.dtype.hasobject:
        constant = constant.shape, constant.dtype.name, hashlib.sha256(constant.tobytes()).digest()
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return f"<{hashlib.sha256(repr(constant).encode()).hexdigest()[:16]}>"


def _unwrapped(thing: Any) -> Any:
    """Return the plain function inside a method, property, cache or Numba dispatcher, or else `thing` itself."""
    if inspect.isclass(thing) or inspect.ismodule(thing):
        return thing
    inner = (getattr(thing, name, None) for name in ("py_func", "__wrapped__", "__func__", "fget"))
    return next(filter(inspect.isfunction, inner), thing)


def _is_importable(thing: Any) -> bool:
    return "<" not in getattr(thing, "__qualname__", type(thing).__qualname__)


@cache
def _source(code: CodeType, _file: str) -> str:
    """Return a function's source as it was when first asked for, since the script may be edited while it runs.

    A lambda is described by its bytecode, because its source would be the whole line that it is on.
    """
    if code.co_name == "<lambda>":
        words = (x.argrepr or x.opname for x in _steps(code) if not isinstance(x.argval, CodeType))
        return f"# lambda: {' '.join(words)} {[x for x in code.co_consts if isinstance(x, _PLAIN)]}"
    with suppress(OSError):
        return inspect.getsource(code)
    return ""


def _members(owner: type) -> Iterator[tuple[str, Any]]:
    changing = _changed_attributes(owner, by_instances=False)
    for name, member in vars(owner).items():
        is_setting = (name.isupper() or not name.startswith("_")) and name not in changing
        if is_setting or inspect.isfunction(_unwrapped(member)):
            yield f"{owner.__name__}.{name}", member


def _changed_attributes(owner: type, by_instances: bool) -> set[str]:
    """Return the attribute names that the script's code assigns to, such as counters, which are not constants.

    `self.x = ...` leaves the class's own `x` unchanged, so it counts only with `by_instances`, and outside `__init__`.
    """
    methods = [x for x in map(_unwrapped, vars(owner).values()) if inspect.isfunction(x)]
    script = methods[0].__globals__ if methods else vars(sys.modules.get(owner.__module__, sys))
    return {
        step.argval
        for function in {*methods, *_neighbours(script, owner.__module__)}
        for before, step in pairwise(_steps(function.__code__))
        if step.opname == "STORE_ATTR"
        and (before.argval != "self" or (by_instances and function.__name__ != "__init__"))
    }


def _neighbours(script: dict[str, Any], module: str) -> list[FunctionType]:
    """Return the functions and methods that a script defines, given its globals."""
    own = [x for x in [*script.values()] if (inspect.isclass(x) or inspect.isfunction(x)) and x.__module__ == module]
    members = (member for x in own if inspect.isclass(x) for member in vars(x).values())
    return [x for x in map(_unwrapped, (*own, *members)) if inspect.isfunction(x)]


def _read_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the globals, closure variables and defaults that a function reads, unless the script reassigns them."""
    known = dict(function.__globals__)
    steps = (step for x in (function, *_neighbours(known, function.__module__)) for step in _steps(x.__code__))
    changing = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            known[name] = cell.cell_contents
    for step in _steps(function.__code__):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval in known and step.argval not in changing:
            yield step.argval, known[step.argval]
    defaults = (*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items())
    yield from ((f"{function.__name__}'s default {key}", x) for key, x in defaults)


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for part in nested_code(code) for step in dis.get_instructions(part))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object and, recursively, those of the functions and classes defined inside it."""
    yield code
    for inner in code.co_consts:
        yield from nested_code(inner) if isinstance(inner, CodeType) else ()
