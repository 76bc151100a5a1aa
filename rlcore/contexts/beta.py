"""Formulas for a product of independent Beta distributions, which the DORAEMON curriculum uses.

A distribution over d parameters is an array of shape (d, 2) that holds each Beta's two shape parameters.
"""

import numpy as np
from scipy.special import betaln, digamma, polygamma


def expected_logs(shapes: np.ndarray) -> np.ndarray:
    """Return E[log x] and E[log(1 - x)] for each of d Beta distributions.

    Both `shapes` and the result have shape (d, 2).
    """
    return digamma(shapes) - digamma(shapes.sum(1, keepdims=True))


def fisher_information(shapes: np.ndarray) -> np.ndarray:
    """Return each Beta's Fisher information with respect to its two shape parameters, with shape (d, 2, 2).

    This matrix is also the Jacobian of `expected_logs`.
    """
    return polygamma(1, shapes)[:, :, None] * np.eye(2) - polygamma(1, shapes.sum(1))[:, None, None]


def beta_kl(first: np.ndarray, second: np.ndarray) -> float:
    """Return KL(first ‖ second) in nats, for two products of Betas whose shape parameters have shape (d, 2)."""
    return float((betaln(*second.T) - betaln(*first.T)).sum() + ((first - second) * expected_logs(first)).sum())
