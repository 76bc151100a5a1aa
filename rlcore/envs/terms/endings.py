"""Endings. Each returns which simulations' episodes are over, as (size,) bool."""

import numpy as np

from rlcore.envs.terms.composed import ComposedRobot
from rlcore.envs.terms.rewards import collisions


def tipped_over(robot: ComposedRobot) -> np.ndarray:
    """The base tilts by more than 60°."""
    return robot.base.down[:, 2] > -0.5


def collapsed(robot: ComposedRobot) -> np.ndarray:
    """The base is under half of its standing height."""
    return robot.base.height < 0.5 * robot.anatomy.length


def collided(robot: ComposedRobot) -> np.ndarray:
    """A body other than a foot touches something."""
    return collisions(robot) > 0
