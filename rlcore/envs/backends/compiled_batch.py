"""A batch whose rows all step in one compiled call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import Batch, RawObservation, StepResult
from rlcore.envs.make import time_limit
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.support.jit import kernel


class Rows(NamedTuple):
    """The simulator's arrays, batch first."""

    constants: np.ndarray
    streams: np.ndarray
    states: np.ndarray
    observations: np.ndarray
    info: np.ndarray = np.zeros((0, 0))
    """A column for each of the dynamics' `info_names`."""


@dataclass(frozen=True)
class Dynamics:
    """A compiled twin of a Gymnasium environment."""

    constants: tuple[str, ...]
    """The twin's attributes that the kernels read, in the order of their columns."""
    state_size: int
    reset: Callable[..., None]
    """(mask, rows)"""
    step: Callable[..., None]
    """(running, actions, rows, rewards, terminated, success), with the actions as (n, size) float64"""
    info_names: tuple[str, ...] = ()


@kernel
def keep_time(running: np.ndarray, elapsed: np.ndarray, limit: int, terminated: np.ndarray) -> np.ndarray:
    truncated = np.zeros(len(running), np.bool_)
    for row in range(len(running)):
        if running[row]:
            elapsed[row] += 1
            truncated[row] = elapsed[row] == limit
            running[row] = not (terminated[row] or truncated[row])
    return truncated


class CompiledBatch(Batch):
    def __init__(
        self, dynamics: Dynamics, twin: RandomizedEnv, parameters: Mapping[str, ParameterConfig], size: int
    ) -> None:
        """`twin` supplies the spaces, the time limit and the constants' own values."""
        self.size, self.max_episode_steps = size, time_limit(twin.env)
        self.observation_space, self.action_space = twin.env.observation_space, twin.env.action_space
        (self.nominal, self.allowed), self._dt = twin.described(), twin.dt
        self.columns = np.array([dynamics.constants.index(p.path or n) for n, p in parameters.items()], int)
        self.units = np.array([knob.unit for knob in twin.knobs.values()])
        self.dynamics = dynamics
        self.rows = Rows(
            constants=np.tile([float(getattr(twin.env.unwrapped, name)) for name in dynamics.constants], (size, 1)),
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
        self.rows.constants[chosen[:, None], self.columns] = values[chosen] * self.units
        self.rows.streams[chosen] = seeds[chosen]
        self._running[chosen] = True
        self.elapsed[chosen] = 0
        self.dynamics.reset(mask, self.rows)
        return RawObservation(self.rows.observations.copy())

    def step(self, actions: np.ndarray) -> StepResult:
        rewards, terminated, success = np.zeros(self.size), np.zeros(self.size, bool), self._unreported.copy()
        numbers = np.ascontiguousarray(actions, float).reshape(self.size, -1)
        self.dynamics.step(self._running, numbers, self.rows, rewards, terminated, success)
        truncated = keep_time(self._running, self.elapsed, self.max_episode_steps or -1, terminated)
        seen, names = RawObservation(self.rows.observations.copy()), self.dynamics.info_names
        info = dict(zip(names, self.rows.info.T.copy(), strict=True)) if names else None
        return StepResult(seen, rewards, terminated, truncated, success, info=info)

    def hold_constants(self, constants: np.ndarray) -> bool:
        first = len(self.columns) - len(constants)
        self.rows.constants[:, self.columns[first:]] = constants * self.units[first:]
        self.columns, self.units = self.columns[:first], self.units[:first]
        return True

    def halt(self) -> None:
        self._running[:] = False

    def get_state(self) -> np.ndarray:
        return self.rows.states.copy()

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        self.rows.states[mask] = states[mask]

    def step_seconds(self) -> float | None:
        return self._dt
