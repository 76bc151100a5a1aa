"""The class that users extend to have their own dynamics compiled. docs/speed.md is the guide."""

import inspect
from collections import namedtuple
from functools import cache
from typing import Any, ClassVar, NamedTuple, cast

import gymnasium
import numba
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit
from numba.core.errors import NumbaError
from numba.extending import overload_method
from numba.np.unsafe.ndarray import to_fixed_tuple

from rlcore.envs import noise
from rlcore.envs.backends.compiled_batch import Dynamics, Rows
from rlcore.errors import InputError, suggest


class Random(NamedTuple):
    """One row's stream. In compiled code it has `uniform(low, high)` and `normal()`."""

    streams: np.ndarray
    row: int


@overload_method(numba.types.NamedTuple, "uniform")
def _uniform(random, low, high):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
    if random.instance_class is Random:
        return lambda random, low, high: noise.uniform(random.streams, random.row, float(low), float(high))
    return None


@overload_method(numba.types.NamedTuple, "normal")
def _normal(random):  # type: ignore[no-untyped-def]
    if random.instance_class is Random:
        return lambda random: noise.normal_pair(random.streams, random.row)[0]
    return None


class CompiledTask:
    """One episode's dynamics, as static methods that Numba can compile. `p` has the parameters as attributes."""

    nominal: ClassVar[dict[str, float]]
    state_size: ClassVar[int]
    observation_space: ClassVar[Box]
    action_space: ClassVar[gymnasium.Space]
    max_episode_steps: ClassVar[int] = 1000
    dt: ClassVar[float | None] = None
    info_names: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def reset(state: np.ndarray, p: Any, random: Any) -> None:
        """Write an episode's first state, which begins as zeros."""

    @staticmethod
    def step(state: np.ndarray, action: np.ndarray, p: Any, random: Any) -> tuple[float, bool]:
        """Change `state` in place, and give the reward and whether the episode has terminated."""
        raise NotImplementedError

    @staticmethod
    def observe(state: np.ndarray, p: Any, observation: np.ndarray) -> None:
        """Write the observation. By default it is the state's leading entries."""
        for column in range(len(observation)):
            observation[column] = state[column]

    @staticmethod
    def success(state: np.ndarray, p: Any) -> float:
        """Whether the goal is reached, if the task has one."""
        return np.nan

    @staticmethod
    def info(state: np.ndarray, action: np.ndarray, p: Any, metrics: np.ndarray) -> None:
        """After a step, write your own metrics, in the order of `info_names`."""

    @classmethod
    def as_env(cls, render_mode: str | None = None, **nominal: float) -> gymnasium.Env:
        """One episode at a time, as an ordinary Gymnasium environment whose attributes are the parameters."""
        return TimeLimit(_TaskEnv(cls, nominal), cls.max_episode_steps)


def dynamics_of(task: Any) -> Dynamics:
    """Numba freezes the globals that it meets, so a change to one compiles the task again."""
    read = (inspect.getclosurevars(method) for method in _methods(task))
    values = [value for found in read for value in (*found.globals.values(), *found.nonlocals.values())]
    frozen = [x.tobytes() if isinstance(x, np.ndarray) else x for x in (*values, *getattr(task, "nominal", ()))]
    return _compile(task, repr(frozen))


def _methods(task: Any) -> list[Any]:
    return [getattr(x, "py_func", x) for x in (task.reset, task.step, task.observe, task.success, task.info)]


