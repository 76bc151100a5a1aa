"""The randomizable quantities of MuJoCo bodies and joints.

Each function takes a model and an element's index, and returns None if that element has no such quantity.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import mujoco
import numpy as np

from rlcore.envs.allowed import NOT_NEGATIVE, POSITIVE, Allowed
from rlcore.envs.physics.mjcf.quantity import Quantity, entries, plain

Property = Callable[[mujoco.MjModel, int], Quantity | None]

ONE_AXIS = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)


def _may_weigh_nothing(model: mujoco.MjModel, body: int) -> bool:
    """Return whether a body's mass may be 0. A body with its own joint would then accelerate without limit."""
    return not model.body_jntnum[body]


def mass(model: mujoco.MjModel, body: int) -> Quantity | None:
    """Return a body's mass in kg as a quantity, with which its inertia scales, or None if the body is massless."""
    if not model.body_mass[body]:
        return None
    allowed = NOT_NEGATIVE if _may_weigh_nothing(model, body) else POSITIVE
    return plain(model, entries(model, "body_mass", body), allowed, (entries(model, "body_inertia", body),))


def added_mass(model: mujoco.MjModel, body: int) -> Quantity | None:
    """Return a point mass in kg added at a body's centre of mass as a quantity, or None for a body fixed to the world.

    The body's inertia about that point does not change.
    """
    if not model.body_weldid[body]:
        return None
    allowed = Allowed(-float(model.body_mass[body]) + 0.0, ends_included=_may_weigh_nothing(model, body))
    return Quantity(0.0, (entries(model, "body_mass", body),), allowed, kind="shift")


def inertia(model: mujoco.MjModel, body: int) -> Quantity | None:
    """Return a body's three principal moments of inertia, in kg·m², as one quantity, or None if it is massless."""
    return plain(model, entries(model, "body_inertia", body), POSITIVE) if model.body_mass[body] else None


def centre_of_mass(model: mujoco.MjModel, body: int, axis: int, shift: bool) -> Quantity | None:
    """Return one coordinate of a body's centre of mass, in metres in the body's frame, as a quantity.

    `axis` is 0, 1 or 2. With `shift`, the quantity is an offset from the model's own position. The result is None for a
    massless body.
    """
    if not model.body_mass[body]:
        return None
    # MuJoCo's compiler flags the frames that coincide with the inertial frame. Unless those flags are cleared, the
    # frames would move with the centre of mass.
    frames = {"body": [body]} | {x: np.flatnonzero(getattr(model, f"{x}_bodyid") == body) for x in ("geom", "site")}
    switches = tuple(entries(model, f"{kind}_sameframe", rows, sign=0) for kind, rows in frames.items())
    quantity = replace(plain(model, entries(model, "body_ipos", body, [axis]), Allowed()), switches=switches)
    return replace(quantity, own=0.0, kind="shift") if shift else quantity


def of_degrees(model: mujoco.MjModel, joint: int, field: str) -> Quantity:
    """Return a joint's entries in a per-degree-of-freedom array `field`, such as `dof_damping`, as one quantity."""
    return plain(model, entries(model, field, np.flatnonzero(model.dof_jntid == joint)), NOT_NEGATIVE)


def stiffness(model: mujoco.MjModel, joint: int) -> Quantity:
    """Return the stiffness of a joint's spring as a quantity."""
    return plain(model, entries(model, "jnt_stiffness", joint), NOT_NEGATIVE)


def offset(model: mujoco.MjModel, joint: int) -> Quantity | None:
    """Return a joint's calibration error, in radians or metres, as a quantity, or None unless it is a hinge or slide.

    The error is added to MJCF's `ref`, so the joint reads that much more in the same pose.
    """
    if model.jnt_type[joint] not in ONE_AXIS:
        return None
    return Quantity(0.0, (entries(model, "qpos0", model.jnt_qposadr[joint]),), kind="shift")


def is_root(model: mujoco.MjModel, joint: int) -> bool:
    """Return whether a joint only lets the robot's base move, as a free joint or a planar walker's first three do."""
    if model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_FREE):
        return True
    body, degree = model.jnt_bodyid[joint], model.jnt_dofadr[joint]
    driven = np.isin(model.actuator_trntype, (0, 1)) & (model.actuator_trnid[:, 0] == joint)
    is_idle = not (driven.any() or model.dof_damping[degree] or model.dof_frictionloss[degree])
    return is_idle and model.body_jntnum[body] > 1 and not model.body_weldid[model.body_parentid[body]]


BODY: dict[str, Property] = {"mass": mass, "added_mass": added_mass, "inertia": inertia} | {
    f"{name}.{letter}": partial(centre_of_mass, axis=axis, shift=name == "com_shift")
    for name in ("com", "com_shift")
    for axis, letter in enumerate("xyz")
}
JOINT: dict[str, Property] = {
    name: partial(of_degrees, field=f"dof_{name}") for name in ("damping", "armature", "frictionloss")
} | {"stiffness": stiffness, "offset": offset}
