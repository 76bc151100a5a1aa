"""The moving state of a robot's joints and of its floating base, with one row for each simulation."""

from math import inf
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from rlcore.envs.terms.composed import ComposedRobot


def norm(vectors: np.ndarray) -> np.ndarray:
    """Return the lengths of the vectors along the last axis."""
    return (vectors**2).sum(-1) ** 0.5


class Joints:
    """The driven joints, in the order of their actuators. Each property has the shape (size, joints)."""

    def __init__(self, robot: "ComposedRobot") -> None:
        model, anatomy, self._sim = robot.model, robot.anatomy, robot.sim
        places, dofs = model.jnt_qposadr[anatomy.joints], model.jnt_dofadr[anatomy.joints]
        self.places, self.dofs = robot.constant(places), robot.constant(dofs)
        """Where the joints lie in `qpos` and in `qvel`."""
        self.home = robot.constant(robot.home[places])
        limited = model.jnt_limited[anatomy.joints, None].astype(bool)
        self.lowest, self.highest = robot.constant(np.where(limited, model.jnt_range[anatomy.joints], [-inf, inf]).T)
        self.pitches = robot.constant(np.abs(anatomy.in_base_frame(anatomy.data.xaxis[anatomy.joints])[:, 1]) > 0.7)
        """Whether each joint turns about the robot's left-right axis, as those do that swing a leg forward."""
        self.earlier_velocity = robot.episode_array(np.zeros((robot.size, len(dofs))))
        """The velocities before the last step."""

    @property
    def position(self) -> np.ndarray:
        """The positions, in rad or m."""
        return self._sim.qpos[:, self.places]

    @property
    def velocity(self) -> np.ndarray:
        """The velocities, in rad/s or m/s."""
        return self._sim.qvel[:, self.dofs]

    @property
    def torque(self) -> np.ndarray:
        """What the actuators put on the joints, in N·m or N."""
        return self._sim.qfrc_actuator[:, self.dofs]


class Base:
    """The floating base. Vectors have the shape (size, 3), and point along the robot's forward, left and up."""

    def __init__(self, robot: "ComposedRobot", joint: int) -> None:
        self._robot, self._sim, self._level = robot, robot.sim, robot.constant(robot.anatomy.level)
        place, dof = robot.model.jnt_qposadr[joint], robot.model.jnt_dofadr[joint]
        self.position, self.orientation = self._sim.qpos[:, place : place + 3], self._sim.qpos[:, place + 3 : place + 7]
        """Views of the base's place and quaternion in the world, which may be written in `reset`."""
        self.world_velocity, self.gyro = self._sim.qvel[:, dof : dof + 3], self._sim.qvel[:, dof + 3 : dof + 6]
        """Views of its velocity in the world's axes, and of its rate of turn in its own."""

    @property
    def axes(self) -> np.ndarray:
        """The base's own axes as the columns of matrices, with shape (size, 3, 3)."""
        return self._sim.xmat[:, self._robot.anatomy.base].reshape(-1, 3, 3)

    @property
    def heading(self) -> np.ndarray:
        """The robot's forward, left and up as the columns of matrices, with shape (size, 3, 3)."""
        return self.axes @ self._level

    @property
    def velocity(self) -> np.ndarray:
        """The velocity, in m/s."""
        return self._robot.xp.einsum("ni,nij->nj", self.world_velocity, self.axes) @ self._level

    @property
    def spin(self) -> np.ndarray:
        """The rates of roll, pitch and yaw, in rad/s."""
        return self.gyro @ self._level

    @property
    def down(self) -> np.ndarray:
        """The direction of gravity, which is (0, 0, -1) for a level robot."""
        return -self.axes[:, 2] @ self._level

    @property
    def height(self) -> np.ndarray:
        """The height above the ground in m, with shape (size,)."""
        robot = self._robot
        height = self.position[:, 2] - robot.terrain.height_around(self.position)
        return height - robot.anatomy.rise * self.down[:, 2] if robot.anatomy.rise else height
