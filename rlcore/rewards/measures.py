"""Measures the distance between two reward functions, ignoring potential shaping and scale."""

import numpy as np

RANDOM_FEATURES = 200


def without_shaping(
    rewards: np.ndarray, states: np.ndarray, next_states: np.ndarray, done: np.ndarray, discount: float
) -> np.ndarray:
    """Subtract from each reward function its best-fitting potential shaping term, and return the remainders.

    `rewards` and the result have shape (transitions, reward functions). `states` and `next_states` have shape
    (transitions, features), and `done` has shape (transitions,).

    This is the least-squares canonical form of Skalse et al. (STARC, 2024), on the given transitions. Unlike EPIC, it
    never needs the true reward of a transition that did not happen. The potential is a linear function of the state and
    of smooth random features of it.
    """
    rng, centre, scale = np.random.default_rng(0), states.mean(0), states.std(0) + 1e-6
    count = min(RANDOM_FEATURES, len(states) // 20)
    directions = rng.standard_normal((states.shape[1], count)) / np.sqrt(states.shape[1])
    phases = rng.uniform(0, 2 * np.pi, count)

    def potentials(batch: np.ndarray) -> np.ndarray:
        standard = (batch.astype(float) - centre) / scale
        return np.column_stack([np.ones(len(batch)), standard[:, :count], np.cos(standard @ directions + phases)])

    shaping = discount * ~done[:, None] * potentials(next_states) - potentials(states)
    return rewards - shaping @ np.linalg.lstsq(shaping, rewards, rcond=1e-9)[0]


def distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return half the Euclidean distance between two reward vectors, with shape (transitions,), scaled to unit length.

    The result is 0 if they are proportional, √½ if they are orthogonal, 1 if they are opposite, and NaN if either is
    zero.
    """
    lengths = np.linalg.norm(first), np.linalg.norm(second)
    if min(lengths) < 1e-8 * np.sqrt(len(first)):
        return np.nan
    return float(np.linalg.norm(first / lengths[0] - second / lengths[1]) / 2)
