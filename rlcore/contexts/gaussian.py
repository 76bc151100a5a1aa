"""A multivariate Gaussian with a full covariance, and its KL divergence."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from rlcore.errors import InputError


@dataclass(frozen=True, eq=False)
class Gaussian:
    """An immutable multivariate Gaussian, N(mean, chol · cholᵀ).

    `mean` has shape (d,). `chol` is the covariance's Cholesky factor, with shape (d, d), and must be lower triangular
    with a positive diagonal. Both are stored as float64.

    ```python
    wide, narrow = Gaussian([0, 0], np.eye(2)), Gaussian([3, 0], 0.1 * np.eye(2))
    narrow.kl(wide)
    ```
    """

    mean: np.ndarray
    chol: np.ndarray

    def __post_init__(self) -> None:
        mean, chol = np.array(self.mean, float), np.array(self.chol, float)
        if mean.ndim != 1 or chol.shape != (len(mean), len(mean)):
            raise InputError(f"Expected a mean (d,) and a factor (d, d), got {mean.shape} and {chol.shape}.")
        if not (np.isfinite(mean).all() and np.isfinite(chol).all()):
            raise InputError("A Gaussian's mean and Cholesky factor must be finite.")
        if np.triu(chol, 1).any() or (np.diag(chol) <= 0).any():
            raise InputError("A Cholesky factor must be lower triangular with a positive diagonal.")
        object.__setattr__(self, "mean", mean)
        object.__setattr__(self, "chol", chol)

    @property
    def cov(self) -> np.ndarray:
        """The covariance matrix, with shape (d, d)."""
        return self.chol @ self.chol.T

    def kl(self, other: "Gaussian") -> float:
        """Return the divergence KL(self ‖ other), in nats."""
        spread = solve_triangular(other.chol, self.chol, lower=True)
        shift = solve_triangular(other.chol, self.mean - other.mean, lower=True)
        return kl_to_standard(shift, spread)


def kl_to_standard(mean: np.ndarray, chol: np.ndarray) -> float:
    """Return the KL divergence from N(m, LLᵀ) to the standard normal: ½(|L|² + |m|² - d) - Σ log Lᵢᵢ.

    `mean` is m, with shape (d,), and `chol` is the lower-triangular L, with shape (d, d).
    """
    return float((np.vdot(chol, chol) + mean @ mean - len(mean)) / 2 - np.log(chol.diagonal()).sum())
