"""PPO's pure maths, shared by both paths. Rollout arrays are (time, environments)."""

import numpy as np

from rlcore.support.jit import kernel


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
