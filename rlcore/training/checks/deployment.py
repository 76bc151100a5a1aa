"""Finds out by simulation which of a robot's inputs no on-board sensor gives, and whether its task is symmetric.

A robot in the air reads the same on its IMU and its encoders wherever it is, whichever way it faces, and however fast
it drifts. An input that changes with any of those, or with the place of another object, has to come from elsewhere.
"""

from collections.abc import Iterator
from contextlib import closing

import mujoco
import numpy as np
from gymnasium import Space

from rlcore.envs.groups import Groups, leaf_columns, part_columns
from rlcore.envs.make import EnvConfig, make_env
from rlcore.envs.robots.model_edits import root_of
from rlcore.envs.robots.robot import Robot, flat_observations
from rlcore.envs.terms import ComposedRobot, Joystick
from rlcore.envs.terms.symmetry import Asymmetric, find_mirror
from rlcore.envs.terms.terrain import Floor

ALOFT = 10.0  # in m, which is clear of the floor
_FREE = int(mujoco.mjtJoint.mjJNT_FREE)


class _Ramp(Floor):
    def height_at(self, points: np.ndarray) -> np.ndarray:
        return 0.1 * points[..., :2].sum(2)


def deployment_notes(config: EnvConfig) -> list[str]:
    """Return sentences on what a real machine would need in order to run a policy for this `Robot`."""
    if config.wrappers:
        return ["Wrappers may change what the policy sees, so rlcore cannot tell which sensors it needs."]
    with closing(make_env(config)) as env:
        robot: Robot = env.unwrapped.robot  # type: ignore[attr-defined]
        env.reset(seed=0)
        inputs = _off_board_inputs(robot, env.unwrapped.observation_space, config)
    notes = [
        f"No on-board sensor gives {name}, which the policy sees: it changes with {' and '.join(causes)}. The real "
        "robot needs an estimator or a tracker for it, unless you show it only to the critic."
        for name, causes in inputs.items()
    ]
    if not notes and not _is_on_rails(robot.model):
        notes = ["None of the policy's inputs needs the robot's place, heading or velocity, or another object's."]
    if isinstance(robot, ComposedRobot) and isinstance(robot.command, Joystick):
        try:
            find_mirror(config)
            notes.append("Simulation shows that the task is the same on its left and right.")
        except Asymmetric as reason:
            notes.append(f"Left and right have to be learned separately, since {reason}.")
    return notes


def _is_on_rails(model: mujoco.MjModel) -> bool:
    """Return whether hinges or slides move the base. The model does not say whether those have encoders."""
    joint = model.body_jntadr[root_of(model)]
    return bool(joint >= 0 and model.jnt_type[joint] != _FREE)


def _off_board_inputs(robot: Robot, space: Space, config: EnvConfig) -> dict[str, list[str]]:
    """Return the actor's inputs that no on-board sensor gives, by name, each with what it depends on."""
    actor = Groups.of(space, config.critic_only).actor
    whole, leaves = part_columns(space), leaf_columns(actor)
    found: dict[str, list[str]] = {}
    for cause, differs in _changes(robot, space):
        names = [name for name in leaves if differs[whole[name]].any()]
        if not whole and differs.any():
            names = [f"the entries {np.flatnonzero(differs).tolist()} of the observation"]
        for name in names:
            found.setdefault(name, []).append(cause)
    return found


def _changes(robot: Robot, space: Space) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each change of state that a robot cannot sense, with a mask of the observation's entries that show it."""
    model, sim = robot.model, robot.sim
    free = np.flatnonzero(model.jnt_type == _FREE)
    places, dofs = model.jnt_qposadr[free], model.jnt_dofadr[free]
    sim.qpos[0, places + 2] += ALOFT * (1 + np.arange(len(free)))
    sim.qvel[:] = 0
    pose = sim.qpos[0].copy()

    def observed() -> np.ndarray:
        sim.forward()
        result = flat_observations(robot, space)[0]
        sim.qpos[0], sim.qvel[0] = pose, 0
        return result

    still = observed()
    for joint, place, dof in zip(free, places, dofs, strict=True):
        whose = "the robot's" if model.jnt_bodyid[joint] == root_of(model) else "an object's"
        sim.qpos[0, place : place + 3] += [0.3, 0.2, 0.1]
        yield f"{whose} place", ~np.isclose(observed(), still, atol=1e-6)
        mujoco.mju_mulQuat(sim.qpos[0, place + 3 : place + 7], np.array([0.8, 0, 0, 0.6]), pose[place + 3 : place + 7])
        yield f"{whose} heading", ~np.isclose(observed(), still, atol=1e-6)
        sim.qvel[0, dof : dof + 3] = [0.3, 0.2, 0.1]
        yield f"{whose} velocity", ~np.isclose(observed(), still, atol=1e-6)
    if isinstance(robot, ComposedRobot):
        robot.terrain = _Ramp(robot)
        yield "the ground's shape", ~np.isclose(observed(), still, atol=1e-6)
