"""Decides whether a maker's model needs its base freed or fixed, and which servos it needs, for `rlcore init`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from rlcore.envs.physics.mjcf import actuators
from rlcore.envs.robots.model_edits import compiled_whole, has_plain_motors, root_of, servo_joints
from rlcore.envs.robots.robot import edited_spec, read_spec, servo_stiffnesses
from rlcore.errors import InputError
from rlcore.jobs.starter.stance import stance_of

SERVO_HERTZ, DAMPING_RATIO = 3.0, 0.7  # of the joint with the most inertia, under gains that the user has not given


class Edits(NamedTuple):
    """The values of a starter task's `free_base` and `servo_gains`, and a sentence for each that was not asked for."""

    free_base: bool | None = None
    servo_gains: tuple[float, float] | None = None
    assumptions: tuple[str, ...] = ()


@contextmanager
def compiling(path: Path) -> Iterator[None]:
    """Return a context that turns MuJoCo's complaint about the model in `path` into an `InputError`."""
    try:
        yield
    except ValueError as error:
        raise error if isinstance(error, InputError) else InputError(f"Cannot compile {path}: {error}") from None


def choose_edits(path: Path, fixed_base: bool, kp: float | None, kv: float | None) -> Edits:
    """Return the edits for the model in `path`, given the command's options.

    An MJCF file says whether its base is free. A URDF does not, so its base is freed if several limbs hang from it.
    """
    if kp is None and kv is not None:
        raise InputError("--kv: give --kp too.")
    free_base, assumptions = False if fixed_base else None, []
    with compiling(path):
        if path.suffix.lower() == ".urdf" and not fixed_base:
            free_base = _has_limbs(compiled_whole(read_spec(path)))
            if free_base:
                assumptions.append("It has several limbs, so its base is free. If it is mounted, add --fixed-base.")
        anatomy = stance_of(edited_spec(path, free_base, None)).anatomy
    model, joints = anatomy.model, servo_joints(anatomy.model)
    walks_on_torques = anatomy.feet and has_plain_motors(model) and not len(servo_stiffnesses(model))
    if kp is None and not walks_on_torques and (actuators.count(model) or not joints):
        return Edits(free_base, None, tuple(assumptions))
    if anatomy.has_wheels:
        raise InputError(
            f"{path} stands on wheels, which position servos cannot keep turning. "
            "Use an MJCF file that drives them with <velocity> or <motor> actuators, without --kp."
        )
    inertia = float(model.dof_M0[model.jnt_dofadr[joints]].max(initial=0))
    carrying = anatomy.weight * anatomy.length * bool(anatomy.feet)  # the stiffness under which legs hardly sag
    stiffness = rounded(max(inertia * (2 * np.pi * SERVO_HERTZ) ** 2, carrying)) if kp is None else kp
    damping = rounded(2 * DAMPING_RATIO * np.sqrt(abs(stiffness) * inertia)) if kv is None else kv
    if kv is None:
        assumptions.append(
            f"Its joints get position servos with kp {stiffness:g} and kv {damping:g}. "
            "If the real robot's controller has other gains, give them with --kp and --kv."
        )
    return Edits(free_base, (stiffness, damping), tuple(assumptions))


def _has_limbs(model: mujoco.MjModel) -> bool:
    """Return whether the base is not mounted on the world, and two or more chains of joints begin at it."""
    base = root_of(model)
    has_mount = model.body_jntnum[base] and model.jnt_type[model.body_jntadr[base]] != int(mujoco.mjtJoint.mjJNT_FREE)
    carriers = model.body_weldid[model.body_parentid[model.jnt_bodyid]]
    limbs = (carriers == model.body_weldid[base]) & (model.jnt_bodyid != base)
    return bool(limbs.sum() > 1 and not has_mount)


def rounded(value: float) -> float:
    """Return `value` to two significant digits."""
    return float(f"{value:.2g}")
