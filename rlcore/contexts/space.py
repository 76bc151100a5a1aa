"""The parameters of one run together, and the map between contexts and physical values.

A *context* is one draw of all parameters, each on its own scale (linear, log or square root)
and unclipped. Distributions are over contexts; simulators get *values*, which are physical and clipped.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rlcore.contexts.distributions import Distribution, Marginals, Samples
from rlcore.contexts.parameters import Correlations, ParameterConfig
from rlcore.contexts.screening import MANY, SHOWN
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
        gaussian_ranges: bool = False,
        samples: Callable[[], Mapping[str, np.ndarray]] | None = None,
    ) -> None:
        """`samples` reads the target's file, which a loaded policy never needs."""
        self.names = list(parameters)
        self.parameters = list(parameters.values())
        self.low, self.high = _ends([parameter.limits for parameter in self.parameters])
        self._correlations = correlations or Correlations()
        self._redraw, self._gaussian_ranges, self._samples = redraw, gaussian_ranges, samples

    @cached_property
    def start(self) -> Distribution:
        return self._marginals("start")

    @cached_property
    def target(self) -> Distribution:
        if self._samples is None:
            return self._marginals("target")
        columns = {self.names.index(name): values for name, values in self._samples().items()}
        for first, second, _ in self._correlations.target:
            if {first, second} & {self.names[index] for index in columns}:
                raise InputError(f"correlations.target: the samples already say how '{first}' goes with '{second}'.")
        rows = np.column_stack([self.parameters[index].to_coordinate(values) for index, values in columns.items()])
        return Samples(rows, list(columns), self._marginals("target"))

    def _marginals(self, which: Literal["start", "target"]) -> Marginals:
        marginals = [
            p.marginal(which)._replace(uniform=False)
            if self._gaussian_ranges and p.range and which == "target"
            else p.marginal(which)
            for p in self.parameters
        ]
        return Marginals(marginals, self._correlations.factor(which, self.names))

    @property
    def nominal(self) -> np.ndarray:
        return np.array([parameter.nominal for parameter in self.parameters], float)

    def base(self) -> np.ndarray:
        """The nominal values brought within reach; the start's mean where one is unknown."""
        start = self.values(self.gaussian("start")[0])
        base = np.clip(np.where(np.isnan(self.nominal), start, self.nominal), *self.extent())
        discrete = [parameter.integer or bool(parameter.values) for parameter in self.parameters]
        return np.where(discrete, self.values(self.contexts(base)), base)

    def values(self, contexts: np.ndarray, *, clip: bool = True) -> np.ndarray:
        values = self._by_column(ParameterConfig.to_value, contexts)
        return np.clip(values, self.low, self.high) if clip else values

    def band(self, mean: np.ndarray, std: np.ndarray, deviations: float = 2) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest values within so many deviations of `mean`."""
        low, high = mean - deviations * std, mean + deviations * std
        values = self.values(np.stack([low, np.clip(0, low, high), high]))  # a square is least at 0
        return values.min(0), values.max(0)

    def describe(self, values: np.ndarray) -> str:
        settings = (
            p.setting(value) if p.labels else f"{value:.6g}" for p, value in zip(self.parameters, values, strict=True)
        )
        parts = [f"{name}={setting}" for name, setting in zip(self.names, settings, strict=True)]
        shown = parts if len(parts) <= MANY else [*parts[:SHOWN], f"and {len(parts) - SHOWN} more"]
        return ", ".join(shown) or "with nothing varied"

    def contexts(self, values: np.ndarray) -> np.ndarray:
        return self._by_column(ParameterConfig.to_coordinate, values)

    def _by_column(self, convert: Callable[[ParameterConfig, np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
        result = np.empty(array.shape)
        for column, parameter in enumerate(self.parameters):
            result[..., column] = convert(parameter, array[..., column])
        return result

    def gaussian(self, which: Literal["start", "target"]) -> tuple[np.ndarray, np.ndarray]:
        """The mean and Cholesky factor of the Gaussian with that distribution's moments."""
        return getattr(self, which).gaussian()

    def target_band(self) -> tuple[np.ndarray, np.ndarray]:
        """The target's lowest and highest values; where it is Gaussian, within two deviations."""
        low, high = self.target.ends()
        return self.band((low + high) / 2, (high - low) / 2, deviations=1 - 1e-12)

    def draw(self, mean: np.ndarray, chol: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Gaussian contexts."""
        return self._redrawn(lambda count: mean + rng.standard_normal((count, len(mean))) @ chol.T, count)

    def draw_start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._redrawn(lambda count: self.start.sample(count, rng), count)

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._redrawn(lambda count: self.target.sample(count, rng), count)

    def _redrawn(self, sample: Callable[[int], np.ndarray], count: int) -> np.ndarray:
        """What is still out of bounds after the redraws is clipped by `values`."""
        contexts = sample(count)
        for _ in range(MAX_REDRAWS if self._redraw else 0):
            values = self.values(contexts, clip=False)
            outside = ((values < self.low) | (values > self.high)).any(axis=1)
            if not outside.any():
                break
            contexts[outside] = sample(outside.sum())
        return contexts

    def box(self, needed_by: str) -> tuple[np.ndarray, np.ndarray]:
        """The bounds as contexts, for distributions that cannot do without them."""
        for name, low in zip(self.names, self.low, strict=True):
            if not math.isfinite(low):
                raise InputError(f"parameters.{name}: the {needed_by} curriculum needs `bounds` or `range`.")
        return self.reach()

    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """`extent` as contexts."""
        return _ends([parameter.span(parameter.reach()) for parameter in self.parameters])

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's `reach`, as the lows and the highs."""
        return _ends([parameter.reach() for parameter in self.parameters])


def _ends(pairs: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Split (low, high) pairs, of which there may be none, into the lows and the highs."""
    low, high = np.reshape(pairs, (-1, 2)).T
    return low, high
