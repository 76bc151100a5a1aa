"""Edits that prepare a maker's model for training: freeing or fixing its base, and giving it position servos."""

from collections.abc import Sequence

import mujoco
import numpy as np

from rlcore.envs.physics.mjcf import actuators, bodies
from rlcore.errors import InputError

_FREE = int(mujoco.mjtJoint.mjJNT_FREE)
Gain = float | Sequence[float]
"""One gain for all servos, or one for each in the order of the actuators."""


def root_of(model: mujoco.MjModel) -> int:
    """Return the index of the robot's base: the child of the world that carries the most hinges and slides."""
    trees = model.body_rootid[model.jnt_bodyid[np.isin(model.jnt_type, bodies.ONE_AXIS)]]
    return int(np.bincount(trees).argmax()) if len(trees) else min(model.nbody - 1, 1)


def compiled_whole(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Compile `spec` with all of its bodies. For a URDF, MuJoCo would otherwise merge the base into the world."""
    spec.compiler.fusestatic = False
    return spec.compile()


def set_base(spec: mujoco.MjSpec, free: bool) -> None:
    """Give the robot's base a free joint, or fix it to the world where its first keyframe has it."""
    model = compiled_whole(spec)
    base = root_of(model)
    body, joint = spec.bodies[base], model.body_jntadr[base]
    is_free = bool(model.body_jntnum[base]) and model.jnt_type[joint] == _FREE
    if free and not is_free:
        if model.body_jntnum[base] or model.nkey:
            raise InputError("free_base: the model's joints or keyframes assume its base as it is. Add a <freejoint>.")
        body.add_freejoint(name="base_joint")
    elif is_free and not free:
        place = model.jnt_qposadr[joint]
        body.pos, body.quat = np.split((model.key_qpos[0] if model.nkey else model.qpos0)[place : place + 7], [3])
        body.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        _delete_joint(spec, body.joints[0])
    if not free:
        _exclude_first_links(spec)


def _delete_joint(spec: mujoco.MjSpec, joint: mujoco.MjsJoint) -> None:
    if not hasattr(spec, "delete"):
        raise InputError("free_base: this version of MuJoCo cannot remove a joint. Upgrade it.")
    spec.delete(joint)


def _exclude_first_links(spec: mujoco.MjSpec) -> None:
    """Keep a fixed base from touching the links that hinge on it.

    MuJoCo lets a link overlap its parent, unless that parent is fixed to the world. A joint there would then jam.
    """
    model = spec.compile()
    own = model.body_rootid == root_of(model)
    fixed = own & (model.body_weldid == 0)
    first_links = own & ~fixed & fixed[model.body_parentid[model.body_weldid]]
    for index in np.flatnonzero(fixed | first_links):
        spec.bodies[index].name = spec.bodies[index].name or f"body_{index}"
    for one in np.flatnonzero(fixed):
        for other in np.flatnonzero(first_links):
            if (one << 16) + other not in model.exclude_signature:
                spec.add_exclude(bodyname1=spec.bodies[one].name, bodyname2=spec.bodies[other].name)


def servo_joints(model: mujoco.MjModel) -> list[int]:
    """Return the joints that get servos: those that the model drives, or all of the robot's if it drives none."""
    if driven := [actuators.driven_joint(model, actuator) for actuator in range(actuators.count(model))]:
        return [joint for joint in driven if joint is not None and model.jnt_type[joint] in bodies.ONE_AXIS]
    followers = model.eq_obj1id[model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)]
    own = np.isin(model.jnt_type, bodies.ONE_AXIS) & (model.body_rootid[model.jnt_bodyid] == root_of(model))
    return [int(joint) for joint in np.flatnonzero(own) if joint not in followers]


def has_plain_motors(model: mujoco.MjModel) -> bool:
    """Return whether each actuator is a plain motor or servo on a hinge or slide of its own."""
    joints = servo_joints(model)
    is_plain = not model.actuator_dyntype.any() and not model.actuator_gaintype.any()
    return is_plain and len(set(joints)) == len(joints) == model.nu


def set_servos(spec: mujoco.MjSpec, kp: Gain, kv: Gain) -> None:
    """Drive each of `servo_joints` by a position servo with these gains, which keeps the motor's torque limit."""
    if not (np.min(kp) > 0 and np.min(kv) >= 0 and np.isfinite(np.append(kp, kv)).all()):
        raise InputError(f"servo_gains: kp must be above 0 and kv at least 0, but they are {kp} and {kv}.")
    if not spec.actuators:
        for index in servo_joints(spec.compile()):
            joint = spec.joints[index]
            joint.name = joint.name or f"joint_{index}"
            spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    model = spec.compile()
    joints = servo_joints(model)
    if not has_plain_motors(model):
        raise InputError(
            "servo_gains: only a model with one plain motor or servo on each driven hinge or slide can be converted. "
            "Write <position> actuators into the MJCF instead."
        )
    if {np.size(kp), np.size(kv)} - {1, model.nu}:
        raise InputError(f"servo_gains: give kp and kv as one number each, or as one for each of {model.nu} actuators.")
    for index, (actuator, joint) in enumerate(zip(spec.actuators, joints, strict=True)):
        limits, (stiffness, damping) = _torque_limits(model, index), (np.resize(x, model.nu)[index] for x in (kp, kv))
        actuator.gear[0], actuator.gainprm[0], actuator.biasprm[:3] = 1, stiffness, [0, -stiffness, -damping]
        actuator.biastype, actuator.inheritrange = mujoco.mjtBias.mjBIAS_AFFINE, 0
        actuator.forcelimited = int(np.isfinite(limits).all())
        actuator.forcerange = limits if actuator.forcelimited else [0, 0]
        actuator.ctrllimited, actuator.ctrlrange = int(model.jnt_limited[joint]), model.jnt_range[joint]
    for key, qpos in zip(spec.keys, model.key_qpos, strict=True):
        key.ctrl = qpos[model.jnt_qposadr[joints]]
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_EULER:  # under which a servo's damping is unstable
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST


def _torque_limits(model: mujoco.MjModel, actuator: int) -> np.ndarray:
    """Return the least and the most torque that an actuator can put on its joint, which may be infinite."""
    limits = model.actuator_forcerange[actuator] if model.actuator_forcelimited[actuator] else [-np.inf, np.inf]
    if model.actuator_ctrllimited[actuator] and not model.actuator_biastype[actuator]:
        limits = np.clip(np.sort(model.actuator_ctrlrange[actuator] * model.actuator_gainprm[actuator, 0]), *limits)
    return np.sort(np.multiply(limits, model.actuator_gear[actuator, 0]))
