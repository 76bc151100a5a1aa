"""DORAEMON (Tiboni et al., 2024), which maximises the entropy of Beta distributions subject to a success rate."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import betaincinv, betaln

from rlcore.contexts.beta import beta_kl, expected_logs, fisher_information
from rlcore.contexts.space import ContextSpace
from rlcore.curricula.paced import Paced, PacedConfig
from rlcore.support.settings import Initial


class BetaChart:
    """The `solver.Chart` of a product of Beta distributions: the coordinates in which the solver moves it.

    The point x stands for the shape parameters with log(shapes) = log(current shapes) + W x, where W whitens the
    current distribution's Fisher information. The target is the uniform distribution.
    """

    def __init__(self, shapes: np.ndarray, fractions: np.ndarray) -> None:
        """Centre the chart on the Betas with `shapes` (d, 2).

        `fractions` (episodes, d) holds the sampled contexts, scaled so that the bounds are 0 and 1.
        """
        self._shapes, self.size = shapes, shapes.size
        information = fisher_information(shapes) * shapes[:, :, None] * shapes[:, None, :]
        self._whitening = np.linalg.inv(np.linalg.cholesky(information)).swapaxes(1, 2)
        inside = fractions.clip(1e-12, 1 - 1e-12)
        self._logs = np.stack([np.log(inside), np.log1p(-inside)], axis=-1)

    def distribution(self, x: np.ndarray) -> np.ndarray:
        return self._shapes * np.exp(np.einsum("dij,dj->di", self._whitening, x.reshape(-1, 2)))

    def target_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        shapes = self.distribution(x)
        by_shapes = np.einsum("dij,dj->di", fisher_information(shapes), shapes - 1)
        return beta_kl(shapes, np.ones_like(shapes)), self._chain(by_shapes, shapes)

    def step_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        shapes = self.distribution(x)
        return beta_kl(self._shapes, shapes), self._chain(expected_logs(shapes) - expected_logs(self._shapes), shapes)

    def log_ratios(self, x: np.ndarray) -> np.ndarray:
        shapes = self.distribution(x)
        return (self._logs * (shapes - self._shapes)).sum((1, 2)) - (betaln(*shapes.T) - betaln(*self._shapes.T)).sum()

    def score(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shapes = self.distribution(x)
        return self._chain(np.tensordot(weights, self._logs - expected_logs(shapes), 1), shapes)

    def margins(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(0), np.zeros((0, self.size))

    def _chain(self, by_shapes: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Convert a gradient with respect to the shape parameters into one with respect to the chart's coordinates."""
        return np.einsum("di,dij->dj", by_shapes * shapes, self._whitening).ravel()


class DoraemonConfig(PacedConfig):
    """The settings of the `doraemon` curriculum."""

    under_own_bound: ClassVar = PacedConfig.under_own_bound | {"concentration": 100.0}

    success_rate: float | None = Field(0.5, gt=0, le=1)
    """The fraction of episodes that must succeed. With null, the mean return must meet `performance_bound` instead."""
    kl_step: float = Field(0.1, gt=0)
    """The largest KL(old ‖ new) between the distributions of consecutive iterations. Published values range from 0.001
    to 0.1.
    """
    below_bound: Literal["hold", "ease_first", "ease"] = "ease"
    """Selects what happens while performance is below its bound: `hold` stays put, `ease` moves to easier contexts, and
    `ease_first` does so only until the bound has been met once.
    """
    concentration: Annotated[float, Initial] = Field(1.5, ge=1, le=1e6)
    """Both shape parameters of the initial Beta distributions, which are centred between the bounds. Raise it to start
    narrower. If you give the bound, the default is 100.
    """


class Doraemon(Paced[np.ndarray]):
    """A curriculum of independent Beta distributions that widen toward uniform while enough episodes succeed.

    `distribution` holds their shape parameters, with shape (parameters, 2).
    """

    Config = DoraemonConfig
    destination = "a uniform distribution over the bounds"
    band_meaning = "mean and middle 95%"

    def __init__(self, config: DoraemonConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self._low, high = space.box(config.kind)
        self._width = high - self._low
        self.distribution = np.full((len(high), 2), float(config.concentration))

    def draw_own(self, count: int, rng: np.random.Generator) -> np.ndarray:
        a, b = self.distribution.T
        return self._low + self._width * rng.beta(a, b, (count, len(a)))

    def own_moments(self) -> tuple[np.ndarray, np.ndarray]:
        total = self.distribution.sum(1)
        share = self.distribution[:, 0] / total
        return self._low + self._width * share, np.diag(self._width**2 * share * (1 - share) / (total + 1))

    def own_band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share = (mean - self._low) / self._width
        total = share * (1 - share) * (self._width / std) ** 2 - 1
        low, high = (
            self._low + self._width * betaincinv(share * total, (1 - share) * total, q) for q in (0.025, 0.975)
        )
        return self.space.values(low), self.space.values(high)

    def chart(self, contexts: np.ndarray) -> BetaChart:
        return BetaChart(self.distribution, (contexts - self._low) / self._width)

    def save(self) -> dict[str, Any]:
        return super().save() | {"shapes": self.distribution.tolist()}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self.distribution = np.array(state["shapes"])
