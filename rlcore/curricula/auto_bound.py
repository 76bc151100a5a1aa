"""`performance_bound: auto`: train on the start distribution until the return levels off, then choose."""

from collections.abc import Sequence

import numpy as np

SHARE = 0.85
"""Where the bound lies, from the random policy's return (0) to the level reached (1)."""
RANDOM_EPISODES = 20
WINDOW = 3
LEVEL_GAIN = 0.05
LATEST_PROGRESS = 0.4


def chance_gain(returns: np.ndarray) -> float:
    """How far the mean of these episodes could exceed random play's by luck: three standard errors."""
    return 3 * float(returns.std()) * (1 / RANDOM_EPISODES + 1 / len(returns)) ** 0.5


def choose_bound(returns: Sequence[float], random_return: float, progress: float, chance: float) -> float | None:
    """The bound, given each iteration's mean return so far; None while they are still rising.

    They have levelled off when the last `WINDOW` beat the `WINDOW` before by less than `LEVEL_GAIN`
    of the way from random play. Past `LATEST_PROGRESS` of the run, the curriculum needs the rest,
    and any gain above `chance` will do.
    """
    level = float(np.mean(returns[-WINDOW:]))
    gained = level - random_return
    levelled = False
    if len(returns) >= 2 * WINDOW:
        # A learner that has not got going is level too, but is still within noise of random play.
        has_learned = gained > max(3 * np.std(returns[-WINDOW:]), 0.25 * abs(random_return))
        levelled = bool(has_learned and level - np.mean(returns[-2 * WINDOW : -WINDOW]) < LEVEL_GAIN * gained)
    if not levelled and (progress < LATEST_PROGRESS or gained <= chance):
        return None
    return random_return + SHARE * gained
