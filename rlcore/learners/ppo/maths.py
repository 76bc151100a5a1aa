"""PPO's recurrences over the time axis of a rollout, as pure functions of NumPy arrays."""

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
    """Return generalised advantage estimates (Schulman et al., 2016). All arrays have shape (time, envs).

    Within an episode, A_t = δ_t + gamma · λ · A_{t+1}, where δ_t = r_t + gamma · V(s') - V(s). `next_values` holds
    V(s'). It is dropped only at a termination, because at a time limit the episode would have gone on.
    """
    steps, envs = rewards.shape
    result, ahead = np.empty((steps, envs)), np.zeros(envs)
    for t in range(steps - 1, -1, -1):
        for env in range(envs):
            future = 0.0 if terminated[t, env] else gamma * next_values[t, env]
            carried = 0.0 if terminated[t, env] or truncated[t, env] else gamma * gae_lambda * ahead[env]
            ahead[env] = result[t, env] = rewards[t, env] + future - values[t, env] + carried
    return result


@kernel
def running_returns(rewards: np.ndarray, ended: np.ndarray, gamma: float, carried: np.ndarray) -> np.ndarray:
    """Return R_t = gamma · R_{t-1} + r_t within each episode, whose deviation is used to normalise rewards.

    `rewards`, `ended` and the result have shape (time, envs). `carried` has shape (envs,), holds R from the end of the
    previous rollout, and is updated in place.
    """
    result = np.empty(rewards.shape)
    for t in range(len(rewards)):
        for env in range(len(carried)):
            result[t, env] = gamma * carried[env] + rewards[t, env]
            carried[env] = 0.0 if ended[t, env] else result[t, env]
    return result
