"""Independent Beta distributions, as shapes (d, 2)."""

import numpy as np
from scipy.special import betaln, digamma, polygamma


def expected_logs(shapes: np.ndarray) -> np.ndarray:
    """E[log x] and E[log(1 - x)] under Betas with `shapes` (d, 2)."""
    return digamma(shapes) - digamma(shapes.sum(1, keepdims=True))


def fisher_information(shapes: np.ndarray) -> np.ndarray:
    """(d, 2, 2): the derivative of `expected_logs`."""
    return polygamma(1, shapes)[:, :, None] * np.eye(2) - polygamma(1, shapes.sum(1))[:, None, None]


def beta_kl(first: np.ndarray, second: np.ndarray) -> float:
    """KL(first ‖ second), summed over the parameters."""
    return float((betaln(*second.T) - betaln(*first.T)).sum() + ((first - second) * expected_logs(first)).sum())
