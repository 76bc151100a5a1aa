"""Distributions of contexts that stay as they are: a run's start and its target. Arrays are (..., parameters)."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from rlcore.contexts.parameters import Marginal

UNIFORM_REACH = math.sqrt(3)  # from a uniform distribution's mean to its ends, in deviations


class Distribution(Protocol):
    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def gaussian(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and Cholesky factor of the Gaussian with the same moments."""

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's lowest and highest coordinate; for a Gaussian, two deviations from its mean."""


class Marginals:
    """Each parameter is Gaussian or uniform, and a Gaussian copula ties them together."""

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
    """Rows drawn at random give the parameters in `columns`. Any others come from `rest`, independently."""

    def __init__(self, rows: np.ndarray, columns: Sequence[int], rest: Marginals) -> None:
        self._rows, self._columns, self._rest = rows, list(columns), rest

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        contexts = self._rest.sample(count, rng)
        contexts[:, self._columns] = self._rows[rng.integers(len(self._rows), size=count)]
        return contexts

    def gaussian(self) -> tuple[np.ndarray, np.ndarray]:
        mean, chol = self._rest.gaussian()
        cov, block = chol @ chol.T, np.ix_(self._columns, self._columns)
        # A little of the bounds' own variance keeps a constant column from making it singular.
        cov[block] = 1e-8 * cov[block] + np.cov(self._rows.T, ddof=0)
        mean[self._columns] = self._rows.mean(0)
        return mean, np.linalg.cholesky(cov)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._rest.ends()
        low[self._columns], high[self._columns] = self._rows.min(0), self._rows.max(0)
        return low, high
