"""A task's mirror symmetry, as the way in which its observations and actions change when left and right are swapped."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Reflection(NamedTuple):
    """A map of vectors that swaps entries in pairs and negates some: entry i becomes `signs[i] * x[order[i]]`."""

    order: np.ndarray
    signs: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[..., self.order] * self.signs

    def is_own_inverse(self) -> bool:
        """Return whether applying the map twice changes nothing, as is true of any mirror."""
        counting = 1.0 + np.arange(len(self.order))
        return np.array_equal(self(self(counting)), counting)


def joined(parts: Iterable[Reflection]) -> Reflection:
    """Return the reflection of a vector that consists of the vectors of `parts`, laid end to end."""
    orders, signs = zip(*parts, strict=True)
    starts = np.cumsum([0, *map(len, orders[:-1])])
    return Reflection(np.concatenate([x + start for x, start in zip(orders, starts, strict=True)]), np.hstack(signs))


class Mirror(NamedTuple):
    """The reflections of the actor's flattened observation and of its action."""

    observation: Reflection
    action: Reflection
