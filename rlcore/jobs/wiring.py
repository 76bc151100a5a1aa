"""Reads from a run's task how its actions and its clock are connected to the robot, for an export."""

from contextlib import closing

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.envs.make import make_env
from rlcore.envs.physics.mjcf import actuators
from rlcore.envs.robots.robot import Robot, servo_stiffnesses
from rlcore.envs.terms import ComposedRobot, observations
from rlcore.errors import InputError
from rlcore.policies.export.subject import Wiring
from rlcore.runs.code_snapshot import listed
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import change_of_code


def wiring_of(folder: RunFolder, config: RunConfig) -> Wiring:
    """Return the wiring of a run's `Robot`, or raise `InputError` if its actions are not plain joint targets."""
    if changed := change_of_code(folder, config).files:
        raise InputError(
            f"--format robot reads the rate, the joints and the clock from the task, but {listed(changed)} changed "
            "since this run trained. Add --saved-code."
        )
    with closing(make_env(config.env)) as env:
        robot = getattr(env.unwrapped, "robot", None)
    if not isinstance(robot, Robot) or config.env.wrappers or type(robot).control is not Robot.control:
        raise InputError("--format robot needs a Robot without wrappers or a `control` of its own. Use --format onnx.")
    model, stiffnesses = robot.model, servo_stiffnesses(robot.model)
    if len(stiffnesses) != model.nu:
        raise InputError("--format robot needs a position servo behind every action. `rlcore init --kp` adds those.")
    joints = [model.joint(actuators.driven_joint(model, index)) for index in range(model.nu)]
    gears = model.actuator_gear[:, 0].copy()
    servos = [
        {"joint": joint.name or joint.id, "kp": kp, "kv": kv}
        for joint, kp, kv in zip(joints, stiffnesses, 0 - model.actuator_biasprm[:, 2] * np.square(gears), strict=True)
    ]
    return Wiring(robot.dt, servos, gears, _cycles(robot, config))


def _cycles(robot: Robot, config: RunConfig) -> float | None:
    """Return how far the gait's clock moves in a step, or None if the policy does not see that clock."""
    if not isinstance(robot, ComposedRobot):
        return None
    seen = [term for term in robot.actor_sees if term.__name__ not in (config.env.critic_only or ())]
    if observations.clock in seen and observations.command not in seen:
        raise InputError("--format robot: the clock stops while the command is zero, so the policy must see that too.")
    return robot.feet.gait.hertz * robot.dt if observations.clock in seen else None
