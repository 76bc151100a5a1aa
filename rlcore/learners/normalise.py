"""Running statistics, for normalising observations and rewards."""

import math

import numpy as np

from rlcore.support.jit import kernel

CLIP = 10.0
EPSILON = 1e-8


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
def normalise(moments: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Standardise and clip `batch`, which may have only the leading columns; unchanged before any update."""
    result = np.empty(batch.shape, np.float32)
    for column in range(batch.shape[1]):
        mean, scale = moments[1, column], 1 / math.sqrt(moments[2, column] + EPSILON)
        limit = CLIP if moments[0, column] else math.inf
        for row in range(len(batch)):
            result[row, column] = min(max((batch[row, column] - mean) * scale, -limit), limit)
    return result
