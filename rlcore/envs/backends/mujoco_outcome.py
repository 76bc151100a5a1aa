"""Decide after a step of `mujoco.batch` which episodes have been truncated, and which simulations have diverged."""

import numpy as np

from rlcore.envs.physics.mjcf.adapter import BLOW_UPS, TOO_FAST
from rlcore.support.jit import kernel


@kernel
def conclude(
    running: np.ndarray,
    elapsed: np.ndarray,
    limit: int,
    health: tuple[np.ndarray, np.ndarray, np.ndarray],
    fresh: np.ndarray,
    shown: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Count one step of each running episode, and return `truncated` and `diverged`, each as (envs,) bool.

    `health` holds MuJoCo's status, warnings and `qvel` for every simulation. `fresh` holds this step's observations and
    `shown` the last valid ones, both with shape (envs, features). An environment that is idle or has diverged gets its
    last valid observation back in `fresh`, a reward of 0 and no termination. `running`, `elapsed` and `shown` are
    updated in place. A `limit` of -1 means no time limit.
    """
    status, warnings, speeds = health
    truncated, diverged = np.zeros(len(running), np.bool_), np.zeros(len(running), np.bool_)
    for env in range(len(running)):
        if running[env]:
            diverged[env] = status[env] != 0
            for kind in BLOW_UPS:
                diverged[env] |= warnings[env, kind, 1] > 0
            for speed in speeds[env]:
                diverged[env] |= not abs(speed) < TOO_FAST
        if running[env] and not diverged[env]:
            shown[env] = fresh[env]
            elapsed[env] += 1
            truncated[env] = elapsed[env] == limit
        else:
            rewards[env], terminated[env], truncated[env] = 0.0, False, diverged[env]
            fresh[env] = shown[env]
        running[env] &= not (terminated[env] or truncated[env])
    return truncated, diverged
