"""Stands a maker's model on a floor, and finds a step of the physics at which it trains quickly, for `rlcore init`."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.optimize import least_squares

from rlcore.envs.physics.mjcf.adapter import has_diverged, quieten_mujoco
from rlcore.envs.terms.anatomy import Anatomy

CROUCH = 0.3  # the share of their length by which straight legs are bent
WIDTH = 1.0  # the least distance between left and right feet, in standing heights. Kicks tip a narrower stance over.
LONG_TIMESTEP = 0.005


class Stance(NamedTuple):
    """A model in the pose in which its episodes should begin."""

    anatomy: Anatomy
    needs_floor: bool
    """Whether the task has to add a floor."""
    pose: np.ndarray | None
    """The `qpos` of that pose, if the task has to add it as a keyframe."""


def stance_of(spec: mujoco.MjSpec) -> Stance:
    """Return the stance of the model in `spec`. If it needs a floor, one is added to `spec`."""
    anatomy = _in_first_pose(spec)
    needs_floor = not len(anatomy.floors) and (anatomy.free_joint is not None or bool(anatomy.objects))
    if needs_floor:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.1], contype=1, conaffinity=1)
        anatomy = _in_first_pose(spec)
    if anatomy.free_joint is None:
        return Stance(anatomy, needs_floor, None)
    standing = moved_onto_floor(anatomy)
    is_sunk, is_dropped = anatomy.clearance < -0.15 * standing.length, anatomy.clearance > 0.2 * standing.length
    if standing.feet and not anatomy.model.nkey and _is_beyond_limits(standing):
        upward = np.tile([0, 0, CROUCH * standing.length], (len(standing.feet), 1))  # as the zero of a URDF needs
        standing = moved_onto_floor(_with_feet_moved(standing, upward))
    elif not (is_sunk or (is_dropped and standing.feet)):
        standing = anatomy
    if (outward := _outward(standing)).any():
        widened = _with_feet_moved(standing, outward)
        standing = standing if _outward(widened).any() else widened  # some legs cannot move sideways
    return Stance(standing, needs_floor, None if standing is anatomy else standing.data.qpos.copy())


def _in_first_pose(spec: mujoco.MjSpec) -> Anatomy:
    model = spec.compile()
    return Anatomy(model, model.key_qpos[0] if model.nkey else model.qpos0)


def moved_onto_floor(anatomy: Anatomy) -> Anatomy:
    """Return the robot raised or lowered so that it just touches the floor."""
    pose = anatomy.data.qpos.copy()
    pose[anatomy.model.jnt_qposadr[anatomy.free_joint] + 2] -= anatomy.clearance
    return Anatomy(anatomy.model, pose)


def _ranges(anatomy: Anatomy) -> np.ndarray:
    model, joints = anatomy.model, anatomy.joints
    return np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.pi, np.pi]).T


def _is_beyond_limits(anatomy: Anatomy) -> bool:
    angles = anatomy.data.qpos[anatomy.model.jnt_qposadr[anatomy.joints]]
    return bool((angles != angles.clip(*_ranges(anatomy))).any())


def _outward(anatomy: Anatomy) -> np.ndarray:
    """Return how far each foot must move for the stance to have its `WIDTH`, with shape (feet, 3). A biped's stay."""
    left = np.array([anatomy.place_of(anatomy.sole(foot))[1] for foot in anatomy.feet])
    lacking = WIDTH * anatomy.length / 2 - abs(left)
    moves = (len(left) > 2) & (np.minimum(lacking, abs(left)) > 0.05 * anatomy.length)
    return np.outer(np.sign(left) * lacking * moves, anatomy.in_base_frame(np.eye(3))[:, 1])


def _with_feet_moved(anatomy: Anatomy, moves: np.ndarray) -> Anatomy:
    """Return the robot with each foot moved by its row of `moves` as far as the joints' limits allow."""
    model, data, (lowest, highest) = anatomy.model, copy.copy(anatomy.data), _ranges(anatomy)
    places, by_foot = model.jnt_qposadr[anatomy.joints], [anatomy.sole(foot) for foot in anatomy.feet]
    soles = np.concatenate(by_foot)
    goals = anatomy.tips(soles) + moves.repeat([len(sole) for sole in by_foot], axis=0)
    start = data.qpos[places].clip(lowest, highest)

    def misses(angles: np.ndarray) -> np.ndarray:
        data.qpos[places] = angles
        mujoco.mj_kinematics(model, data)
        return np.append((anatomy.tips(soles, data) - goals) / anatomy.length, 0.01 * (angles - start))

    data.qpos[places] = least_squares(misses, start, bounds=(lowest, highest)).x.round(2).clip(lowest, highest)
    return Anatomy(model, data.qpos)


def allows_long_timestep(anatomy: Anatomy) -> bool:
    """Return whether a robot on servos has a short timestep, and moves much the same at `LONG_TIMESTEP`."""
    if anatomy.model.opt.timestep > 0.75 * LONG_TIMESTEP:
        return False
    quieten_mujoco()
    coarse = copy.copy(anatomy.model)
    coarse.opt.timestep, coarse.opt.integrator = LONG_TIMESTEP, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    own, fast = (_jiggled(model, anatomy) for model in (anatomy.model, coarse))
    return bool(np.abs(own - fast).mean() < 0.01)


def _jiggled(model: mujoco.MjModel, anatomy: Anatomy) -> np.ndarray:
    """Return the joints' angles during half a second of small random set points, which are NaN after a divergence."""
    data, places, angles = mujoco.MjData(model), model.jnt_qposadr[anatomy.joints], []
    data.qpos[:] = anatomy.data.qpos
    for offsets in np.random.default_rng(0).normal(0, 0.1, (25, model.nu)):
        data.ctrl[:] = anatomy.data.qpos[places] + offsets
        mujoco.mj_step(model, data, round(0.02 / model.opt.timestep))
        angles.append(np.where(has_diverged(data), np.nan, data.qpos[places]))
    return np.array(angles)
