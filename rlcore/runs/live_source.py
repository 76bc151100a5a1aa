"""The source of an environment that was defined in a script or a notebook, without the rest of that."""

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
    """Return its functions and the constants that they read, and what it holds from modules, with their names."""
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
    """Anything but a number only by its hash: a notebook's text may be a password, and runs are handed on."""
    if isinstance(constant, int | float | np.number):
        return str(constant)
    if isinstance(constant, np.ndarray) and not constant.dtype.hasobject:
        constant = constant.shape, constant.dtype.name, hashlib.sha256(constant.tobytes()).digest()
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return f"<{hashlib.sha256(repr(constant).encode()).hexdigest()[:16]}>"


def _unwrapped(thing: Any) -> Any:
    """The function within a method, a property, a cache or Numba's compiled form."""
    if inspect.isclass(thing) or inspect.ismodule(thing):
        return thing
    inner = (getattr(thing, name, None) for name in ("py_func", "__wrapped__", "__func__", "fget"))
    return next(filter(inspect.isfunction, inner), thing)


def _is_importable(thing: Any) -> bool:
    return "<" not in getattr(thing, "__qualname__", type(thing).__qualname__)


@cache
def _source(code: CodeType, _file: str) -> str:
    """As first seen, since the script may be edited while it runs. A lambda's would be its whole line."""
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
    """Counters and the like. What `self.x = ...` sets leaves the class's own as it is."""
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
    """The script's functions and methods."""
    own = [x for x in [*script.values()] if (inspect.isclass(x) or inspect.isfunction(x)) and x.__module__ == module]
    members = (member for x in own if inspect.isclass(x) for member in vars(x).values())
    return [x for x in map(_unwrapped, (*own, *members)) if inspect.isfunction(x)]


def _read_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Less the variables that any function beside it changes, such as counters."""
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
    yield code
    for inner in code.co_consts:
        yield from nested_code(inner) if isinstance(inner, CodeType) else ()
