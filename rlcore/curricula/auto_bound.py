"""Chooses the performance bound for `performance_bound: auto`.

The curriculum holds its start distribution until the return levels off. The bound is then placed between a random
policy's return and the level that was reached.
"""

from collections.abc import Sequence

import numpy as np

SHARE = 0.85
"""The position of the bound between a random policy's return (0) and the level that training reached (1)."""
RANDOM_EPISODES = 20
WINDOW = 3
LEVEL_GAIN = 0.05
LATEST_PROGRESS = 0.4


def chance_gain(returns: np.ndarray) -> float:
    """Return how far the mean of `returns`, with shape (episodes,), could exceed a random policy's by luck alone.

    This is three standard errors of the difference between the two means.
    """
    return 3 * float(returns.std()) * (1 / RANDOM_EPISODES + 1 / len(returns)) ** 0.5


def choose_bound(returns: Sequence[float], random_return: float, progress: float, chance: float) -> float | None:
    """Return the automatic performance bound, or None if it is too early to choose one.

    `returns` holds each iteration's mean return so far, and `progress` is the fraction of the run that is done.

    The bound is chosen once the returns level off: the last `WINDOW` iterations improve on the `WINDOW` before them by
    less than `LEVEL_GAIN` of their lead over `random_return`. After `LATEST_PROGRESS` the curriculum needs the rest of
    the run, so any lead greater than `chance` is enough.
    """
    level = float(np.mean(returns[-WINDOW:]))
    gained = level - random_return
    levelled = False
    if len(returns) >= 2 * WINDOW:
        # The returns of a learner that has not started to learn are flat too, but within noise of random play.
        has_learned = gained > max(3 * np.std(returns[-WINDOW:]), 0.25 * abs(random_return))
        levelled = bool(has_learned and level - np.mean(returns[-2 * WINDOW : -WINDOW]) < LEVEL_GAIN * gained)
    if not levelled and (progress < LATEST_PROGRESS or gained <= chance):
        return None
    return random_return + SHARE * gained
