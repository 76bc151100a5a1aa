"""A robot that has a model but no task, which is enough for `rlcore fit` to replay logs."""

import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.robots.robot import Robot


class BareModel(Robot):
    """A `Robot` for any MJCF file, with no reward and no observation. Its actions are the model's controls."""

    fresh_kinematics = False

    def __init__(self, xml: str, substeps: int) -> None:
        self.xml, self.substeps = xml, substeps

    def reward(self, actions: np.ndarray) -> np.ndarray:
        return np.zeros(self.size)

    def observe(self) -> np.ndarray:
        return np.zeros((self.size, 1))

    def action_space(self) -> Box:
        limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        return Box(*np.where(limited, self.model.actuator_ctrlrange, [-np.inf, np.inf]).T, dtype=np.float64)
