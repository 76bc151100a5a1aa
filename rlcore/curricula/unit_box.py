"""Contexts as shares of the way across their bounds, so that distances weigh every parameter alike."""

import numpy as np

from rlcore.contexts.space import ContextSpace


class UnitBox:
    def __init__(self, space: ContextSpace) -> None:
        self._space = space
        self._low, high = space.reach()
        self._width = high - self._low
        self.dimensions = len(high)

    def shares(self, contexts: np.ndarray) -> np.ndarray:
        return ((contexts - self._low) / self._width).clip(0, 1)

    def contexts(self, shares: np.ndarray) -> np.ndarray:
        return self._low + self._width * shares

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.shares(self._space.draw_target(count, rng))

    def draw_anywhere(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform over the bounds, except that a parameter which is given a `start` follows that."""
        has_start = [parameter.start is not None for parameter in self._space.parameters]
        return np.where(
            has_start, self.shares(self._space.draw_start(count, rng)), rng.random((count, self.dimensions))
        )
