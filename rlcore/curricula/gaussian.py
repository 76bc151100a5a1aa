"""The coordinates in which the solver moves SPDR's Gaussian, with closed-form KL divergences and gradients."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dtrtri

from rlcore.contexts.gaussian import Gaussian, kl_to_standard


class GaussianChart:
    """A `solver.Chart` with coordinates for the Gaussians q = N(μ + Lu, (LB)(LB)ᵀ) around the current p = N(μ, LLᵀ).

    The coordinates are u (if `free_mean`) and the lower triangle of B (if `free_cov`), with B's diagonal stored as
    logarithms. The origin is p. In these coordinates KL(p ‖ q) is nearly spherical whatever the parameters' units, so
    the solver converges in a few dozen iterations.

    `contexts` are samples from p, with shape (episodes, d). `std_floor`, with shape (d,), is a lower limit on q's
    standard deviations.
    """

    def __init__(
        self,
        current: Gaussian,
        target: Gaussian,
        contexts: np.ndarray,
        *,
        free_mean: bool = True,
        free_cov: bool = True,
        std_floor: np.ndarray | None = None,
    ) -> None:
        self._current, self._dims = current, len(current.mean)
        self._rows, self._columns = np.tril_indices(self._dims if free_cov else 0)
        self._logarithmic = self._rows == self._columns
        self._shifts = self._dims if free_mean else 0
        self.size = self._shifts + len(self._rows)

        self._whitened = solve_triangular(current.chol, (contexts - current.mean).T, lower=True).T
        self._log_p = -0.5 * (self._whitened**2).sum(axis=1)
        self._spread = solve_triangular(target.chol, current.chol, lower=True)
        self._offset = solve_triangular(target.chol, current.mean - target.mean, lower=True)

        floor = np.zeros(self._dims) if std_floor is None or not free_cov else std_floor
        # A standard deviation that is already below its floor may stay there, but not shrink.
        variance_floor = np.minimum(floor**2, np.diag(current.cov))
        self._floored = current.chol[floor > 0] / np.sqrt(variance_floor[floor > 0, None])

    def distribution(self, x: np.ndarray) -> Gaussian:
        u, b = self._unpack(x)
        return Gaussian(self._current.mean + self._current.chol @ u, self._current.chol @ b)

    def target_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        u, b = self._unpack(x)
        mean, chol = self._offset + self._spread @ u, self._spread @ b
        by_b = self._spread.T @ chol - np.diag(1 / b.diagonal())
        return kl_to_standard(mean, chol), self._pack(self._spread.T @ mean, by_b, b)

    def step_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        u, b = self._unpack(x)
        inverse = dtrtri(b, lower=1)[0]
        shift = inverse @ u
        by_b = np.diag(1 / b.diagonal()) - inverse.T @ (inverse @ inverse.T + np.outer(shift, shift))
        return kl_to_standard(shift, inverse), self._pack(inverse.T @ shift, by_b, b)

    def log_ratios(self, x: np.ndarray) -> np.ndarray:
        b, _, residuals = self._residuals(x)
        return -0.5 * (residuals**2).sum(axis=1) - np.log(b.diagonal()).sum() - self._log_p

    def score(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        b, inverse, residuals = self._residuals(x)
        by_b = inverse.T @ (residuals.T * weights) @ residuals - np.diag(weights.sum() / b.diagonal())
        return self._pack(inverse.T @ (weights @ residuals), by_b, b)

    def margins(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return variance / floor² - 1 for each parameter that has a floor, and the Jacobian of those values."""
        _, b = self._unpack(x)
        rows = self._floored @ b
        gradients = [
            self._pack(np.zeros(self._dims), 2 * np.outer(before, after), b)
            for before, after in zip(self._floored, rows, strict=True)
        ]
        return (rows**2).sum(axis=1) - 1, np.reshape(gradients, (len(rows), self.size))

    def _residuals(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        u, b = self._unpack(x)
        inverse = dtrtri(b, lower=1)[0]
        return b, inverse, (self._whitened - u) @ inverse.T

    def _unpack(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        entries = x[self._shifts :]
        b = np.eye(self._dims)
        b[self._rows, self._columns] = np.where(self._logarithmic, np.exp(entries), entries)
        return x[: self._shifts] if self._shifts else np.zeros(self._dims), b

    def _pack(self, by_u: np.ndarray, by_b: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Convert gradients with respect to u and B into one gradient with respect to the chart's coordinates."""
        chain = np.where(self._logarithmic, b[self._rows, self._columns], 1.0)
        return np.concatenate([by_u[: self._shifts], by_b[self._rows, self._columns] * chain])


class DiagonalChart(GaussianChart):
    """A `GaussianChart` whose B is diagonal, so that a step only shifts and stretches the Gaussian.

    It is used for many parameters, where a full B would need a coordinate for every pair of them.
    """

    def __init__(self, current: Gaussian, target: Gaussian, contexts: np.ndarray, **options: Any) -> None:
        super().__init__(current, target, contexts, **options)
        self._scales = self._dims if self.size > self._shifts else 0
        self.size = self._shifts + self._scales
        self._stretch, self._log_volume = (self._spread**2).sum(0), np.log(self._spread.diagonal()).sum()

    def distribution(self, x: np.ndarray) -> Gaussian:
        u, log_b = self._split(x)
        return Gaussian(self._current.mean + self._current.chol @ u, self._current.chol * np.exp(log_b))

    def target_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        u, log_b = self._split(x)
        mean, variances = self._offset + self._spread @ u, self._stretch * np.exp(2 * log_b)
        distance = (mean @ mean + variances.sum() - self._dims) / 2 - self._log_volume - log_b.sum()
        return float(distance), self._join(self._spread.T @ mean, variances - 1)

    def step_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        u, log_b = self._split(x)
        precisions = np.exp(-2 * log_b)
        squares = (1 + u**2) * precisions
        return float(((squares - 1) / 2 + log_b).sum()), self._join(u * precisions, 1 - squares)

    def log_ratios(self, x: np.ndarray) -> np.ndarray:
        u, log_b = self._split(x)
        return -0.5 * (self._whitened - u) ** 2 @ np.exp(-2 * log_b) - log_b.sum() - self._log_p

    def score(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        u, log_b = self._split(x)
        offsets, precisions = self._whitened - u, np.exp(-2 * log_b)
        return self._join(weights @ offsets * precisions, weights @ offsets**2 * precisions - weights.sum())

    def margins(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = self._floored**2 * np.exp(2 * self._split(x)[1])
        return parts.sum(1) - 1, np.hstack([np.zeros((len(parts), self._shifts)), 2 * parts[:, : self._scales]])

    def _split(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        zero = np.zeros(self._dims)
        return x[: self._shifts] if self._shifts else zero, x[self._shifts :] if self._scales else zero

    def _join(self, by_u: np.ndarray, by_log_b: np.ndarray) -> np.ndarray:
        return np.concatenate([by_u[: self._shifts], by_log_b[: self._scales]])
