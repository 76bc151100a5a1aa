"""Random numbers for kernels, with one stream for each environment so that an episode depends only on its own seed.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), whose whole state is one integer. `streams` holds those
states as (envs,) uint64, and every draw advances one of them in place.
"""

import math

import numpy as np

from rlcore.support.jit import kernel


@kernel
def uniform(streams: np.ndarray, env: int, low: float, high: float) -> float:
    """Return a number drawn uniformly from [low, high) by the stream of the environment with index `env`."""
    streams[env] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[env]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return low + (high - low) * (bits >> np.uint64(11)) / 2.0**53


@kernel
def normal_pair(streams: np.ndarray, env: int) -> tuple[float, float]:
    """Return two independent standard normal numbers from one environment's stream, by Marsaglia's polar method."""
    while True:
        x, y = uniform(streams, env, -1.0, 1.0), uniform(streams, env, -1.0, 1.0)
        square = x * x + y * y
        if 0.0 < square < 1.0:
            scale = math.sqrt(-2.0 * math.log(square) / square)
            return x * scale, y * scale


@kernel
def uniforms(streams: np.ndarray, mask: np.ndarray, count: int) -> np.ndarray:
    """Return uniform numbers in [0, 1) with shape (envs, count). Where `mask` is False, they are 0 and not drawn."""
    result = np.zeros((len(mask), count))
    for env in range(len(mask)):
        for column in range(count if mask[env] else 0):
            result[env, column] = uniform(streams, env, 0.0, 1.0)
    return result


@kernel
def normals(streams: np.ndarray, mask: np.ndarray, count: int) -> np.ndarray:
    """Return standard normal numbers with shape (envs, count). Where `mask` is False, they are 0 and not drawn."""
    result = np.zeros((len(mask), count))
    for env in range(len(mask)):
        for column in range(count if mask[env] else 0):
            result[env, column] = normal_pair(streams, env)[0]
    return result
