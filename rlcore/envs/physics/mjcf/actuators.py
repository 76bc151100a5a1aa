"""The randomizable quantities of MuJoCo actuators, for every type of gain, bias and transmission."""

from dataclasses import replace

import mujoco
import numpy as np

from rlcore.envs.allowed import NOT_NEGATIVE, POSITIVE, Allowed
from rlcore.envs.physics.mjcf.bodies import Property
from rlcore.envs.physics.mjcf.quantity import Entries, Quantity, entries, led_by_largest, plain

_DC_GAINS = {"kp": 4, "ki": 5, "kv": 6}  # a DC motor's first two are its resistance and its constant


def count(model: mujoco.MjModel) -> int:
    """Return the number of actuators. `model.nu` counts controls instead, and an actuator may have several."""
    return len(model.actuator_trntype)


def control_of(model: mujoco.MjModel, actuator: int) -> int:
    """Return the index in `ctrl` of an actuator's first control."""
    return int(model.actuator_ctrladr[actuator]) if hasattr(model, "actuator_ctrladr") else actuator


def _gain_type(model: mujoco.MjModel, actuator: int) -> str:
    return mujoco.mjtGain(model.actuator_gaintype[actuator]).name.removeprefix("mjGAIN_").lower()


def _bias_type(model: mujoco.MjModel, actuator: int) -> str:
    return mujoco.mjtBias(model.actuator_biastype[actuator]).name.removeprefix("mjBIAS_").lower()


def _gains(model: mujoco.MjModel, actuator: int, *columns: int, sign: float = 1.0) -> Entries:
    return entries(model, "actuator_gainprm", actuator, list(columns), sign)


def _biases(model: mujoco.MjModel, actuator: int, *columns: int, sign: float = 1.0) -> Entries:
    return entries(model, "actuator_biasprm", actuator, list(columns), sign)


def driven_joint(model: mujoco.MjModel, actuator: int) -> int | None:
    """Return the index of the joint that an actuator drives, or None if it drives something else, such as a tendon."""
    kinds = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    return int(model.actuator_trnid[actuator, 0]) if model.actuator_trntype[actuator] in kinds else None


def kp(model: mujoco.MjModel, actuator: int) -> Quantity | None:
    """Return a position servo's proportional gain as a quantity, or None if the actuator is not a position servo."""
    gain_type = _gain_type(model, actuator)
    if gain_type == "dcmotor":
        stiffness = plain(model, _gains(model, actuator, _DC_GAINS["kp"]), NOT_NEGATIVE)
    elif _bias_type(model, actuator) in ("affine", "so3"):
        # The set point is the ratio of these entries to the stiffness, so they must scale with it. A PID actuator is
        # the exception, since its gain entry holds ki.
        set_point = () if gain_type == "pid" else (_gains(model, actuator, 0), _biases(model, actuator, 0))
        stiffness = plain(model, _biases(model, actuator, 1, sign=-1), NOT_NEGATIVE, set_point)
    else:
        return None
    return stiffness if (stiffness.own or 0) > 0 else None


def kv(model: mujoco.MjModel, actuator: int) -> Quantity | None:
    """Return the velocity gain of a servo or damper as a quantity, or None if the actuator has no such gain."""
    gain_type = _gain_type(model, actuator)
    if gain_type == "dcmotor":
        has_controller = model.actuator_gainprm[actuator, list(_DC_GAINS.values())].any()
        return plain(model, _gains(model, actuator, _DC_GAINS["kv"]), NOT_NEGATIVE) if has_controller else None
    if _bias_type(model, actuator) in ("affine", "so3"):
        follows_a_speed = gain_type == "fixed" and not model.actuator_biasprm[actuator, 1]
        set_point = (_gains(model, actuator, 0),) if follows_a_speed else ()
        return plain(model, _biases(model, actuator, 2, sign=-1), NOT_NEGATIVE, set_point)
    is_damper = gain_type == "affine" and model.actuator_gainprm[actuator, 2] < 0
    return plain(model, _gains(model, actuator, 2, sign=-1), NOT_NEGATIVE) if is_damper else None


