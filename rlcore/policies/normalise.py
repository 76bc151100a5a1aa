"""Running means and variances, and the normalisation of observations and rewards with them."""

import math
from typing import NamedTuple

import numpy as np

from rlcore.support.jit import kernel

CLIP = 10.0
"""Normalised values are clipped to this many standard deviations."""
ROUNDING = 2e-7
"""The relative rounding error of float32. A column whose deviation is below this share of its mean is constant."""


def new_moments(size: int) -> np.ndarray:
    """Return the statistics of `size` columns that have seen no data, with shape (3, size).

    The three rows hold each column's count, mean and population variance, which begin at 0, 0 and 1.
    """
    return np.stack([np.zeros(size), np.zeros(size), np.ones(size)])


@kernel
def update_moments(moments: np.ndarray, batch: np.ndarray) -> None:
    """Add `batch`, of shape (samples, size), to `moments` in place, by Chan's formula for pooled variances."""
    samples = len(batch)
    for column in range(batch.shape[1]):
        total = squares = 0.0
        for sample in range(samples):
            total += batch[sample, column]
        for sample in range(samples):
            squares += (batch[sample, column] - total / samples) ** 2
        count, mean, variance = moments[0, column], moments[1, column], moments[2, column]
        gap, pooled = total / samples - mean, count + samples
        moments[0, column] = pooled
        moments[1, column] = mean + gap * samples / pooled
        moments[2, column] = (variance * count + squares + gap * gap * count * samples / pooled) / pooled


@kernel
def inverse_deviation(mean: float, variance: float, epsilon: float) -> float:
    """Return `1 / sqrt(variance + epsilon)`, or 0 if `epsilon` is 0 and the input has never varied.

    No weight on a constant input has been trained, so a network should ignore that input if it changes later.
    """
    if not epsilon and variance <= (ROUNDING * mean) ** 2:
        return 0.0
    return 1 / math.sqrt(variance + epsilon)


@kernel
def normalise(moments: np.ndarray, batch: np.ndarray, epsilon: float) -> np.ndarray:
    """Return `batch`, of shape (samples, columns), standardised by `moments` and clipped to ±`CLIP`, as float32.

    `batch` may have only the leading columns of `moments`, as the actor's inputs do. Nothing is clipped before the
    first update of the moments.
    """
    result, (samples, columns) = np.empty(batch.shape, np.float32), batch.shape
    means, scales, limits = moments[1].copy(), np.empty(columns), np.where(moments[0] > 0, CLIP, math.inf)
    for column in range(columns):
        scales[column] = inverse_deviation(means[column], moments[2, column], epsilon)
    for sample in range(samples):
        for column in range(columns):
            standard = (batch[sample, column] - means[column]) * scales[column]
            result[sample, column] = min(max(standard, -limits[column]), limits[column])
    return result


@kernel
def history_differences(batch: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a copy of `batch` in which each earlier observation is replaced by the change from it to the next one.

    `batch` has shape (samples, inputs), and `columns` is `Spaces.observation_columns()`. Observations from before the
    episode stay zero. Consecutive observations are nearly equal, so without this step the change that reveals a mass,
    for example, would be a tiny share of each input's spread.
    """
    result = batch.copy()
    for sample in range(len(batch)):
        for step in range(1, len(columns)):
            blank = True
            for column in columns[step]:
                blank = blank and batch[sample, column] == 0
            for feature in range(0 if blank else columns.shape[1]):
                result[sample, columns[step, feature]] = (
                    batch[sample, columns[step - 1, feature]] - batch[sample, columns[step, feature]]
                )
    return result


class Scaler(NamedTuple):
    """The preprocessing that turns the inputs of a `PolicyInput` into those of a network. `scaled` applies it."""

    moments: np.ndarray
    """The count, mean and variance of each input, with shape (3, inputs)."""
    epsilon: float
    """The number that is added to each variance before its root is taken."""
    history_columns: np.ndarray
    """The columns for `history_differences`, as (history + 1, features). With one row, no differences are taken."""


@kernel
def scaled(scaler: Scaler, batch: np.ndarray, learn: bool) -> np.ndarray:
    """Return the network's inputs for `batch`, of shape (samples, inputs). With `learn`, first update the moments."""
    if len(scaler.history_columns) > 1:
        batch = history_differences(batch, scaler.history_columns)
    if learn:
        update_moments(scaler.moments, batch)
    return normalise(scaler.moments, batch, scaler.epsilon)
