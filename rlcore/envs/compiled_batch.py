"""A batch whose rows all step in one compiled call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import gymnasium
import numpy as np

from rlcore.compiled import kernel
from rlcore.envs.batch import Batch, Outcome, Seen
from rlcore.envs.parameters import ParameterConfig


@dataclass(frozen=True)
class Dynamics:
    """A compiled twin of a Gymnasium environment. Every array is batch first."""

    constants: tuple[str, ...]
    """The twin's attributes that the kernels read, in the order of their columns."""
    state_size: int
    reset: Callable[..., None]
    """(mask, constants, streams, states, observations)"""
    step: Callable[..., None]
    """(running, actions, constants, streams, states, observations, rewards, terminated, success)"""


@kernel
def _keep_time(running: np.ndarray, elapsed: np.ndarray, limit: int, terminated: np.ndarray) -> np.ndarray:
    truncated = np.zeros(len(running), np.bool_)
    for row in range(len(running)):
        if running[row]:
            elapsed[row] += 1
            truncated[row] = elapsed[row] == limit
            running[row] = not (terminated[row] or truncated[row])
    return truncated


class CompiledBatch(Batch):
    def __init__(
        self, dynamics: Dynamics, twin: gymnasium.Env, parameters: Mapping[str, ParameterConfig], size: int
    ) -> None:
        """`twin` supplies the spaces, the time limit and the constants' own values."""
        self.size = size
        self.observation_space, self.action_space = twin.observation_space, twin.action_space
        self.max_episode_steps = twin.spec.max_episode_steps if twin.spec else None
        own = np.array([getattr(twin.unwrapped, name) for name in dynamics.constants], float)
        self._columns = np.array([dynamics.constants.index(p.path or n) for n, p in parameters.items()], int)
        relative = np.array([parameter.relative for parameter in parameters.values()], bool)
        self._scales = np.where(relative, own[self._columns], 1.0)
        self.nominal = dict(zip(parameters, np.where(relative, 1.0, own[self._columns]).tolist(), strict=True))

        self._dynamics = dynamics
        self._constants = np.tile(own, (size, 1))
        self.states = np.zeros((size, dynamics.state_size))
        self._observations = np.zeros((size, *(self.observation_space.shape or ())), np.float32)
        self._streams = np.zeros(size, np.uint64)
        self._running = np.zeros(size, bool)
        self._elapsed = np.zeros(size, np.int64)
        self._unreported = np.full(size, np.nan)

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> Seen:
        rows = mask.nonzero()[0]
        self._constants[rows[:, None], self._columns] = values[rows] * self._scales
        self._streams[rows] = seeds[rows]
        self._running[rows] = True
        self._elapsed[rows] = 0
        self._dynamics.reset(mask, self._constants, self._streams, self.states, self._observations)
        return Seen(self._observations.copy())

    def step(self, actions: np.ndarray) -> Outcome:
        rewards, terminated, success = np.zeros(self.size), np.zeros(self.size, bool), self._unreported.copy()
        simulator = self._constants, self._streams, self.states, self._observations
        self._dynamics.step(self._running, actions, *simulator, rewards, terminated, success)
        truncated = _keep_time(self._running, self._elapsed, self.max_episode_steps or -1, terminated)
        return Outcome(Seen(self._observations.copy()), rewards, terminated, truncated, success)

    def halt(self) -> None:
        self._running[:] = False
