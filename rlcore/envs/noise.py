"""One random stream for each row of a batch, so that an episode depends on its seed alone.

The generator is SplitMix64 (Steele, Lea and Flood, 2014): its whole state is one uint64.
"""

import math

import numpy as np

from rlcore.support.jit import kernel


@kernel
def uniform(streams: np.ndarray, row: int, low: float, high: float) -> float:
    streams[row] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[row]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * (bits >> np.uint64(11)) / 2.0**53


@kernel
def normal_pair(streams: np.ndarray, row: int) -> tuple[float, float]:
    """Two independent standard normals, by Marsaglia's polar method."""
    while True:
        x, y = uniform(streams, row, -1.0, 1.0), uniform(streams, row, -1.0, 1.0)
        square = x * x + y * y
        if 0.0 < square < 1.0:
            scale = math.sqrt(-2.0 * math.log(square) / square)
            return x * scale, y * scale


@kernel
def uniforms(streams: np.ndarray, mask: np.ndarray, count: int) -> np.ndarray:
    """(rows, count) in [0, 1); zero, and no draw, where `mask` is false."""
    result = np.zeros((len(mask), count))
    for row in range(len(mask)):
        for column in range(count if mask[row] else 0):
            result[row, column] = uniform(streams, row, 0.0, 1.0)
    return result


@kernel
def normals(streams: np.ndarray, mask: np.ndarray, count: int) -> np.ndarray:
    """As `uniforms`, but standard normal."""
    result = np.zeros((len(mask), count))
    for row in range(len(mask)):
        for column in range(count if mask[row] else 0):
            result[row, column] = normal_pair(streams, row)[0]
    return result
