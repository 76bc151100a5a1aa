"""Observation terms. Each returns an array of shape (size, entries), in SI units and without noise.

Noise, bias and latency are parameters of the config, which name a term in their `channels`.
"""

from collections.abc import Callable

import numpy as np

from rlcore.envs.terms.commands import ObjectGoal
from rlcore.envs.terms.composed import ComposedRobot, Term
from rlcore.envs.terms.parts import norm

CONTACT = 0.01  # the force above which something is touched, as a share of the robot's weight


def measured_in(unit: str, frame: str) -> Callable[[Term], Term]:
    """Return a decorator that states an observation term's unit and frame, which every export then lists."""

    def state(term: Term) -> Term:
        vars(term).update(unit=unit, frame=frame)
        return term

    return state


@measured_in("rad/s", "base")
def gyro(robot: ComposedRobot) -> np.ndarray:
    """The base's rate of turn about its own axes, in rad/s."""
    return robot.base.gyro


@measured_in("1", "base")
def gravity(robot: ComposedRobot) -> np.ndarray:
    """The unit vector that points down, in the base's own axes."""
    return -robot.base.axes[:, 2]


@measured_in("rad", "joints")
def joint_position(robot: ComposedRobot) -> np.ndarray:
    """The driven joints' positions, in the order of their actuators."""
    return robot.joints.position


@measured_in("rad/s", "joints")
def joint_velocity(robot: ComposedRobot) -> np.ndarray:
    """The driven joints' velocities."""
    return robot.joints.velocity


@measured_in("N m", "joints")
def joint_torque(robot: ComposedRobot) -> np.ndarray:
    """The torques that the actuators put on those joints."""
    return robot.joints.torque


@measured_in("that of the actions", "joints")
def last_action(robot: ComposedRobot) -> np.ndarray:
    """What the policy last commanded, before any delay. `observation.history` holds this too."""
    return robot.policy_actions


def command(robot: ComposedRobot) -> np.ndarray:
    """What the robot is told to do."""
    return robot.command.value


def clock(robot: ComposedRobot) -> np.ndarray:
    """The sine and cosine of the gait's phase, or zeros while the robot is told to stand."""
    angle, xp = 2 * np.pi * robot.feet.phase, robot.xp
    return xp.column_stack([xp.sin(angle), xp.cos(angle)]) * robot.command.asks_for_motion()[:, None]


@measured_in("m/s", "base")
def base_velocity(robot: ComposedRobot) -> np.ndarray:
    """The base's velocity forward, left and up. No on-board sensor gives it."""
    return robot.base.velocity


@measured_in("m", "ground")
def base_height(robot: ComposedRobot) -> np.ndarray:
    """The base's height above the ground. No on-board sensor gives it."""
    return robot.base.height[:, None]


@measured_in("m", "ground")
def foot_height(robot: ComposedRobot) -> np.ndarray:
    """Each foot's height above the ground. No on-board sensor gives it."""
    return robot.feet.height


@measured_in("N", "feet")
def foot_force(robot: ComposedRobot) -> np.ndarray:
    """The size of the contact force on each foot."""
    return norm(robot.feet.force)


@measured_in("1", "feet")
def foot_contact(robot: ComposedRobot) -> np.ndarray:
    """1 for each foot that bears over 1% of the robot's weight, and 0 for the others."""
    return 1.0 * (foot_force(robot) > CONTACT * robot.anatomy.weight)


@measured_in("m", "ground")
def height_scan(robot: ComposedRobot) -> np.ndarray:
    """The ground's height relative to that under the base, at 5 by 3 points around it. It needs a map."""
    grid = robot.anatomy.length * np.mgrid[-1.5:1.5:5j, -1:1:3j, 0:1].reshape(3, -1).T
    points = robot.base.position[:, None] + robot.constant(grid) @ robot.base.heading.swapaxes(1, 2)
    return robot.terrain.height_at(points) - robot.terrain.height_around(robot.base.position)[:, None]


@measured_in("m", "world")
def hand_to_object(robot: ComposedRobot) -> np.ndarray:
    """The way from the hand to the object, in the world's axes. It needs a camera or a tracker."""
    return robot.command_as(ObjectGoal).hand_to_object


@measured_in("m", "world")
def object_to_goal(robot: ComposedRobot) -> np.ndarray:
    """The way from the object to its goal, along the world's x and y. It needs a camera or a tracker."""
    return robot.command_as(ObjectGoal).object_to_goal
