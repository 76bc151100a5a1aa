"""Samples Gaussian or categorical actions from a network's outputs, given noise that was drawn beforehand."""

import math

import numpy as np

from rlcore.envs.spaces import ActionMap
from rlcore.support.jit import kernel

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def noise(actions: ActionMap, batch_shape: tuple[int, ...], rng: np.random.Generator | None) -> np.ndarray:
    """Return the noise for `choose`, with shape (*batch_shape, outputs).

    It is standard normal for continuous actions and Gumbel for discrete ones. If `rng` is None, it is zero.
    """
    shape = (*batch_shape, actions.outputs)
    if rng is None:
        return np.zeros(shape)
    return rng.standard_normal(shape) if actions.continuous else rng.gumbel(size=shape)


@kernel
def log_sum_exp(logits: np.ndarray) -> float:
    """Return log(sum(exp(logits))) for a vector, without overflow."""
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
    """Return unscaled actions, with shape (n, action size), and their log-probabilities, with shape (n,).

    `outputs` and `noise` have shape (n, outputs), and zero noise gives the greedy action. For continuous actions,
    `outputs` are Gaussian means and `choices` is empty. For discrete actions, they are the logits of each part laid end
    to end, `choices` has the size of each part, and `log_std` is empty.
    """
    envs = len(outputs)
    actions = np.empty((envs, len(log_std) + len(choices)), np.float32)
    log_probabilities = np.zeros(envs, np.float32)
    for part in range(len(log_std)):
        std = math.exp(log_std[part])
        for env in range(envs):
            actions[env, part] = outputs[env, part] + std * noise[env, part]
            log_probabilities[env] -= 0.5 * noise[env, part] ** 2 + log_std[part] + HALF_LOG_TWO_PI
    start = 0
    for part, count in enumerate(choices):
        for env in range(envs):
            best = start
            for index in range(start + 1, start + count):
                if outputs[env, index] + noise[env, index] > outputs[env, best] + noise[env, best]:
                    best = index
            actions[env, part] = best - start
            log_probabilities[env] += outputs[env, best] - log_sum_exp(outputs[env, start : start + count])
        start += count
    return actions, log_probabilities
