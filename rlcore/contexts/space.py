"""All randomized parameters of a run, and the conversion between contexts and physical values.

A *context* is one draw of all parameters, each on its own scale (linear, log or square root) and not clipped.
Distributions are over contexts. Simulators get *values*, which are in physical units and clipped to the bounds.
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
    """The randomized parameters of one run, with their bounds and their start and target distributions.

    Curricula draw *contexts*, in which each parameter is on its own scale (linear, log or square root), and `values`
    converts those to the physical values that a simulator gets. Arrays are float64 with shape (..., parameters), in the
    order of `names`. `low` and `high` are the physical bounds, which may be infinite.

    ```python
    space = ContextSpace({"mass": ParameterConfig(range=(0.1, 10), space="log")})
    contexts = space.draw_target(5, np.random.default_rng(0))  # logarithms, shape (5, 1)
    masses = space.values(contexts)
    ```
    """

    def __init__(
        self,
        parameters: Mapping[str, ParameterConfig],
        correlations: Correlations | None = None,
        *,
        redraw: bool = False,
        gaussian_ranges: bool = False,
        samples: Callable[[], Mapping[str, np.ndarray]] | None = None,
    ) -> None:
        """Build the space from the config's `parameters` and `correlations` sections.

        With `redraw`, draws outside the bounds are repeated before they are clipped. With `gaussian_ranges`, a `range`
        means a Gaussian target with the uniform distribution's moments. `samples` returns the columns of the target's
        samples file. It is called only when the target is first used, so a policy can be loaded without that file.
        """
        self.names = list(parameters)
        self.parameters = list(parameters.values())
        self.low, self.high = _ends([parameter.limits for parameter in self.parameters])
        self._correlations = correlations or Correlations()
        self._redraw, self._gaussian_ranges, self._samples = redraw, gaussian_ranges, samples

    @cached_property
    def start(self) -> Distribution:
        """The distribution of contexts from which a moving curriculum begins."""
        return self._marginals("start")

    @cached_property
    def target(self) -> Distribution:
        """The distribution of contexts on which the policy has to work and is evaluated."""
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
        """Each parameter's physical value without randomization, with shape (parameters,). Unknown ones are NaN."""
        return np.array([parameter.nominal for parameter in self.parameters], float)

    def base(self) -> np.ndarray:
        """Return physical values for a typical episode, with shape (parameters,).

        They are the nominal values clipped to `extent()`. The start distribution's mean replaces an unknown nominal
        value.
        """
        start = self.values(self.gaussian("start")[0])
        base = np.clip(np.where(np.isnan(self.nominal), start, self.nominal), *self.extent())
        discrete = [parameter.integer or bool(parameter.values) for parameter in self.parameters]
        return np.where(discrete, self.values(self.contexts(base)), base)

    def values(self, contexts: np.ndarray, *, clip: bool = True) -> np.ndarray:
        """Convert contexts to physical values of the same shape, clipped to the bounds unless `clip` is false."""
        values = self._by_column(ParameterConfig.to_value, contexts)
        return np.clip(values, self.low, self.high) if clip else values

    def band(self, mean: np.ndarray, std: np.ndarray, deviations: float = 2) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest physical values within `deviations` standard deviations of a mean context.

        `mean`, `std` and both results have shape (..., parameters).
        """
        low, high = mean - deviations * std, mean + deviations * std
        values = self.values(np.stack([low, np.clip(0, low, high), high]))  # on the sqrt scale, 0 is the minimum
        return values.min(0), values.max(0)

    def describe(self, values: np.ndarray) -> str:
        """Format physical `values`, with shape (parameters,), for a message, as in `mass=1.2, length=0.5`."""
        settings = (
            p.setting(value) if p.labels else f"{value:.6g}" for p, value in zip(self.parameters, values, strict=True)
        )
        parts = [f"{name}={setting}" for name, setting in zip(self.names, settings, strict=True)]
        shown = parts if len(parts) <= MANY else [*parts[:SHOWN], f"and {len(parts) - SHOWN} more"]
        return ", ".join(shown) or "with nothing varied"

    def contexts(self, values: np.ndarray) -> np.ndarray:
        """Convert physical values to contexts of the same shape."""
        return self._by_column(ParameterConfig.to_coordinate, values)

    def _by_column(self, convert: Callable[[ParameterConfig, np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
        result = np.empty(array.shape)
        for column, parameter in enumerate(self.parameters):
            result[..., column] = convert(parameter, array[..., column])
        return result

    def gaussian(self, which: Literal["start", "target"]) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gaussian over contexts that has the start's or the target's mean and covariance.

        The result is the mean, with shape (parameters,), and the covariance's Cholesky factor, with shape (parameters,
        parameters).
        """
        return getattr(self, which).gaussian()

    def target_band(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's lowest and highest physical values, each with shape (parameters,).

        For a Gaussian parameter they lie two standard deviations from the mean.
        """
        low, high = self.target.ends()
        return self.band((low + high) / 2, (high - low) / 2, deviations=1 - 1e-12)

    def draw(self, mean: np.ndarray, chol: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw contexts with shape (count, parameters) from the Gaussian with this mean and Cholesky factor."""
        return self._redrawn(lambda count: mean + rng.standard_normal((count, len(mean))) @ chol.T, count)

    def draw_start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw contexts with shape (count, parameters) from the start distribution."""
        return self._redrawn(lambda count: self.start.sample(count, rng), count)

    def draw_target(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw contexts with shape (count, parameters) from the target distribution."""
        return self._redrawn(lambda count: self.target.sample(count, rng), count)

    def _redrawn(self, sample: Callable[[int], np.ndarray], count: int) -> np.ndarray:
        """Call `sample` and, if `redraw` is set, redraw the contexts that are out of bounds.

        Any that remain out of bounds are clipped later, by `values`.
        """
        contexts = sample(count)
        for _ in range(MAX_REDRAWS if self._redraw else 0):
            values = self.values(contexts, clip=False)
            outside = ((values < self.low) | (values > self.high)).any(axis=1)
            if not outside.any():
                break
            contexts[outside] = sample(outside.sum())
        return contexts

    def box(self, needed_by: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds as contexts, each with shape (parameters,).

        If a parameter is unbounded, raise an `InputError` that names the curriculum `needed_by`.
        """
        for name, low in zip(self.names, self.low, strict=True):
            if not math.isfinite(low):
                raise InputError(f"parameters.{name}: the {needed_by} curriculum needs `bounds` or `range`.")
        return self.reach()

    def reach(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the intervals of `extent()` as the lowest and the highest context, each with shape (parameters,)."""
        return _ends([parameter.span(parameter.reach()) for parameter in self.parameters])

    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest physical values that training can be expected to use, each (parameters,).

        They are the bounds or, for an unbounded Gaussian, four standard deviations around its start and target.
        """
        return _ends([parameter.reach() for parameter in self.parameters])


def _ends(pairs: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Split (low, high) pairs, of which there may be none, into the lows and the highs."""
    low, high = np.reshape(pairs, (-1, 2)).T
    return low, high
