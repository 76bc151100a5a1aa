"""Selects, among many randomized parameters, the few on which the episode return depends most."""

import numpy as np

MANY = 50
"""With more parameters than this, logs, plots and robustness maps cover only a selection of the parameters."""
SHOWN = 12
"""The number of parameters in that selection."""


def most_telling(contexts: np.ndarray, returns: np.ndarray, count: int) -> np.ndarray:
    """Return the indices, in ascending order, of the `count` parameters that best predict the episode return.

    `contexts` has shape (episodes, parameters) and `returns` has shape (episodes,). Each parameter is scored by the
    variance of the returns that a linear and a quadratic term in the parameter's rank explain.
    """
    centred = contexts.argsort(0, kind="stable").argsort(0) - (len(contexts) - 1) / 2
    explained = np.zeros(contexts.shape[1])
    for shape in (centred, centred**2 - (centred**2).mean(0)):
        explained += ((returns - returns.mean()) @ shape) ** 2 / (shape**2).sum(0)
    return np.sort(np.argsort(-explained * (np.ptp(contexts, axis=0) > 0), kind="stable")[:count])
