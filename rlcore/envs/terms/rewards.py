"""Reward terms. Each returns an array of shape (size,) that is never negative, so a penalty has a negative weight.

Lengths, speeds and forces are measured against the robot's own size and weight, so that one set of weights suits
robots of any size.
"""

import numpy as np

from rlcore.envs.terms.commands import Joystick, ObjectGoal
from rlcore.envs.terms.composed import ComposedRobot
from rlcore.envs.terms.observations import CONTACT
from rlcore.envs.terms.parts import norm


def _nearness(robot: ComposedRobot, error: np.ndarray, width: float) -> np.ndarray:
    """Return 1 at no error and about 0 at twice `width`. A bell alone would be flat at 0, and not pay for precision."""
    return (robot.xp.exp(-((error / width) ** 2)) + robot.xp.exp(-3 * abs(error) / width)) / 2


def _mean_square(values: np.ndarray) -> np.ndarray:
    return (values**2).sum(1) / max(values.shape[1], 1)


def speed_tracking(robot: ComposedRobot) -> np.ndarray:
    """Up to 1 for moving at the commanded speed, forward and sideways."""
    return _nearness(robot, norm(robot.command_as(Joystick).errors()[:, :2]), 0.3 * robot.anatomy.speed)


def turn_tracking(robot: ComposedRobot) -> np.ndarray:
    """Up to 1 for turning at the commanded rate."""
    return _nearness(robot, robot.command_as(Joystick).errors()[:, 2], 0.5)


def stepping(robot: ComposedRobot) -> np.ndarray:
    """Up to 1 for feet that rise as the gait asks, and otherwise rest on the ground without slipping."""
    feet, lift, xp = robot.feet, robot.feet.gait.lift, robot.xp
    height, wanted = feet.height / lift, feet.wanted_height / lift
    swinging = xp.exp(-4 * (height - wanted) ** 2) * (7 * height).clip(max=1)
    slip = (feet.velocity[..., :2] ** 2).sum(2) / (0.2 * robot.anatomy.speed) ** 2
    return xp.where(wanted > 0.15, swinging, xp.exp(-25 * height**2 - slip)).mean(1)


def striding(robot: ComposedRobot) -> np.ndarray:
    """Up to 1 for feet that swing to and fro under their hips, as far as the commanded velocity needs.

    This is Raibert's rule for placing feet. It pays at once for a stride, whose effect on the speed comes only later.
    """
    feet, (forward, left, turn) = robot.feet, robot.command_as(Joystick).value.T[..., None]
    pace = robot.xp.dstack([forward - turn * feet.home[:, 1], left + turn * feet.home[:, 0]])
    ahead = 0.5 - abs(2 * feet.phases - 1)  # from -½ at lift-off to ½ at landing
    wanted = feet.home + pace * (ahead / (2 * feet.gait.hertz))[..., None]
    misses = ((feet.under_base - wanted) ** 2).sum(2) / (0.3 * robot.anatomy.length) ** 2
    return robot.xp.exp(-misses).mean(1)


def air_time(robot: ComposedRobot) -> np.ndarray:
    """At each landing under a command to move, the share of half a cycle that the foot was in the air, up to 1."""
    feet = robot.feet
    shares = (2 * feet.gait.hertz * feet.air_seconds).clip(max=1)
    return (shares * feet.touching).sum(1) * robot.command.asks_for_motion()


def alive(robot: ComposedRobot) -> np.ndarray:
    """1 in every step."""
    return 1.0 * robot.xp.ones_like(robot.steps)


def falling(robot: ComposedRobot) -> np.ndarray:
    """1 in a step in which one of the task's endings holds."""
    return 1.0 * robot.ended


def tilt(robot: ComposedRobot) -> np.ndarray:
    """The squared sine of the base's tilt."""
    return (robot.base.down[:, :2] ** 2).sum(1)


def bounce(robot: ComposedRobot) -> np.ndarray:
    """The square of the base's upward velocity."""
    return (robot.base.velocity[:, 2] / robot.anatomy.speed) ** 2


def wobble(robot: ComposedRobot) -> np.ndarray:
    """The squares of the base's rates of roll and pitch."""
    return (robot.base.spin[:, :2] ** 2).sum(1) * (robot.anatomy.length / robot.anatomy.speed) ** 2


def height_error(robot: ComposedRobot) -> np.ndarray:
    """The square of the base's distance from its standing height."""
    return (robot.base.height / robot.anatomy.length - 1) ** 2


