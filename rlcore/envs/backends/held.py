"""A batch whose last parameters are constants, so that its callers only give the others."""

import numpy as np

from rlcore.envs.batch import Batch, RawObservation, StepResult


class HeldBatch(Batch):
    def __init__(self, inner: Batch, constants: np.ndarray) -> None:
        self.inner, self.size, self.max_episode_steps = inner, inner.size, inner.max_episode_steps
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.nominal, self.allowed, self._constants = inner.nominal, inner.allowed, np.tile(constants, (inner.size, 1))
        self.independent_rows, self.preferred_size = inner.independent_rows, inner.preferred_size

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        return self.inner.reset(mask, np.hstack([values, self._constants]), seeds)

    def step(self, actions: np.ndarray) -> StepResult:
        return self.inner.step(actions)

    def halt(self) -> None:
        self.inner.halt()

    def step_seconds(self) -> float | None:
        return self.inner.step_seconds()

    def render(self) -> np.ndarray:
        return self.inner.render()

    def close(self) -> None:
        self.inner.close()
