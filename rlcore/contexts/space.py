"""The parameters of one run together, and the map between contexts and physical values.

A *context* is one draw of all parameters, each on its own scale (linear, log or square root)
and unclipped. Distributions are over contexts; simulators get *values*, which are physical and clipped.
"""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from rlcore.contexts.parameters import Correlations, ParameterConfig
from rlcore.errors import InputError

MAX_REDRAWS = 100


class ContextSpace:
    """The parameters of one run, in the config's order. Arrays are (..., parameters), float64."""

    def __init__(
        self,
        parameters: Mapping[str, ParameterConfig],
        correlations: Correlations | None = None,
        *,
        redraw: bool = False,
    ) -> None:
        self.names = list(parameters)
        self.parameters = list(parameters.values())
        self.low, self.high = np.array([parameter.limits for parameter in self.parameters]).T
        self._correlations = correlations or Correlations()
        self._redraw = redraw

    @property
    def nominal(self) -> np.ndarray:
        return np.array([parameter.nominal for parameter in self.parameters], float)

    def base(self) -> np.ndarray:
        """The nominal values brought within reach; the start's mean where one is unknown."""
        start = self.values(self.gaussian("start")[0])
        return np.clip(np.where(np.isnan(self.nominal), start, self.nominal), *self.extent())

    def values(self, contexts: np.ndarray, *, clip: bool = True) -> np.ndarray:
        values = np.stack([p.to_value(contexts[..., i]) for i, p in enumerate(self.parameters)], axis=-1)
        return np.clip(values, self.low, self.high) if clip else values

    def band(self, mean: np.ndarray, std: np.ndarray, deviations: float = 2) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest values within so many deviations of `mean`."""
        low, high = mean - deviations * std, mean + deviations * std
        values = self.values(np.stack([low, np.clip(0, low, high), high]))  # a square is least at 0
        return values.min(0), values.max(0)

    def contexts(self, values: np.ndarray) -> np.ndarray:
        return np.stack([p.to_coordinate(values[..., i]) for i, p in enumerate(self.parameters)], axis=-1)

    def gaussian(self, which: Literal["start", "target"]) -> tuple[np.ndarray, np.ndarray]:
        """Mean and Cholesky factor."""
        normals = [parameter.normal(which) for parameter in self.parameters]
        stds = np.array([[normal.std] for normal in normals])
        return np.array([normal.mean for normal in normals]), stds * self._correlations.factor(which, self.names)

    def draw(self, mean: np.ndarray, chol: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Gaussian contexts. What is still out of bounds after the redraws is clipped by `values`."""
        contexts = mean + rng.standard_normal((count, len(mean))) @ chol.T
        for _ in range(MAX_REDRAWS if self._redraw else 0):
            values = self.values(contexts, clip=False)
            outside = ((values < self.low) | (values > self.high)).any(axis=1)
            if not outside.any():
                break
            contexts[outside] = mean + rng.standard_normal((outside.sum(), len(mean))) @ chol.T
        return contexts

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.draw(*self.gaussian("target"), count, rng)

    def box(self, needed_by: str) -> tuple[np.ndarray, np.ndarray]:
        """The bounds as contexts, for distributions that cannot do without them."""
        for name, low in zip(self.names, self.low, strict=True):
            if not math.isfinite(low):
                raise InputError(f"parameters.{name}: the {needed_by} curriculum needs `bounds` or `range`.")
        return self.contexts(self.low), self.contexts(self.high)

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's `reach`, as the lows and the highs."""
        low, high = np.array([parameter.reach() for parameter in self.parameters]).T
        return low, high
