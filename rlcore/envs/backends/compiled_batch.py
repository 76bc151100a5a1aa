"""The backend that steps all of its environments in one call of a Numba kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import Batch, RawObservation, StepResult
from rlcore.envs.make import time_limit
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.support.jit import kernel


class EnvArrays(NamedTuple):
    """The arrays that compiled dynamics read and write, with the environment index first."""

    constants: np.ndarray
    """The physical constants of each episode, as (envs, constants) float64 in the order of `Dynamics.constants`."""
    streams: np.ndarray
    """The state of each episode's random stream, as (envs,) uint64."""
    states: np.ndarray
    """The physical state, as (envs, state_size) float64."""
    observations: np.ndarray
    """The current observations, as (envs, features) float32."""
    info: np.ndarray = np.zeros((0, 0))
    """The metrics of the last step, as (envs, metrics) float64 in the order of `Dynamics.info_names`."""


@dataclass(frozen=True)
class Dynamics:
    """The compiled `reset` and `step` of a task, which work on the `EnvArrays` of a whole batch."""

    constants: tuple[str, ...]
    """The names of the environment's attributes that the kernels read, in the order of their columns."""
    state_size: int
    """The number of entries in one environment's state."""
    reset: Callable[..., None]
    """`reset(mask, arrays)` writes the first state and observation wherever `mask`, of shape (envs,), is True."""
    step: Callable[..., None]
    """`step(running, actions, arrays, rewards, terminated, success)` steps the environments that are running.

    `actions` is (envs, actions) float64. The last three arguments have shape (envs,), and receive the results.
    """
    info_names: tuple[str, ...] = ()
    """The names of the task's own metrics."""


@kernel
def keep_time(running: np.ndarray, elapsed: np.ndarray, limit: int, terminated: np.ndarray) -> np.ndarray:
    """Count one step of each running episode, and return where it has reached `limit` steps, as (envs,) bool.

    `elapsed` is increased in place, and `running` is cleared where the episode has ended. A `limit` of -1 means none.
    """
    truncated = np.zeros(len(running), np.bool_)
    for env in range(len(running)):
        if running[env]:
            elapsed[env] += 1
            truncated[env] = elapsed[env] == limit
            running[env] = not (terminated[env] or truncated[env])
    return truncated


class CompiledBatch(Batch):
    """A batch of environments with compiled `Dynamics`. The compiled loop can step it without returning to Python."""

    def __init__(
        self, dynamics: Dynamics, original: RandomizedEnv, parameters: Mapping[str, ParameterConfig], size: int
    ) -> None:
        """`original` is the Gymnasium form of the task. It gives the spaces, the time limit and the nominal values."""
        self.size, self.max_episode_steps = size, time_limit(original.env)
        self.observation_space, self.action_space = original.env.observation_space, original.env.action_space
        (self.nominal, self.allowed), self._dt = original.described(), original.dt
        self.columns = np.array([dynamics.constants.index(p.path or n) for n, p in parameters.items()], int)
        """For each parameter, the column of `arrays.constants` that it sets, with shape (parameters,)."""
        self.units = np.array([setter.unit for setter in original.setters.values()])
        """For each parameter, the factor from its value to the constant's, which is 1 unless it is `relative`."""
        self.dynamics = dynamics
        self.arrays = EnvArrays(
            constants=np.tile([float(getattr(original.env.unwrapped, name)) for name in dynamics.constants], (size, 1)),
            streams=np.zeros(size, np.uint64),
            states=np.zeros((size, dynamics.state_size)),
            observations=np.zeros((size, *(self.observation_space.shape or ())), np.float32),
            info=np.zeros((size, len(dynamics.info_names))),
        )
        self._running = np.zeros(size, bool)
        self.elapsed = np.zeros(size, np.int64)
        self._unreported = np.full(size, np.nan)

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        chosen = mask.nonzero()[0]
        self.arrays.constants[chosen[:, None], self.columns] = values[chosen] * self.units
        self.arrays.streams[chosen] = seeds[chosen]
        self._running[chosen] = True
        self.elapsed[chosen] = 0
        self.dynamics.reset(mask, self.arrays)
        return RawObservation(self.arrays.observations.copy())

    def step(self, actions: np.ndarray) -> StepResult:
        rewards, terminated, success = np.zeros(self.size), np.zeros(self.size, bool), self._unreported.copy()
        numbers = np.ascontiguousarray(actions, float).reshape(self.size, -1)
        self.dynamics.step(self._running, numbers, self.arrays, rewards, terminated, success)
        truncated = keep_time(self._running, self.elapsed, self.max_episode_steps or -1, terminated)
        seen, names = RawObservation(self.arrays.observations.copy()), self.dynamics.info_names
        info = dict(zip(names, self.arrays.info.T.copy(), strict=True)) if names else None
        return StepResult(seen, rewards, terminated, truncated, success, info=info)

    def hold_constants(self, constants: np.ndarray) -> bool:
        first = len(self.columns) - len(constants)
        self.arrays.constants[:, self.columns[first:]] = constants * self.units[first:]
        self.columns, self.units = self.columns[:first], self.units[:first]
        return True

    def halt(self) -> None:
        self._running[:] = False

    def get_state(self) -> np.ndarray:
        return self.arrays.states.copy()

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        self.arrays.states[mask] = states[mask]

    def step_seconds(self) -> float | None:
        return self._dt