@cache
def _compile(task: Any, _frozen: str) -> Dynamics:
    wanted = ("nominal", "state_size", "observation_space", "action_space")
    if missing := [name for name in wanted if not hasattr(task, name)] + ["step"] * (task.step is CompiledTask.step):
        raise InputError(f"env: {task.__name__} must have {', '.join(missing)}.")
    if not isinstance(task.observation_space, Box) or len(task.observation_space.shape) != 1:
        raise InputError(f"env: {task.__name__}.observation_space must be a Box of one dimension.")
    compiled = numba.njit(nogil=True, error_model="numpy", boundscheck=True)
    begin, move, observe, succeeds, measure = (cast(Any, compiled(method)) for method in _methods(task))
    try:
        Parameters: Any = namedtuple("Parameters", task.nominal)  # type: ignore[misc]
    except ValueError as error:
        raise InputError(f"env: the names in {task.__name__}.nominal become attributes. {error}") from error
    count, as_tuple = len(task.nominal), cast(Any, to_fixed_tuple)

    @compiled
    def reset(mask: np.ndarray, rows: Rows) -> None:
        for row in range(len(mask)):
            if mask[row]:
                state, p = rows.states[row], Parameters(*as_tuple(rows.constants[row], count))
                state[:], rows.observations[row] = 0.0, np.nan
                begin(state, p, Random(rows.streams, row))
                observe(state, p, rows.observations[row])

    @compiled
    def step(
        running: np.ndarray, actions: np.ndarray, rows: Rows, rewards: np.ndarray, ended: np.ndarray, flags: np.ndarray
    ) -> None:
        for row in range(len(running)):
            if running[row]:
                state, p = rows.states[row], Parameters(*as_tuple(rows.constants[row], count))
                reward, ended[row] = move(state, actions[row], p, Random(rows.streams, row))
                observe(state, p, rows.observations[row])
                rows.info[row] = np.nan
                measure(state, actions[row], p, rows.info[row])
                rewards[row], flags[row] = reward, succeeds(state, p)

    rows, idle = _one_row(task), np.zeros(1, bool)
    try:
        reset(idle, rows)
        step(idle, np.zeros((1, 1)), rows, np.zeros(1), idle, np.zeros(1))
    except NumbaError as error:
        raise InputError(f"env: Numba cannot compile {task.__name__}.\n{error}") from error
    for method in (begin, observe, measure):
        if any(signature.return_type != numba.none for signature in method.nopython_signatures):
            raise InputError(f"env: {task.__name__}.{method.__name__} must write into its array, and return nothing.")
    return Dynamics(tuple(task.nominal), task.state_size, reset, step, tuple(task.info_names))


def _one_row(task: type[CompiledTask]) -> Rows:
    observations = np.zeros((1, *task.observation_space.shape), np.float32)
    constants, states, info = (np.zeros((1, x)) for x in (len(task.nominal), task.state_size, len(task.info_names)))
    return Rows(constants, np.zeros(1, np.uint64), states, observations, info)


class _TaskEnv(gymnasium.Env):
    def __init__(self, task: Any, nominal: dict[str, float]) -> None:
        self._dynamics, self._rows = dynamics_of(task), _one_row(task)
        for name in nominal.keys() - task.nominal.keys():
            raise InputError(f"env.kwargs: {task.__name__} has no '{name}'. {suggest(name, task.nominal)}")
        self.observation_space, self.action_space, self.dt = task.observation_space, task.action_space, task.dt
        self.state = self._rows.states[0]
        vars(self).update({name: float(value) for name, value in (task.nominal | nominal).items()})

    def _current(self) -> Rows:
        self._rows.constants[0] = [getattr(self, name) for name in self._dynamics.constants]
        self._rows.states[0] = self.state  # which `rlcore fit` may have replaced
        self.state = self._rows.states[0]
        return self._rows

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._rows.streams[0] = self.np_random.integers(2**63) if seed is None else seed
        self._dynamics.reset(np.ones(1, bool), self._current())
        return self._rows.observations[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, terminated, success = np.zeros(1), np.zeros(1, bool), np.zeros(1)
        actions = np.array(action, float).reshape(1, -1)
        self._dynamics.step(np.ones(1, bool), actions, self._current(), reward, terminated, success)
        info: dict[str, Any] = dict(zip(self._dynamics.info_names, self._rows.info[0].tolist(), strict=True))
        info |= {} if np.isnan(success[0]) else {"is_success": bool(success[0])}
        return self._rows.observations[0].copy(), float(reward[0]), bool(terminated[0]), False, info
