"""Remembering each row's last few steps. A history is (rows, depth, width), newest first, and blank where it
would reach back past the episode's start. These functions never change one in place.
"""

import numpy as np


def cleared(history: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Blank in the rows whose episode begins now."""
    if not first.any():
        return history
    history = history.copy()
    history[first] = 0
    return history


def pushed(history: np.ndarray, newest: np.ndarray) -> np.ndarray:
    """With `newest` (rows, width) in front, and without the oldest entry."""
    return np.concatenate([newest[:, None], history], axis=1)[:, :-1]
