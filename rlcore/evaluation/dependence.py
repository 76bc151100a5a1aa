"""Telling which differences along a curve or across a map are real, and which are within the noise of its episodes.

Throughout, `scores` has the shape (values, episodes) for a curve and (values, values, episodes) for a map. Episode i
has the same seed in every cell. A cell in which the simulator broke is NaN.
"""

import math

import numpy as np

from rlcore.evaluation.statistics import half_width

SHUFFLES = 999
FALSE_ALARMS = 0.01
"""The largest share of the parameters without any effect that `depends_on` takes to have one."""


def depends_on(scores: np.ndarray, axis: int) -> bool:
    """Return whether the scores differ along `axis` by more than chance, by a permutation test.

    If a parameter has no effect, shuffling each episode's scores among its values changes nothing. The test looks both
    for an effect on average, and for one that changes with a map's other parameter.
    """
    lines = np.moveaxis(scores, axis, -2).reshape(-1, scores.shape[axis], scores.shape[-1])
    rng, deviations = np.random.default_rng(0), np.zeros((1 + SHUFFLES, *lines.shape[:2]))
    for number, line in enumerate(lines):
        if (intact := ~np.isnan(line).any(1)).sum() > 1:
            centred = line[intact] - line[intact].mean(0)
            means = [centred.mean(1), *(rng.permuted(centred, axis=0).mean(1) for _ in range(SHUFFLES))]
            deviations[:, number, intact] = means
    spreads = np.array([(deviations.sum(1) ** 2).sum(1), (deviations**2).sum((1, 2))])
    as_large = (spreads >= spreads[:, :1] * (1 - 1e-9)).mean(1)
    return bool(as_large.min() <= FALSE_ALARMS / 2)


def noise(scores: np.ndarray) -> float:
    """Return the difference between two cells' means that chance typically exceeds one time in twenty.

    Whatever an episode's seed adds to every cell alike cancels. The result is NaN with one episode, or with one cell.
    """
    cells = scores.reshape(-1, scores.shape[-1])
    if len(cells := cells[~np.isnan(cells).any(1)]) < 2:
        return math.nan
    variance = (cells - cells.mean(0)).var(1).sum() / (len(cells) - 1)
    return float(half_width(math.sqrt(2 * variance), cells.shape[1]))
