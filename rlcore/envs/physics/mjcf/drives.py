"""What a geared drive adds to an ideal actuator: friction that depends on torque and speed, backlash, and a torque
limit that falls with speed.

Before each step of the physics, `Drives` sets the model's dry friction, force limits and biases for the present state.
MuJoCo's own solver then applies them, and the model keeps its joints and its state.
"""

from collections.abc import Callable, Sequence
from functools import partial

import mujoco
import numpy as np

from rlcore.envs.allowed import NOT_NEGATIVE, POSITIVE, Allowed
from rlcore.envs.physics.mjcf import actuators
from rlcore.envs.physics.mjcf.bodies import ONE_AXIS, Property
from rlcore.envs.physics.mjcf.quantity import Entries, Quantity, entries
from rlcore.support.jit import kernel

LEVELS = "drive levels"
"""Stands in `Entries.field` for a table that the model lacks, with a row for each actuator."""
WRITTEN = ("dof_frictionloss", "actuator_forcerange", "actuator_biasprm")
_COLUMNS = {
    "motor_friction": (0.0, Allowed(0, 1)),
    "load_friction": (0.0, Allowed(0, 1)),
    "stribeck_friction": (0.0, NOT_NEGATIVE),
    "stribeck_speed": (0.1, POSITIVE),
    "torque_drop": (0.0, NOT_NEGATIVE),
    "backlash": (0.0, NOT_NEGATIVE),
}
"""Each column of the levels, with its nominal and its allowed values."""
MOTOR, LOAD, STRIBECK, STRIBECK_SPEED, DROP, BACKLASH = range(len(_COLUMNS))


def nominal_levels(model: mujoco.MjModel) -> np.ndarray:
    """Return the levels at which the drives do nothing, with shape (actuators, columns)."""
    return np.tile([nominal for nominal, _ in _COLUMNS.values()], (actuators.count(model), 1))


def _own_joint(model: mujoco.MjModel, actuator: int) -> int | None:
    """Return the hinge or slide that this actuator drives alone, if there is one."""
    driven = [actuators.driven_joint(model, x) for x in range(actuators.count(model))]
    joint = driven[actuator]
    return joint if joint is not None and model.jnt_type[joint] in ONE_AXIS and driven.count(joint) == 1 else None


def force_limits(model: mujoco.MjModel, actuator: int) -> np.ndarray | None:
    """Return a plain actuator's least and most force, whether it, its control or its joint has the limit, or None."""
    if (joint := _own_joint(model, actuator)) is None or not actuators.is_affine(model, actuator):
        return None
    if model.actuator_forcelimited[actuator]:
        return np.array(model.actuator_forcerange[actuator])
    if (
        model.actuator_ctrllimited[place := actuators.control_of(model, actuator)]
        and not model.actuator_biasprm[actuator].any()
    ):
        return np.sort(model.actuator_ctrlrange[place] * model.actuator_gainprm[actuator, 0])
    gear = actuators.gear(model, actuator).own
    return np.sort(model.jnt_actfrcrange[joint] / gear) if model.jnt_actfrclimited[joint] else None


def state_limits(model: mujoco.MjModel) -> None:
    """Give each actuator its `force_limits` as its own `forcerange`, which changes nothing but lets them fall."""
    for actuator in range(actuators.count(model)):
        if (limits := force_limits(model, actuator)) is not None:
            model.actuator_forcerange[actuator], model.actuator_forcelimited[actuator] = limits, True


def _level(model: mujoco.MjModel, actuator: int, name: str) -> Quantity | None:
    if _own_joint(model, actuator) is None:
        return None
    index = actuator * len(_COLUMNS) + list(_COLUMNS).index(name)
    return Quantity(_COLUMNS[name][0], (Entries(LEVELS, np.array([index])),), _COLUMNS[name][1])


def torque_drop(model: mujoco.MjModel, actuator: int) -> Quantity | None:
    """Return the share of the force limit that each unit of the joint's speed takes away, as a quantity."""
    return None if force_limits(model, actuator) is None else _level(model, actuator, "torque_drop")


def backlash(model: mujoco.MjModel, actuator: int) -> Quantity | None:
    """Return a joint's whole play as a quantity.

    A model may have it as MuJoCo's manual advises, as a second, limited joint on the same axis. Otherwise it is a dead
    zone in a position servo's error.
    """
    if (joint := _own_joint(model, actuator)) is None:
        return None
    alike = (model.jnt_bodyid == model.jnt_bodyid[joint]) & (model.jnt_type == model.jnt_type[joint])
    alike &= (model.jnt_axis == model.jnt_axis[joint]).all(1) & (model.jnt_pos == model.jnt_pos[joint]).all(1)
    for twin in np.flatnonzero(alike & model.jnt_limited.astype(bool) & (np.arange(model.njnt) != joint)):
        ends = tuple(entries(model, "jnt_range", twin, [end], end - 0.5) for end in (1, 0))
        return Quantity(float(np.ptp(model.jnt_range[twin])), ends, NOT_NEGATIVE)
    is_direct = actuators.is_affine(model, actuator) and not model.actuator_dyntype[actuator]
    return _level(model, actuator, "backlash") if is_direct and actuators.kp(model, actuator) else None