def posture(robot: ComposedRobot) -> np.ndarray:
    """The mean square of the joints' distances from the first pose. Those that swing a leg forward count a fifth."""
    joints = robot.joints
    return _mean_square((joints.position - joints.home) * robot.xp.where(joints.pitches, 0.2**0.5, 1.0))


def joint_limits(robot: ComposedRobot) -> np.ndarray:
    """How far the joints reach into the outer 5% of their ranges, summed, in rad or m."""
    joints, position = robot.joints, robot.joints.position
    margin = 0.05 * robot.xp.nan_to_num(joints.highest - joints.lowest, posinf=0)
    return (margin - robot.xp.minimum(position - joints.lowest, joints.highest - position)).clip(min=0).sum(1)


def action_rate(robot: ComposedRobot) -> np.ndarray:
    """The mean square of the actions' change since the last step, in halves of their range."""
    return _mean_square((robot.policy_actions - robot.earlier_actions[0]) / robot.action_scale)


def jitter(robot: ComposedRobot) -> np.ndarray:
    """The mean square of the actions' second difference, in halves of their range."""
    last, before = robot.earlier_actions
    return _mean_square((robot.policy_actions - 2 * last + before) / robot.action_scale)


def power(robot: ComposedRobot) -> np.ndarray:
    """The mechanical power of all motors, with braking counted like driving."""
    return abs(robot.joints.torque * robot.joints.velocity).sum(1) / (robot.anatomy.weight * robot.anatomy.speed)


def torque(robot: ComposedRobot) -> np.ndarray:
    """The mean square of the motors' torques."""
    return _mean_square(robot.joints.torque / (robot.anatomy.weight * robot.anatomy.length))


def joint_speed(robot: ComposedRobot) -> np.ndarray:
    """The mean square of the joints' velocities."""
    return _mean_square(robot.joints.velocity * (robot.anatomy.length / robot.anatomy.speed))


def joint_acceleration(robot: ComposedRobot) -> np.ndarray:
    """The mean square of the joints' accelerations."""
    acceleration = (robot.joints.velocity - robot.joints.earlier_velocity) / robot.dt
    return _mean_square(acceleration * (robot.anatomy.length / robot.anatomy.speed) ** 2)


def restlessness(robot: ComposedRobot) -> np.ndarray:
    """The joints' mean speed while the robot is told to stand."""
    speed = abs(robot.joints.velocity).mean(1) * (robot.anatomy.length / robot.anatomy.speed)
    return speed * ~robot.command.asks_for_motion()


def foot_slip(robot: ComposedRobot) -> np.ndarray:
    """The squared speeds along the ground of the feet that touch it, summed."""
    return ((norm(robot.feet.velocity[..., :2]) / robot.anatomy.speed) ** 2 * robot.feet.touching).sum(1)


def foot_clearance(robot: ComposedRobot) -> np.ndarray:
    """Each foot's distance from the gait's lift, times its speed along the ground, summed."""
    feet = robot.feet
    speed = norm(feet.velocity[..., :2]) / robot.anatomy.speed
    return (abs(feet.height / feet.gait.lift - 1) * speed).sum(1)


def hard_landing(robot: ComposedRobot) -> np.ndarray:
    """The contact forces on the feet that have just landed, summed."""
    forces = norm(robot.feet.force) / robot.anatomy.weight
    return (forces * (robot.feet.air_seconds > 0)).sum(1)


def collisions(robot: ComposedRobot) -> np.ndarray:
    """The number of the robot's bodies, other than its feet, that touch something."""
    counts = robot.model.body_rootid == robot.anatomy.base
    if robot.gait:
        counts &= ~robot.feet.bodies.any(0)
    return 1.0 * ((norm(robot.contact_forces()) > CONTACT * robot.anatomy.weight) & robot.constant(counts)).sum(1)


def object_at_goal(robot: ComposedRobot) -> np.ndarray:
    """Up to 1 for an object that is near its goal."""
    goal = robot.command_as(ObjectGoal)
    return _nearness(robot, goal.distance, goal.spread)


def hand_behind_object(robot: ComposedRobot) -> np.ndarray:
    """Up to 1 for a hand that is where it can push the object toward the goal, or for an object that has arrived."""
    goal = robot.command_as(ObjectGoal)
    way, distance = goal.hand_to_object, goal.distance
    way[:, :2] -= goal.object_to_goal * (1.5 * goal.radius / distance.clip(min=1e-9))[:, None]
    arrived = robot.xp.exp(-((distance / goal.tolerance) ** 2))
    return arrived + (1 - arrived) * _nearness(robot, norm(way), 1.5 * goal.spread)
