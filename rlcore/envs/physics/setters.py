"""Setters, which write one parameter's value into one environment, through an attribute path or a user's function."""

import copy
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any

import gymnasium
import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import POSITIVE, Allowed
from rlcore.envs.make import layers
from rlcore.errors import InputError, ParameterProblems


def _nothing(value: float) -> None:
    pass


@dataclass(frozen=True)
class ParameterSetter:
    """The callbacks that write one parameter's value into one environment, before and after its `reset`.

    A relative value always scales the environment's original value, so repeated resets do not compound.
    """

    nominal: float | None
    """The parameter's value without randomization, which is 1 for a relative parameter, or None if it is unknown."""
    before_reset: Callable[[float], None] = _nothing
    after_reset: Callable[[float], None] = _nothing
    allowed: Allowed = Allowed()  # noqa: RUF009  (immutable)
    """The physically possible values."""
    unit: float = 1.0
    """The physical value that a parameter value of 1 stands for. It differs from 1 only for a relative parameter."""


class UnknownPath(InputError):
    """A parameter's path names nothing in the environment."""

    pass


def bind_all(
    parameters: Mapping[str, ParameterConfig], bind: Callable[[str, ParameterConfig], ParameterSetter]
) -> dict[str, ParameterSetter]:
    """Call `bind(path, parameter)` for each parameter, and return the resulting setters by parameter name.

    Raises one `ParameterProblems` for all parameters that cannot be bound or whose range is physically impossible.
    """
    setters, problems = {}, {}
    for name, parameter in parameters.items():
        try:
            setters[name] = setter = bind(parameter.path or name, parameter)
            setter.allowed.per(setter.unit).require(parameter)
        except InputError as error:
            problems[name] = str(error)
    ParameterProblems.raise_any(problems)
    return setters


def described(setters: Mapping[str, ParameterSetter]) -> tuple[dict[str, float | None], dict[str, Allowed]]:
    """Return each parameter's nominal value and its allowed values, by name. A relative parameter's are factors."""
    return {name: x.nominal for name, x in setters.items()}, {
        name: x.allowed.per(x.unit) for name, x in setters.items()
    }


def scaled_setter(
    own: Any,
    relative: bool,
    *,
    before_reset: Callable[[Any], None] = _nothing,
    after_reset: Callable[[Any], None] = _nothing,
    allowed: Allowed = Allowed(),  # noqa: B008
) -> ParameterSetter:
    """Return a setter for a number or an array whose unrandomized value is `own`.

    The callbacks get the physical value, which is `own` times the parameter if `relative`, and otherwise the parameter
    itself in `own`'s shape.
    """
    own = np.array(own, float)
    if relative and not own.any():
        raise InputError("its own value is 0, so a multiple of it changes nothing. Remove `relative`.")
    if not relative and np.ptp(own) > 0:
        raise InputError("it holds several different numbers. Pick one of them, or add `relative: true`.")
    largest = float(own.flat[np.abs(own).argmax()])

    def physical(value: float) -> Any:
        if own.ndim:
            return own * value if relative else np.full_like(own, value)
        return float(largest * value if relative else value)  # Box2D refuses NumPy's floats

    return ParameterSetter(
        nominal=1.0 if relative else largest,
        before_reset=lambda value: before_reset(physical(value)),
        after_reset=lambda value: after_reset(physical(value)),
        allowed=allowed,
        unit=largest if relative else 1.0,
    )


def function_setter(
    env: gymnasium.Env, setter: Callable[[gymnasium.Env, float], None], parameter: ParameterConfig
) -> ParameterSetter:
    """Return a setter that calls the user's function `setter(env, value)` before every reset."""
    if parameter.relative:
        raise InputError("a setter gets the value as it is. Remove `relative`, and scale inside the setter.")
    return ParameterSetter(None, before_reset=lambda value: setter(env, parameter.setting(value)))


def attribute_setter(
    env: gymnasium.Env, path: str, parameter: ParameterConfig, allowed: Allowed | None
) -> ParameterSetter:
    """Return a setter for an attribute path such as `arm.links[0].mass`.

    The path is looked up on the unwrapped environment, and then on each wrapper. The value is written before each
    reset, and again if the reset overwrites it. Raises `UnknownPath` if no layer has the attribute.
    """
    if not (steps := _steps(path)):
        raise UnknownPath
    first = str(steps[0])
    owner = next((layer for layer in layers(env) if hasattr(layer, first)), None)
    if owner is None:
        raise UnknownPath
    if isinstance(getattr(type(owner), first, None), list | dict | np.ndarray) and first not in vars(owner):
        setattr(owner, first, copy.deepcopy(getattr(owner, first)))  # or all instances would share it

    def parent() -> Any:
        found = owner
        for step in steps[:-1]:
            found = _get(found, step)
        return found

    try:
        own = _get(parent(), steps[-1])
    except (AttributeError, LookupError, TypeError):
        raise UnknownPath from None
    if parameter.labels:
        return _label_setter(own, parameter, lambda value: _assign(parent(), steps[-1], parameter.setting(value)))
    if not is_numeric(own):
        raise InputError(f"'{path}' holds {type(own).__name__}, not a number. Use a `setter` for it.")

    def write(value: Any) -> None:
        _set(parent(), steps[-1], parameter.setting(value) if isinstance(value, float) else value)

    def restore_if_overwritten(value: Any) -> None:
        held = _get(parent(), steps[-1])
        if not (held == value if isinstance(held, float) else np.array_equal(held, value)):
            write(value)

    try:
        write(copy.copy(own))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"'{path}' cannot be assigned ({error}). Use a `setter` for it.") from error
    if allowed is None:
        is_mass = re.search(r"(?i)(?<!of_)mass(es)?(\[-?\d+\])?$", path) and np.min(own) > 0
        allowed = POSITIVE if is_mass else Allowed()
    return scaled_setter(
        own, parameter.relative, before_reset=write, after_reset=restore_if_overwritten, allowed=allowed
    )


