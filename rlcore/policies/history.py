"""Keep each environment's last few steps, as an array of shape (envs, steps, features) with the newest step first.

Entries that would lie before the episode's start are zero. These functions never change an array in place.
"""

import numpy as np


def cleared(history: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Return `history` with zeros for the environments where `first`, of shape (envs,), says that an episode begins."""
    if not first.any():
        return history
    history = history.copy()
    history[first] = 0
    return history


def pushed(history: np.ndarray, newest: np.ndarray) -> np.ndarray:
    """Return `history` with `newest`, of shape (envs, features), in front, and without its oldest step."""
    return np.concatenate([newest[:, None], history], axis=1)[:, :-1]
