"""PPO's pure maths, shared by both paths. Rollout arrays are (time, environments)."""

import math

import numpy as np

from rlcore.compiled import kernel

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


@kernel
def advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al., 2016).

    A_t = δ_t + gamma · λ · A_{t+1} within an episode, with δ_t = r_t + gamma · V(s') - V(s).
    V(s') is dropped at a termination only: at a time limit the episode would have gone on.
    """
    steps, rows = rewards.shape
    result, ahead = np.empty((steps, rows)), np.zeros(rows)
    for t in range(steps - 1, -1, -1):
        for row in range(rows):
            future = 0.0 if terminated[t, row] else gamma * next_values[t, row]
            carried = 0.0 if terminated[t, row] or truncated[t, row] else gamma * gae_lambda * ahead[row]
            ahead[row] = result[t, row] = rewards[t, row] + future - values[t, row] + carried
    return result


@kernel
def running_returns(rewards: np.ndarray, ended: np.ndarray, gamma: float, carried: np.ndarray) -> np.ndarray:
    """R_t = gamma · R_{t-1} + r_t within each episode. `carried` links one rollout to the next."""
    result = np.empty(rewards.shape)
    for t in range(len(rewards)):
        for row in range(len(carried)):
            result[t, row] = gamma * carried[row] + rewards[t, row]
            carried[row] = 0.0 if ended[t, row] else result[t, row]
    return result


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