def is_servo(model: mujoco.MjModel, actuator: int) -> bool:
    """Return whether the actuator's control is a target position or velocity, and not a force."""
    damping = kv(model, actuator)
    return bool(kp(model, actuator) or (damping and damping.own and _gain_type(model, actuator) != "affine"))


def gear(model: mujoco.MjModel, actuator: int) -> Quantity:
    """Return an actuator's gear as a quantity: its largest component, with which the others scale."""
    rows = [actuator]
    if hasattr(model, "actuator_outadr"):
        rows = model.actuator_outadr[actuator] + np.arange(model.actuator_outnum[actuator])
    return led_by_largest(model, entries(model, "actuator_gear", rows), Allowed())


def _limit_of_target(model: mujoco.MjModel, actuator: int) -> Entries | None:
    """Return the entries of the force limit on the joint or tendon that only this actuator drives, or None."""
    kind, target = model.actuator_trntype[actuator], model.actuator_trnid[actuator, 0]
    if np.sum((model.actuator_trntype == kind) & (model.actuator_trnid[:, 0] == target)) > 1:
        return None
    if driven_joint(model, actuator) is not None and model.jnt_actfrclimited[target]:
        return entries(model, "jnt_actfrcrange", target)
    on_tendon = kind == int(mujoco.mjtTrn.mjTRN_TENDON) and hasattr(model, "tendon_actfrclimited")
    return entries(model, "tendon_actfrcrange", target) if on_tendon and model.tendon_actfrclimited[target] else None


def forcerange(model: mujoco.MjModel, actuator: int) -> Quantity:
    """Return an actuator's force limit as a quantity. For an unlimited actuator, setting it adds a symmetric limit."""
    own = entries(model, "actuator_forcerange", actuator)
    if limit := own if model.actuator_forcelimited[actuator] else _limit_of_target(model, actuator):
        return led_by_largest(model, limit, POSITIVE, signed=False)
    ends = Entries(own.field, own.indices[1:]), Entries(own.field, own.indices[:1], -1)
    return Quantity(None, ends, POSITIVE, switches=(entries(model, "actuator_forcelimited", actuator),))


def strength(model: mujoco.MjModel, actuator: int) -> Quantity | None:
    """Return a factor that scales an actuator's force in every state and for every control, as a quantity.

    The result is None if a plug-in or a user callback computes the force.
    """
    gain_type = _gain_type(model, actuator)
    if "user" in (gain_type, _bias_type(model, actuator)) or model.actuator_plugin[actuator] >= 0:
        return None
    if gain_type == "dcmotor":
        scaled = [_gains(model, actuator, *_DC_GAINS.values())]
    elif gain_type == "muscle":
        # If `force` is negative, MuJoCo derives the peak force from `scale`.
        peak = 2 if model.actuator_gainprm[actuator, 2] >= 0 else 3
        scaled = [_gains(model, actuator, peak), _biases(model, actuator, peak)]
    else:
        scaled = [_gains(model, actuator, 0, 1, 2), _biases(model, actuator, 0, 1, 2)]
    scaled += filter(None, (entries(model, "actuator_forcerange", actuator), _limit_of_target(model, actuator)))
    quantity = Quantity(1.0, tuple(scaled), POSITIVE, kind="factor")
    return replace(quantity, divided=(_gains(model, actuator, 0),)) if gain_type == "dcmotor" else quantity


def is_affine(model: mujoco.MjModel, actuator: int) -> bool:
    """Return whether an actuator is a motor or a servo with a fixed gain, and so has no physics of its own."""
    is_built_in = model.actuator_plugin[actuator] < 0
    return is_built_in and _gain_type(model, actuator) == "fixed" and _bias_type(model, actuator) in ("none", "affine")


def bias(model: mujoco.MjModel, actuator: int) -> Quantity | None:
    """Return a constant that is added to an actuator's force as a quantity, or None unless it `is_affine`."""
    if not is_affine(model, actuator):
        return None
    affine = entries(model, "actuator_biastype", actuator, sign=int(mujoco.mjtBias.mjBIAS_AFFINE))
    return Quantity(0.0, (_biases(model, actuator, 0),), kind="shift", switches=(affine,))


ACTUATOR: dict[str, Property] = {x.__name__: x for x in (strength, kp, kv, forcerange, gear, bias)}
