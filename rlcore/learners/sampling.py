"""Drawing actions from a network's outputs."""

import math

import numpy as np

from rlcore.envs.spaces import ActionMap
from rlcore.support.jit import kernel

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def noise(actions: ActionMap, rows: tuple[int, ...], rng: np.random.Generator | None) -> np.ndarray:
    """What `choose` needs; zeros without `rng`."""
    shape = (*rows, actions.outputs)
    if rng is None:
        return np.zeros(shape)
    return rng.standard_normal(shape) if actions.continuous else rng.gumbel(size=shape)


@kernel
def log_sum_exp(logits: np.ndarray) -> float:
    largest, total = -math.inf, 0.0
    for logit in logits:
        largest = max(largest, logit)
    for logit in logits:
        total += math.exp(logit - largest)
    return largest + math.log(total)


@kernel
def choose(
    outputs: np.ndarray, log_std: np.ndarray, choices: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Actions and their log-probabilities. Zero `noise` gives the greedy action.

    `outputs` are Gaussian means, with standard normal noise, or else the logits of each part of
    a discrete action laid end to end, with Gumbel noise.
    """
    rows = len(outputs)
    actions = np.empty((rows, len(log_std) + len(choices)), np.float32)
    log_probabilities = np.zeros(rows, np.float32)
    for part in range(len(log_std)):
        std = math.exp(log_std[part])
        for row in range(rows):
            actions[row, part] = outputs[row, part] + std * noise[row, part]
            log_probabilities[row] -= 0.5 * noise[row, part] ** 2 + log_std[part] + HALF_LOG_TWO_PI
    start = 0
    for part, count in enumerate(choices):
        for row in range(rows):
            best = start
            for index in range(start + 1, start + count):
                if outputs[row, index] + noise[row, index] > outputs[row, best] + noise[row, best]:
                    best = index
            actions[row, part] = best - start
            log_probabilities[row] += outputs[row, best] - log_sum_exp(outputs[row, start : start + count])
        start += count
    return actions, log_probabilities
