"""Reads and writes a single environment's physical state as a flat array, for replaying logs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlcore.errors import InputError, describe
from rlcore.support.plugins import import_object


class State(NamedTuple):
    """The functions that read and write one environment's state, an array with shape (state entries,)."""

    read: Callable[[], np.ndarray]
    write: Callable[[np.ndarray], None]


class StateFunctions(gymnasium.ObservationWrapper):
    """A wrapper that carries the config's `logs.set_state` and `logs.get_state` functions to each environment.

    It also keeps the latest observation, which stands in for a state that cannot be read. It must be the outermost
    wrapper.
    """

    def __init__(self, env: gymnasium.Env, set_state: str | None, get_state: str | None) -> None:
        super().__init__(env)
        self.setter, self.getter = (import_object(name) if name else None for name in (set_state, get_state))

    def observation(self, observation: Any) -> Any:
        self.latest = observation
        return observation


def state_of(env: gymnasium.Env, known: State | None) -> State:
    """Return the functions that read and write `env`'s state, or raise `InputError` if there is no way to.

    The user's functions in a `StateFunctions` wrapper take precedence, followed by the adapter's in `known`, and then
    the attribute `state`.
    """
    bare = env.unwrapped
    state = known or _attribute(bare)
    read, write = state or (None, None)
    if isinstance(env, StateFunctions):
        if getter := env.getter:
            read = lambda: np.ravel(getter(bare))  # noqa: E731
        if setter := env.setter:
            write = lambda entries: setter(bare, entries)  # noqa: E731
        read = read or (lambda: np.asarray(gymnasium.spaces.flatten(env.observation_space, env.latest)))
    if not (read and write):
        raise InputError(
            "env: it is no MuJoCo model, and has no attribute `state` that holds numbers. "
            "Name a function(env, state) in logs.set_state."
        )
    try:
        read().astype(float)
    except Exception as error:
        raise InputError(f"logs.get_state: it must give the state as numbers ({describe(error)}).") from error
    return State(read, write)


def _attribute(bare: Any) -> State | None:
    try:
        own = bare.state
        shape = np.asarray(own).astype(float, casting="same_kind").shape
    except (AttributeError, TypeError, ValueError):
        return None

    def write(entries: np.ndarray) -> None:
        if isinstance(own, np.ndarray):
            bare.state = entries.reshape(shape)
        else:
            plain: Any = entries.reshape(shape).tolist()
            bare.state = getattr(own, "_make", type(own))(plain) if shape else plain

    return State(lambda: np.asarray(bare.state).ravel(), write)
