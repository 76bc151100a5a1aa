"""Running statistics, for normalising observations and rewards."""

import math
from typing import NamedTuple

import numpy as np

from rlcore.support.jit import kernel

CLIP = 10.0
ROUNDING = 2e-7  # of float32, as a share of the value


def new_moments(size: int) -> np.ndarray:
    """(3, size): the count, the mean and the population variance of each column."""
    return np.stack([np.zeros(size), np.zeros(size), np.ones(size)])


@kernel
def update_moments(moments: np.ndarray, batch: np.ndarray) -> None:
    """Pool `batch` (n, size) into `moments`, by Chan's formula."""
    rows = len(batch)
    for column in range(batch.shape[1]):
        total = squares = 0.0
        for row in range(rows):
            total += batch[row, column]
        for row in range(rows):
            squares += (batch[row, column] - total / rows) ** 2
        count, mean, variance = moments[0, column], moments[1, column], moments[2, column]
        gap, pooled = total / rows - mean, count + rows
        moments[0, column] = pooled
        moments[1, column] = mean + gap * rows / pooled
        moments[2, column] = (variance * count + squares + gap * gap * count * rows / pooled) / pooled


@kernel
def inverse_deviation(mean: float, variance: float, epsilon: float) -> float:
    """0 for what has never varied: no weight on it has been trained, so any change in use would only be noise."""
    if not epsilon and variance <= (ROUNDING * mean) ** 2:
        return 0.0
    return 1 / math.sqrt(variance + epsilon)


@kernel
def normalise(moments: np.ndarray, batch: np.ndarray, epsilon: float) -> np.ndarray:
    """Standardise and clip `batch`, which may have only the leading columns; unchanged before any update."""
    result = np.empty(batch.shape, np.float32)
    for column in range(batch.shape[1]):
        mean, scale = moments[1, column], inverse_deviation(moments[1, column], moments[2, column], epsilon)
        limit = CLIP if moments[0, column] else math.inf
        for row in range(len(batch)):
            result[row, column] = min(max((batch[row, column] - mean) * scale, -limit), limit)
    return result


@kernel
def history_differences(batch: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each earlier observation becomes the step from it to the next; a blank one, from before the episode, stays so.

    `columns` is `Spaces.observation_columns`. Neighbouring observations are nearly equal, so what tells one mass
    from another would otherwise be a thousandth of each input's spread.
    """
    result = batch.copy()
    for row in range(len(batch)):
        for step in range(1, len(columns)):
            blank = True
            for column in columns[step]:
                blank = blank and batch[row, column] == 0
            for feature in range(0 if blank else columns.shape[1]):
                result[row, columns[step, feature]] = (
                    batch[row, columns[step - 1, feature]] - batch[row, columns[step, feature]]
                )
    return result


class Scaler(NamedTuple):
    """From a view's inputs to a network's."""

    moments: np.ndarray
    epsilon: float
    history_columns: np.ndarray
    """For `history_differences`; with one row, it leaves the inputs alone."""


@kernel
def scaled(scaler: Scaler, batch: np.ndarray, learn: bool) -> np.ndarray:
    """With `learn`, the moments take `batch` in first."""
    if len(scaler.history_columns) > 1:
        batch = history_differences(batch, scaler.history_columns)
    if learn:
        update_moments(scaler.moments, batch)
    return normalise(scaler.moments, batch, scaler.epsilon)
