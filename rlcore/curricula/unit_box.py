"""Rescales contexts to the unit cube, so that distances between contexts weigh all parameters equally."""

import numpy as np

from rlcore.contexts.space import ContextSpace


class UnitBox:
    """Converts between contexts and positions in the unit cube, where each parameter's bounds are 0 and 1.

    All arrays have shape (..., parameters). An unbounded parameter uses `ContextSpace.reach` in place of bounds.
    """

    def __init__(self, space: ContextSpace) -> None:
        self._space = space
        self._low, high = space.reach()
        self._width = high - self._low
        self.dimensions = len(high)

    def shares(self, contexts: np.ndarray) -> np.ndarray:
        """Convert contexts to positions in the unit cube, clipped to [0, 1]."""
        return ((contexts - self._low) / self._width).clip(0, 1)

    def contexts(self, shares: np.ndarray) -> np.ndarray:
        """Convert positions in the unit cube to contexts."""
        return self._low + self._width * shares

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the target distribution, as positions in the unit cube with shape (count, parameters)."""
        return self.shares(self._space.draw_target(count, rng))

    def draw_anywhere(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw positions uniformly from the unit cube, with shape (count, parameters).

        A parameter whose config gives a `start` is drawn from that distribution instead.
        """
        has_start = [parameter.start is not None for parameter in self._space.parameters]
        return np.where(
            has_start, self.shares(self._space.draw_start(count, rng)), rng.random((count, self.dimensions))
        )
