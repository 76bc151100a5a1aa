"""Among many parameters, finding the few on which the return depends."""

import numpy as np

MANY = 50
"""With more parameters than this, logs, plots and maps stop covering every one and every pair."""
SHOWN = 12


def most_telling(contexts: np.ndarray, returns: np.ndarray, count: int) -> np.ndarray:
    """The columns, in rising order, whose ranks best explain the returns by a line and a parabola."""
    centred = contexts.argsort(0, kind="stable").argsort(0) - (len(contexts) - 1) / 2
    explained = np.zeros(contexts.shape[1])
    for shape in (centred, centred**2 - (centred**2).mean(0)):
        explained += ((returns - returns.mean()) @ shape) ** 2 / (shape**2).sum(0)
    return np.sort(np.argsort(-explained * (np.ptp(contexts, axis=0) > 0), kind="stable")[:count])