def items_at(env: gymnasium.Env, path: str, relative: bool) -> dict[str, str] | None:
    """Return the path of each item of the list or 1-D array at `path`, by index, or None if it holds anything else.

    If `relative`, items that are zero are left out, since no factor would change them.
    """
    for layer in layers(env) if _steps(path) else ():
        with suppress(AttributeError, LookupError, TypeError):
            held = read_path(layer, path)
            is_vector = is_numeric(held) and np.ndim(held) == 1
            return {str(i): f"{path}[{i}]" for i, x in enumerate(held) if x or not relative} if is_vector else None
    return None


def is_in_whole_numbers(env: gymnasium.Env, path: str) -> bool:
    """Return whether `path` is an item of an integer array, which would truncate a fractional value."""
    *leading, _ = _steps(path) or [None]
    for layer in layers(env) if leading else ():
        with suppress(AttributeError, LookupError, TypeError):
            return isinstance(holder := reduce(_get, leading, layer), np.ndarray) and holder.dtype.kind in "iu"
    return False


def read_path(owner: Any, path: str) -> Any:
    """Return the value at an attribute `path`, such as `arm.links[0].mass`, of `owner`."""
    return reduce(_get, _steps(path), owner)


def write_path(owner: Any, path: str, value: Any) -> None:
    """Write `value` at an attribute `path` of `owner`. An array or a list there is overwritten in place."""
    *leading, last = _steps(path)
    _set(reduce(_get, leading, owner), last, value)


def _steps(path: str) -> list[Any]:
    if not re.fullmatch(r"[^\W\d]\w*(\.\w+|\[-?\d+\])*", path) or "__" in path:
        return []
    return [int(step) if step.lstrip("-").isdigit() else step for step in re.findall(r"-?\w+", path)]


def _label_setter(own: Any, parameter: ParameterConfig, write: Callable[[float], None]) -> ParameterSetter:
    places = [place for place, label in enumerate(parameter.labels) if np.array_equal(label, own)]
    return ParameterSetter(float(places[0]) if places else None, before_reset=write, after_reset=write)


def is_numeric(value: Any) -> bool:
    """Return whether a parameter can scale `value`: a real number, a list of them, or an array of floats."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and value.size > 0
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, Real) for item in value)
    return isinstance(value, Real) and not isinstance(value, bool)


def numeric_paths(owner: Any, depth: int = 2) -> dict[str, float]:
    """Return the public numeric attributes of `owner` by dotted path, down to `depth` levels of objects and dicts."""
    names = owner if isinstance(owner, dict) else [*getattr(owner, "__dict__", ()), *vars(type(owner))]
    found: dict[str, Any] = {}
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or name.startswith("_"):
            continue
        if isinstance(getattr(type(owner), name, None), property):
            continue
        value = _get(owner, name)
        if isinstance(value, Real) and not isinstance(value, bool):
            found[name] = value
        elif depth > 1 and name not in ("metadata", "spec") and _is_plain_holder(value):
            found |= {f"{name}.{inner}": x for inner, x in numeric_paths(value, depth - 1).items()}
    return found


def _is_plain_holder(value: Any) -> bool:
    if callable(value) or isinstance(value, gymnasium.Space | gymnasium.Env):
        return False
    return isinstance(value, dict) or hasattr(value, "__dict__")


def _get(owner: Any, step: str | int) -> Any:
    return owner[step] if isinstance(step, int) or isinstance(owner, dict) else getattr(owner, step)


def _set(owner: Any, step: str | int, value: Any) -> None:
    current = _get(owner, step)
    if isinstance(current, np.ndarray | list) and np.ndim(current):
        current[:] = value  # in place: it may be a view into the simulator
    else:
        _assign(owner, step, value)


def _assign(owner: Any, step: str | int, value: Any) -> None:
    if isinstance(step, int) or isinstance(owner, dict):
        owner[step] = value
    else:
        setattr(owner, step, value)