DRIVE: dict[str, Property] = {name: partial(_level, name=name) for name in _COLUMNS}
DRIVE |= {"torque_drop": torque_drop, "backlash": backlash}


@kernel
def _update(
    places: np.ndarray,
    numbers: np.ndarray,
    levels: np.ndarray,
    own: tuple[np.ndarray, ...],
    written: tuple[np.ndarray, ...],
    qpos: np.ndarray,
    qvel: np.ndarray,
    ctrl: np.ndarray,
    torques: np.ndarray,
) -> None:
    """`torques` holds the motors' torques and the loads, with shape (2, envs, rows of `places`)."""
    for env in range(len(qpos)):
        for row in range(len(places)):
            actuator, position, dof, control = places[row]
            gear, lowest, highest = numbers[row]
            level, speed = levels[env, actuator], qvel[env, dof]
            loaded = abs(level[MOTOR] * torques[0, env, row] + level[LOAD] * torques[1, env, row])
            sticking = level[STRIBECK] * np.exp(-abs(speed) / level[STRIBECK_SPEED])
            written[0][env, dof] = own[0][env, dof] + loaded + sticking
            least, most = own[1][env, actuator]
            loss = level[DROP] * speed * np.sign(gear)
            written[1][env, actuator, 0] = min(least * (1 + min(loss, 0)), most)
            written[1][env, actuator, 1] = max(most * (1 - max(loss, 0)), least)
            stiffness = -own[2][env, actuator, 1]
            error = min(max(ctrl[env, control], lowest), highest) - gear * qpos[env, position]
            play = abs(gear) * level[BACKLASH] / 2
            written[2][env, actuator, 0] = own[2][env, actuator, 0] - stiffness * min(max(error, -play), play)


class Drives:
    """The drives of `size` simulations. `arrays` are the model's `WRITTEN` fields, with the simulation first."""

    def __init__(self, model: mujoco.MjModel, size: int) -> None:
        driven = {x: joint for x in range(actuators.count(model)) if (joint := _own_joint(model, x)) is not None}
        joints, controls = list(driven.values()), [actuators.control_of(model, x) for x in driven]
        self._dofs, self._bodies = model.jnt_dofadr[joints], model.jnt_bodyid[joints]
        self._places = np.column_stack([list(driven), model.jnt_qposadr[joints], self._dofs, controls]).astype(np.int64)
        limited = model.actuator_ctrllimited[controls].astype(bool)[:, None]
        ends = np.where(limited, model.actuator_ctrlrange[controls], [-np.inf, np.inf])
        self._numbers = np.column_stack([np.array([actuators.gear(model, x).own for x in driven]), ends])
        self._levels, self._torques = np.tile(nominal_levels(model), (size, 1, 1)), np.zeros((2, size, len(driven)))
        self._own = tuple(np.array([getattr(model, name)] * size) for name in WRITTEN)
        self.act = False
        """Whether any simulation needs `update`."""
        self.feel_torques = False
        """Whether `update` reads the motors' torques and the loads."""

    def begin(self, envs: np.ndarray, levels: np.ndarray, arrays: Sequence[np.ndarray]) -> None:
        """Begin episodes in `envs` with these `levels`, after the other parameters have been written to `arrays`."""
        self._levels[envs] = levels
        for own, array in zip(self._own, arrays, strict=True):
            own[envs] = array[envs]
        in_use = np.asarray(self._levels.any((0, 1)))
        self.act, self.feel_torques = bool(np.delete(in_use, STRIBECK_SPEED).any()), in_use[MOTOR] or in_use[LOAD]

    def update(self, arrays: Sequence[np.ndarray], read: Callable[[str], np.ndarray]) -> None:
        """Write `arrays` for the next physics step. `read` gives a field of MjData, with the simulation first."""
        if self.feel_torques:  # those of the last step, since the next one's depend on the friction
            self._torques[0] = read("qfrc_actuator")[:, self._dofs]
            self._torques[1] = np.einsum("eji,eji->ej", read("cfrc_int")[:, self._bodies], read("cdof")[:, self._dofs])
        state = read("qpos"), read("qvel"), read("ctrl")
        _update(self._places, self._numbers, self._levels, self._own, tuple(arrays), *state, self._torques)
