"""Finds a walker's left-right symmetry from its model, and proves it by simulation.

The model's geometry suggests which joint mirrors which. Two simulations are then put into mirrored states and given
mirrored actions. The symmetry holds if their motions and rewards agree. The same steps show how each observation is
mirrored, so a term of the user's own needs no declaration.
"""

from contextlib import closing
from functools import reduce
from operator import getitem
from typing import Any

import mujoco
import numpy as np
from scipy.optimize import linear_sum_assignment

from rlcore.envs.build import own_parameters
from rlcore.envs.groups import Groups, leaf_columns
from rlcore.envs.make import EnvConfig
from rlcore.envs.mirror import Mirror, Reflection, joined
from rlcore.envs.physics.mjcf import actuators
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.spaces import ActionMap
from rlcore.envs.terms.anatomy import Anatomy
from rlcore.envs.terms.commands import Joystick
from rlcore.envs.terms.composed import ComposedRobot

EPISODES, STEPS = 10, 10
TOLERANCE = 0.1  # the median difference between the two simulations, as a share of what varies
SIDEWAYS = np.array([1.0, -1.0, 1.0])
MIRRORED_STICK = np.array([1.0, -1.0, -1.0])


class Asymmetric(Exception):
    """The task has no mirror symmetry. The message is a phrase that says why."""


def find_mirror(config: EnvConfig) -> Mirror:
    """Return the mirror of a `ComposedRobot` with the config's constants applied, or raise `Asymmetric`."""
    if config.wrappers:
        raise Asymmetric("its wrappers may change its observations or actions")
    constants = {name: x for name, x in own_parameters(config, config.constants).items() if "terrain." not in name}
    values = [constant.choices[0] for constant in constants.values()]
    left, right = RandomizedEnv(config, constants), RandomizedEnv(config, constants)
    with closing(left.env), closing(right.env):
        robot, twin = left.adapter.env.robot, right.adapter.env.robot
        if not isinstance(robot.command, Joystick):
            raise Asymmetric("it is not steered by a joystick")
        states, actions = _States(robot), ActionMap(left.env.action_space)
        on_actions, rng, steps = _action_reflection(robot, states, actions), np.random.default_rng(0), []
        for episode in range(EPISODES):
            left.reset(values, episode), right.reset(values, episode)
            robot.steer(stick := rng.uniform(-1, 1, 3)), twin.steer(stick * MIRRORED_STICK)
            if robot.gait:
                twin.feet.phase += 0.5
            for _ in range(STEPS):
                states.mirror(robot.sim, twin.sim)
                action, before = actions(0.3 * rng.standard_normal((1, actions.size)))[0], robot.sim.qvel[0].copy()
                results = left.env.step(action), right.env.step(on_actions(action))
                steps.append((robot.sim.qvel[0] - before, states.rates(robot.sim.qvel[0]) - twin.sim.qvel[0], *results))
    changes, differences, ours, theirs = zip(*steps, strict=True)
    for dof in np.flatnonzero(~_is_small(np.array(differences), np.abs(changes))[states.dofs]):
        joint = robot.model.joint(robot.model.dof_jntid[states.dofs[dof]]).name
        raise Asymmetric(f"mirrored actions do not give mirrored motion of {f'the joint {joint}' if joint else 'it'}")
    rewards = np.array([[step[1] for step in side] for side in (ours, theirs)])
    if not _is_small(rewards[0] - rewards[1], np.abs(rewards[0] - rewards[0].mean())):
        raise Asymmetric("its reward differs between left and right")
    parts = Groups.of(left.env.observation_space, config.critic_only).actor
    seen = {
        name: [np.array([reduce(getitem, name.split("."), step[0]) for step in side]) for side in (ours, theirs)]
        for name in leaf_columns(parts)
    }
    return Mirror(joined(_observed_reflection(name, *pair) for name, pair in seen.items()), on_actions)


def _is_small(differences: np.ndarray, variation: np.ndarray) -> np.ndarray:
    """Return whether the differences in each column are small. Medians pass over a contact that only one side made."""
    return np.asarray(np.median(np.abs(differences), axis=0) <= TOLERANCE * variation.mean(0) + 1e-9)


def _observed_reflection(name: str, ours: np.ndarray, theirs: np.ndarray) -> Reflection:
    """Return the reflection that turns the readings `ours` into `theirs`, both with shape (steps, entries)."""
    if name != "command" and not np.ptp(ours, axis=0).all():
        raise Asymmetric(f"its observation {name} does not vary enough on level ground to show its mirror image")
    if ours.ndim == 2:
        misses = np.array([np.abs(theirs[:, :, None] - sign * ours[:, None]).mean(0) for sign in (1, -1)])
        entries, order = linear_sum_assignment(misses.min(0) - 1e-12 * np.eye(ours.shape[1]))
        reflection = Reflection(order, 1.0 - 2 * misses.argmin(0)[entries, order])
        if reflection.is_own_inverse() and _is_small(reflection(ours) - theirs, np.abs(theirs - theirs.mean(0))).all():
            return reflection
    raise Asymmetric(f"its observation {name} has no mirror image")


