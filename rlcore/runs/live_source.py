"""The source of an environment that was defined in a script or a notebook, without the rest of that."""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

_PLAIN = (bool, int, float, str, tuple, type(None))


def live_source(factory: Any) -> tuple[str, list[str]]:
    """Its functions and the constants that they read, and the modules that the rest comes from."""
    lines: list[str] = []
    modules, waiting = [], [("env", factory)]
    seen: dict[int, Any] = {}
    home = getattr(getattr(factory, "func", factory), "__module__", "__main__")
    for name, thing in waiting:
        if isinstance(thing, _PLAIN):
            lines += [f"{name} = {thing!r}"] * (" at 0x" not in repr(thing))
        elif id(thing) not in seen:
            seen[id(thing)] = thing
            origin = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
            if isinstance(thing, partial):
                waiting += [(name, thing.func), *((name, x) for x in thing.args), *thing.keywords.items()]
            elif isinstance(origin, str) and origin != "__main__" and (origin != home or _is_importable(thing)):
                modules.append(origin)
            elif inspect.isclass(thing):
                waiting += [(name, base) for base in thing.__bases__] + [*_members(thing)]
            elif inspect.isfunction(thing):
                with suppress(OSError):
                    lines.append(inspect.getsource(thing) if thing.__name__ != "<lambda>" else _spelled(thing.__code__))
                waiting += _read_by(thing)
    return "\n".join(dict.fromkeys(lines)), modules


def _is_importable(thing: Any) -> bool:
    return "<" not in getattr(thing, "__qualname__", "")


def _spelled(code: CodeType) -> str:
    """A lambda's source is its whole line, with the call that it stands in."""
    return f"# lambda of {code.co_names} and {[x for x in code.co_consts if isinstance(x, _PLAIN)]}"


def _members(owner: type) -> Iterator[tuple[str, Any]]:
    members = {k: getattr(x, "__func__", getattr(x, "fget", x)) for k, x in vars(owner).items()}
    changing = _stored([x.__code__ for x in members.values() if inspect.isfunction(x)])
    for name, member in members.items():
        if inspect.isfunction(member) or not (name.startswith("__") or name in changing):
            yield f"{owner.__name__}.{name}", member


def _read_by(function: Any) -> Iterator[tuple[str, Any]]:
    """Less the variables that any function beside it changes, such as counters."""
    known = dict(function.__globals__)
    classes = [x for x in known.values() if inspect.isclass(x) and x.__module__ == function.__module__]
    neighbours = [*known.values(), *(member for owner in classes for member in vars(owner).values()), function]
    changing = _stored([x.__code__ for x in neighbours if inspect.isfunction(x)], ("STORE_GLOBAL", "STORE_DEREF"))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            known[name] = cell.cell_contents
    for step in _steps(function.__code__):
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval in known.keys() - changing:
            yield step.argval, known[step.argval]
    yield from ((f"{function.__name__}'s default", x) for x in function.__defaults__ or ())


def _stored(codes: list[CodeType], kinds: tuple[str, ...] = ("STORE_ATTR",)) -> set[str]:
    return {step.argval for code in codes for step in _steps(code) if step.opname in kinds}


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _steps(inner) if isinstance(inner, CodeType) else ()
