"""What a step of `mujoco.batch` means for each row's episode."""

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
    """Keep time, and let only rows that are running and sound show, earn and end. Gives (truncated, diverged)."""
    status, warnings, speeds = health
    truncated, diverged = np.zeros(len(running), np.bool_), np.zeros(len(running), np.bool_)
    for row in range(len(running)):
        if running[row]:
            diverged[row] = status[row] != 0
            for kind in BLOW_UPS:
                diverged[row] |= warnings[row, kind, 1] > 0
            for speed in speeds[row]:
                diverged[row] |= not abs(speed) < TOO_FAST
        if running[row] and not diverged[row]:
            shown[row] = fresh[row]
            elapsed[row] += 1
            truncated[row] = elapsed[row] == limit
        else:
            rewards[row], terminated[row], truncated[row] = 0.0, False, diverged[row]
            fresh[row] = shown[row]
        running[row] &= not (terminated[row] or truncated[row])
    return truncated, diverged