def _joint_reflection(anatomy: Anatomy, joints: np.ndarray) -> Reflection:
    """Pair each of `joints` with the one that lies at its mirror image in the first pose."""
    model, data = anatomy.model, anatomy.data
    anchors = anatomy.in_base_frame(data.xanchor[joints] - data.xpos[anatomy.base]) / anatomy.length
    axes = anatomy.in_base_frame(data.xaxis[joints])
    is_hinge = model.jnt_type[joints] == int(mujoco.mjtJoint.mjJNT_HINGE)
    alignments = (axes * SIDEWAYS * np.where(is_hinge, -1, 1)[:, None]) @ axes.T  # a mirror reverses rotations
    misses = np.linalg.norm((anchors * SIDEWAYS)[:, None] - anchors, axis=2) + 1 - np.abs(alignments)
    entries, order = linear_sum_assignment(misses)
    reflection = Reflection(order, np.where(alignments[entries, order] < 0, -1.0, 1.0))
    if misses[entries, order].max(initial=0) > TOLERANCE or not reflection.is_own_inverse():
        joint = model.joint(joints[misses[entries, order].argmax()])
        raise Asymmetric(f"no joint mirrors {joint.name or joint.id} in its first pose")
    return reflection


class _States:
    """Mirrors the state of a robot that has a free base, hinges and slides."""

    def __init__(self, robot: ComposedRobot) -> None:
        model, anatomy = robot.model, robot.anatomy
        own = np.flatnonzero(model.body_rootid[model.jnt_bodyid] == anatomy.base)
        self.dofs = np.flatnonzero(np.isin(model.dof_jntid, own))
        self.joints = own[1:]
        if len(self.dofs) != 6 + len(self.joints) or model.na:
            raise Asymmetric("it has ball joints or actuators with a state, which the proof does not cover")
        self.on_joints, self._places = _joint_reflection(anatomy, self.joints), model.jnt_qposadr[self.joints]
        if not np.allclose(self.on_joints(robot.home[self._places]), robot.home[self._places], atol=1e-3):
            raise Asymmetric("the angles of its first pose are not each other's mirror images")
        self._base, self._origin = model.jnt_qposadr[own[0]], anatomy.data.xpos[anatomy.base]
        self._in_base = anatomy.level @ np.diag(SIDEWAYS) @ anatomy.level.T
        axes = anatomy.data.xmat[anatomy.base].reshape(3, 3)
        self._in_world = axes @ self._in_base @ axes.T

    def rates(self, rates: np.ndarray) -> np.ndarray:
        """Return the mirror image of a vector like `qvel`."""
        result, (linear, angular, joints) = rates.copy(), np.split(rates[self.dofs], [3, 6])
        result[self.dofs] = *self._in_world @ linear, *-self._in_base @ angular, *self.on_joints(joints)
        return result

    def mirror(self, source: Any, target: Any) -> None:
        """Put the single simulation `target` into the mirror image of the state of `source`."""
        ours, theirs, axes = source.qpos[0, self._base :], target.qpos[0, self._base :], np.zeros(9)
        theirs[:3] = self._origin + self._in_world @ (ours[:3] - self._origin)
        mujoco.mju_quat2Mat(axes, ours[3:7])
        mujoco.mju_mat2Quat(theirs[3:7], (self._in_world @ axes.reshape(3, 3) @ self._in_base).ravel())
        target.qpos[0, self._places] = self.on_joints(source.qpos[0, self._places])
        target.qvel[0], target.qacc_warmstart[0] = self.rates(source.qvel[0]), self.rates(source.qacc_warmstart[0])


def _action_reflection(robot: ComposedRobot, states: _States, actions: ActionMap) -> Reflection:
    model, joints = robot.model, states.joints.tolist()
    driven = [actuators.driven_joint(model, index) for index in range(actuators.count(model))]
    if not (len(set(driven)) == len(driven) == actions.size and set(driven) <= set(joints)):
        raise Asymmetric("its actions do not each drive one joint")
    places = [joints.index(joint) for joint in driven]
    partners = states.on_joints.order[places].tolist()
    if set(partners) == set(places):
        order, gears = np.array([places.index(x) for x in partners]), np.sign(model.actuator_gear[:, 0])
        reflection = Reflection(order, states.on_joints.signs[places] * gears * gears[order])
        ends = np.array([actions.low, actions.high])
        if np.allclose(np.sort(reflection(ends), axis=0), ends, atol=1e-3):
            return reflection
    raise Asymmetric("its actions have other ranges on the left than on the right")
