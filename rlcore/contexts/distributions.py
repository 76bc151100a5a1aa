"""The fixed distributions over contexts that a config defines: a run's start and its target.

All arrays hold contexts, which are parameter vectors on each parameter's own scale (linear, log or square root).
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from rlcore.contexts.parameters import Marginal

UNIFORM_REACH = math.sqrt(3)  # a uniform distribution's half-width, in standard deviations


class Distribution(Protocol):
    """A fixed probability distribution over contexts, which are vectors of the randomized parameters."""

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `count` contexts, with shape (count, parameters)."""

    def gaussian(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the Gaussian with this distribution's mean and covariance.

        The result is the mean, with shape (parameters,), and the covariance's Cholesky factor, with shape (parameters,
        parameters).
        """

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest context coordinates, each with shape (parameters,).

        For a Gaussian parameter they lie two standard deviations from the mean.
        """


class Marginals:
    """A distribution in which each parameter is Gaussian or uniform, and a Gaussian copula correlates the parameters.

    `correlation_factor` is the Cholesky factor of the correlation matrix, with shape (parameters, parameters).
    """

    def __init__(self, marginals: Sequence[Marginal], correlation_factor: np.ndarray) -> None:
        self._mean, self._std, self._uniform = np.reshape(marginals, (-1, 3)).T
        self._chol = self._std[:, None] * correlation_factor

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        offsets = rng.standard_normal((count, len(self._mean))) @ self._chol.T
        flattened = UNIFORM_REACH * self._std * (2 * ndtr(offsets / self._std) - 1)
        return self._mean + np.where(self._uniform, flattened, offsets)

    def gaussian(self) -> tuple[np.ndarray, np.ndarray]:
        return self._mean.copy(), self._chol.copy()

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        reach = np.where(self._uniform, UNIFORM_REACH, 2) * self._std
        return self._mean - reach, self._mean + reach


class Samples:
    """An empirical distribution that draws rows of a table of samples with replacement.

    `rows` has shape (samples, len(columns)) and supplies the parameters whose indices are in `columns`. The remaining
    parameters are drawn independently from `rest`.
    """

    def __init__(self, rows: np.ndarray, columns: Sequence[int], rest: Marginals) -> None:
        self._rows, self._columns, self._rest = rows, list(columns), rest

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        contexts = self._rest.sample(count, rng)
        contexts[:, self._columns] = self._rows[rng.integers(len(self._rows), size=count)]
        return contexts

    def gaussian(self) -> tuple[np.ndarray, np.ndarray]:
        mean, chol = self._rest.gaussian()
        cov, block = chol @ chol.T, np.ix_(self._columns, self._columns)
        # Adding a tiny share of the bounds' variance keeps the covariance regular if a column is constant.
        cov[block] = 1e-8 * cov[block] + np.cov(self._rows.T, ddof=0)
        mean[self._columns] = self._rows.mean(0)
        return mean, np.linalg.cholesky(cov)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._rest.ends()
        low[self._columns], high[self._columns] = self._rows.min(0), self._rows.max(0)
        return low, high
