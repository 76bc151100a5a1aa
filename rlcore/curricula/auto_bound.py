"""Chooses the performance bound for `performance_bound: auto`.

The curriculum holds its start distribution while the policy begins to learn. The bound is then placed between a random
policy's return and the level that was reached. It either follows that level from then on, or stays fixed.
"""

from collections.abc import Sequence

import numpy as np

from rlcore.curricula.base import Outlook

FOLLOWING_SHARE, FIXED_SHARE = 0.8, 0.85
"""The position of the bound between a random policy's return (0) and the level that training reached (1)."""
HOLD_UNTIL = 0.2  # the fraction of the run before which no following bound is chosen
RANDOM_EPISODES = 20
WINDOW = 3
LEVEL_GAIN = 0.05
LATEST_PROGRESS = 0.4


def chance_gain(returns: np.ndarray) -> float:
    """Return how far the mean of `returns`, with shape (episodes,), could exceed a random policy's by luck alone.

    This is three standard errors of the difference between the two means.
    """
    return 3 * float(returns.std()) * (1 / RANDOM_EPISODES + 1 / len(returns)) ** 0.5


def following_bound(last: float | None, returns: np.ndarray, outlook: Outlook) -> float | None:
    """Return the bound that follows the best mean return so far, or None if it is too early to choose one.

    `last` is the previous result, and `returns` holds the latest episodes' returns, with shape (episodes,).
    """
    lead = float(returns.mean()) - outlook.random_return
    bound = outlook.random_return + FOLLOWING_SHARE * lead
    if last is not None:
        return max(last, bound)
    return bound if outlook.progress >= HOLD_UNTIL and lead > chance_gain(returns) else None


def fixed_bound(returns: Sequence[float], random_return: float, progress: float, chance: float) -> float | None:
    """Return the bound to keep for the rest of the run, or None if it is too early to choose one.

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
    return random_return + FIXED_SHARE * gained
