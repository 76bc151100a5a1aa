"""`CompiledTask`, the class that users extend to have their own dynamics compiled by Numba."""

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
from rlcore.envs.backends.compiled_batch import Dynamics, EnvArrays
from rlcore.errors import InputError, suggest


class Random(NamedTuple):
    """The random stream of one episode. Compiled task code calls `random.uniform(low, high)` and `random.normal()`."""

    streams: np.ndarray
    env: int


@overload_method(numba.types.NamedTuple, "uniform")
def _uniform(random, low, high):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
    if random.instance_class is Random:
        return lambda random, low, high: noise.uniform(random.streams, random.env, float(low), float(high))
    return None


@overload_method(numba.types.NamedTuple, "normal")
def _normal(random):  # type: ignore[no-untyped-def]
    if random.instance_class is Random:
        return lambda random: noise.normal_pair(random.streams, random.env)[0]
    return None


class CompiledTask:
    """The dynamics of one episode, written as static methods that Numba compiles into a fast batch.

    ```python
    class Cart(CompiledTask):
        nominal, state_size = {"mass": 1.0}, 2
        observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))

        @staticmethod
        def step(state, action, p, random):
            state[1] += 0.1 * action[0] / p.mass
            state[0] += 0.1 * state[1]
            return -abs(state[0] - 1), False
    ```

    A config names the class as `env: module:Cart`. In every method, `state` is a float64 array of shape (state_size,),
    `p` has the episode's parameters as attributes, and `random` is the episode's own stream, with `uniform(low, high)`
    and `normal()`.
    """

    nominal: ClassVar[dict[str, float]]
    """The parameters that can be randomized, each with its value when it is not."""
    state_size: ClassVar[int]
    """The number of entries in `state`."""
    observation_space: ClassVar[Box]
    """The space of one observation, which must be a Box of one dimension."""
    action_space: ClassVar[gymnasium.Space]
    """The space of one action. The methods get the action flattened, as float64."""
    max_episode_steps: ClassVar[int] = 1000
    """The number of steps after which an episode is truncated."""
    dt: ClassVar[float | None] = None
    """The length of one step in seconds, which is only needed for delays that are given in seconds."""
    info_names: ClassVar[tuple[str, ...]] = ()
    """The names of the metrics that `info` writes."""

    @staticmethod
    def reset(state: np.ndarray, p: Any, random: Any) -> None:
        """Write the first state of an episode into `state`, which arrives filled with zeros."""

    @staticmethod
    def step(state: np.ndarray, action: np.ndarray, p: Any, random: Any) -> tuple[float, bool]:
        """Advance `state` in place by one step, and return the reward and whether the episode has terminated."""
        raise NotImplementedError

    @staticmethod
    def observe(state: np.ndarray, p: Any, observation: np.ndarray) -> None:
        """Write the observation into `observation`, of shape (features,). By default, it is the start of `state`."""
        for column in range(len(observation)):
            observation[column] = state[column]

    @staticmethod
    def success(state: np.ndarray, p: Any) -> float:
        """Return whether the goal is reached in `state`. The default, NaN, says that the task has no goal."""
        return np.nan

    @staticmethod
    def info(state: np.ndarray, action: np.ndarray, p: Any, metrics: np.ndarray) -> None:
        """Write your own metrics of the last step into `metrics`, which has one entry for each of `info_names`."""

    @classmethod
    def as_env(cls, render_mode: str | None = None, **nominal: float) -> gymnasium.Env:
        """Return the task as an ordinary Gymnasium environment, whose attributes are the task's parameters.

        Keyword arguments replace the values in `nominal`.
        """
        return TimeLimit(_TaskEnv(cls, nominal), cls.max_episode_steps)


def dynamics_of(task: Any) -> Dynamics:
    """Return the compiled kernels of a `CompiledTask` subclass, or raise `InputError` if they cannot be compiled.

    The result is cached. Numba freezes the global variables that the methods read, so a change to one of those compiles
    the task again.
    """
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
    def reset(mask: np.ndarray, arrays: EnvArrays) -> None:
        for index in range(len(mask)):
            if mask[index]:
                state, p = arrays.states[index], Parameters(*as_tuple(arrays.constants[index], count))
                state[:], arrays.observations[index] = 0.0, np.nan
                begin(state, p, Random(arrays.streams, index))
                observe(state, p, arrays.observations[index])

    @compiled
    def step(
        running: np.ndarray,
        actions: np.ndarray,
        arrays: EnvArrays,
        rewards: np.ndarray,
        ended: np.ndarray,
        flags: np.ndarray,
    ) -> None:
        for index in range(len(running)):
            if running[index]:
                state, p = arrays.states[index], Parameters(*as_tuple(arrays.constants[index], count))
                reward, ended[index] = move(state, actions[index], p, Random(arrays.streams, index))
                observe(state, p, arrays.observations[index])
                arrays.info[index] = np.nan
                measure(state, actions[index], p, arrays.info[index])
                rewards[index], flags[index] = reward, succeeds(state, p)

    arrays, idle = _arrays_of_one(task), np.zeros(1, bool)
    try:
        reset(idle, arrays)
        step(idle, np.zeros((1, 1)), arrays, np.zeros(1), idle, np.zeros(1))
    except NumbaError as error:
        raise InputError(f"env: Numba cannot compile {task.__name__}.\n{error}") from error
    for method in (begin, observe, measure):
        if any(signature.return_type != numba.none for signature in method.nopython_signatures):
            raise InputError(f"env: {task.__name__}.{method.__name__} must write into its array, and return nothing.")
    return Dynamics(tuple(task.nominal), task.state_size, reset, step, tuple(task.info_names))


def _arrays_of_one(task: type[CompiledTask]) -> EnvArrays:
    observations = np.zeros((1, *task.observation_space.shape), np.float32)
    constants, states, info = (np.zeros((1, x)) for x in (len(task.nominal), task.state_size, len(task.info_names)))
    return EnvArrays(constants, np.zeros(1, np.uint64), states, observations, info)


class _TaskEnv(gymnasium.Env):
    def __init__(self, task: Any, nominal: dict[str, float]) -> None:
        self._dynamics, self._arrays = dynamics_of(task), _arrays_of_one(task)
        for name in nominal.keys() - task.nominal.keys():
            raise InputError(f"env.kwargs: {task.__name__} has no '{name}'. {suggest(name, task.nominal)}")
        self.observation_space, self.action_space, self.dt = task.observation_space, task.action_space, task.dt
        self.state = self._arrays.states[0]
        vars(self).update({name: float(value) for name, value in (task.nominal | nominal).items()})

    def _current(self) -> EnvArrays:
        self._arrays.constants[0] = [getattr(self, name) for name in self._dynamics.constants]
        self._arrays.states[0] = self.state  # which `rlcore fit` may have replaced
        self.state = self._arrays.states[0]
        return self._arrays

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._arrays.streams[0] = self.np_random.integers(2**63) if seed is None else seed
        self._dynamics.reset(np.ones(1, bool), self._current())
        return self._arrays.observations[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, terminated, success = np.zeros(1), np.zeros(1, bool), np.zeros(1)
        actions = np.array(action, float).reshape(1, -1)
        self._dynamics.step(np.ones(1, bool), actions, self._current(), reward, terminated, success)
        info: dict[str, Any] = dict(zip(self._dynamics.info_names, self._arrays.info[0].tolist(), strict=True))
        info |= {} if np.isnan(success[0]) else {"is_success": bool(success[0])}
        return self._arrays.observations[0].copy(), float(reward[0]), bool(terminated[0]), False, info
