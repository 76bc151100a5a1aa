"""The settings of SAC that change over a run. They favour quick progress at first, and precision at the end."""

from typing import NamedTuple, Self

import numpy as np

from rlcore.learners.sac.config import SacConfig

FINAL_RATE_SHARE = 0.3
TARGET_RATES = (0.1, 0.025)
ENTROPIES_PER_ACTION = (-0.5, -1.5)
FIRST_HORIZON = 100  # in steps. A walker that looks further ahead from the start learns to stand still.
HORIZON_GROWS_UNTIL = 0.8  # as a share of the run


class Annealed(NamedTuple):
    """The values of those settings at one point of a run."""

    learning_rate: float
    target_rate: float
    """The share of the way to the critics that their slow copy moves, at each of the policy's updates."""
    entropy_per_action: float
    """The entropy toward which the temperature steers the policy, in nats."""
    gamma: float

    @classmethod
    def at(cls, progress: float, config: SacConfig) -> Self:
        """Return the values after the share `progress` of the run."""
        last_horizon = 1 / (1 - config.gamma)
        horizon = _geometric(min(FIRST_HORIZON, last_horizon), last_horizon, min(progress / HORIZON_GROWS_UNTIL, 1))
        return cls(
            learning_rate=config.learning_rate * (1 - (1 - FINAL_RATE_SHARE) * progress),
            target_rate=_geometric(*TARGET_RATES, progress),
            entropy_per_action=float(np.interp(progress, (0, 1), ENTROPIES_PER_ACTION)),
            gamma=1 - 1 / horizon,
        )


def _geometric(first: float, last: float, share: float) -> float:
    return first * (last / first) ** share
