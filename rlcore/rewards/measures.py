"""How far two rewards are apart once shaping and scale are taken out."""

import numpy as np

RANDOM_FEATURES = 200


def without_shaping(
    rewards: np.ndarray, states: np.ndarray, next_states: np.ndarray, done: np.ndarray, discount: float
) -> np.ndarray:
    """What is left of each column of `rewards` (n, k) after its best fit by a shaping term.

    This is the least-squares canonical form of Skalse et al. (STARC, 2024), on the transitions at
    hand: unlike EPIC it never needs the true reward of a transition that did not happen. The
    potential ranges over linear functions and smooth random features of the state.
    """
    rng, centre, scale = np.random.default_rng(0), states.mean(0), states.std(0) + 1e-6
    count = min(RANDOM_FEATURES, len(states) // 20)
    directions = rng.standard_normal((states.shape[1], count)) / np.sqrt(states.shape[1])
    phases = rng.uniform(0, 2 * np.pi, count)

    def potentials(rows: np.ndarray) -> np.ndarray:
        standard = (rows.astype(float) - centre) / scale
        return np.column_stack([np.ones(len(rows)), standard[:, :count], np.cos(standard @ directions + phases)])

    shaping = discount * ~done[:, None] * potentials(next_states) - potentials(states)
    return rewards - shaping @ np.linalg.lstsq(shaping, rewards, rcond=1e-9)[0]


def distance(first: np.ndarray, second: np.ndarray) -> float:
    """Half the distance between the two at unit length: 0 if alike, √½ if unrelated, 1 if opposite."""
    lengths = np.linalg.norm(first), np.linalg.norm(second)
    if min(lengths) < 1e-8 * np.sqrt(len(first)):
        return np.nan
    return float(np.linalg.norm(first / lengths[0] - second / lengths[1]) / 2)
