"""The rules for which of MuJoCo's fields a `Robot` may read and write, which are the same on every backend.

A field that a task reads is either correct, or refused with an error that names the cause.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import mujoco
import numpy as np

from rlcore.errors import InputError

STATE = (
    *("time", "qpos", "qvel", "act", "history", "qacc_warmstart", "plugin_state", "plastic"),
    *("ctrl", "qfrc_applied", "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat", "userdata"),
)
"""MuJoCo's `mjSTATE_INTEGRATION`. A task may write these fields, and all others are computed from them."""
ON_DEMAND = frozenset({"subtree_linvel", "subtree_angmom", "cacc", "cfrc_int", "cfrc_ext"})
"""The fields that MuJoCo only computes when a sensor needs them."""
DEMANDING_SENSORS = {"rlcore_velocities": mujoco.mjtStage.mjSTAGE_VEL, "rlcore_forces": mujoco.mjtStage.mjSTAGE_ACC}

# Each kind of element that has named views, with the size that counts it.
_ELEMENTS = {
    **{kind: f"n{kind}" for kind in ("body", "geom", "site", "cam", "light", "mesh", "skin", "hfield", "tex", "mat")},
    **{kind: f"n{kind}" for kind in ("jnt", "pair", "exclude", "eq", "tendon", "actuator", "sensor", "numeric", "key")},
}
_WRITE_REFUSED = (
    "A task can only write the state, such as `sim.qpos` and `sim.ctrl`. `self.model` and the fields that MuJoCo "
    "computes are read-only, since a change would not reach the physics. Change the model in `edit(spec)`, vary it "
    "with `parameters`, or move a mocap body through `sim.mocap_pos`."
)


def add_demanding_sensors(spec: mujoco.MjSpec) -> None:
    """Make MuJoCo compute the `ON_DEMAND` fields. The sensors have no entries, so `sensordata` keeps its shape."""
    for name, stage in DEMANDING_SENSORS.items():
        sensor = spec.add_sensor()
        sensor.name, sensor.type, sensor.needstage, sensor.dim = name, mujoco.mjtSensor.mjSENS_USER, stage, 0


def require_computed(model: mujoco.MjModel, field: str) -> None:
    """Raise `InputError` if stepping `model` would never compute `field`, and so would leave it at zero."""
    enabled, disabled = model.opt.enableflags, model.opt.disableflags
    if field == "qfrc_inverse":
        cause = "only inverse dynamics compute it. Read `qfrc_actuator`, `qfrc_passive` or `qfrc_constraint`"
    elif field == "energy" and not enabled & int(mujoco.mjtEnableBit.mjENBL_ENERGY):
        cause = 'the model does not compute it. Add <option><flag energy="enable"/></option>'
    elif field == "solver_fwdinv" and not enabled & int(mujoco.mjtEnableBit.mjENBL_FWDINV):
        cause = 'the model does not compute it. Add <option><flag fwdinv="enable"/></option>'
    elif (field in ON_DEMAND or field == "sensordata") and disabled & int(mujoco.mjtDisableBit.mjDSBL_SENSOR):
        cause = 'the model has <flag sensor="disable"/>, so MuJoCo does not compute it. Remove that flag'
    else:
        return
    raise InputError(f"env: the task reads `sim.{field}`, but {cause}.")


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


class ReadOnlyModel:
    """A copy of a model for a task to read. A write to one of its arrays raises at once."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = copy.copy(model)
        numbers = [name for name in dir(model.opt) if isinstance(getattr(model.opt, name), int | float)]
        self._read_options = attrgetter(*numbers)
        self._options = self._read_options(model.opt)
        # MuJoCo gives the same array at every access, so the flag stays. Each named view has arrays of its own.
        _lock([self.model])
        _lock([self.model.opt])
        for kind, size in _ELEMENTS.items():
            count = getattr(model, size) if hasattr(model, size) else model.nu
            _lock([getattr(self.model, kind)(index) for index in range(count)])

    def require_same_options(self) -> None:
        """Raise `InputError` if the task has changed an option such as `opt.timestep`, which cannot be locked."""
        if self._read_options(self.model.opt) != self._options:
            raise InputError(f"env: the task changed `self.model.opt`. {_WRITE_REFUSED}")


def _lock(holders: list[Any]) -> None:
    """Make the arrays of these objects, which are all of one kind, read-only."""
    for name in dir(holders[0]) if holders else ():
        if not name.startswith("_") and isinstance(getattr(holders[0], name), np.ndarray):
            for holder in holders:
                getattr(holder, name).flags.writeable = False


def explain_refused_write(error: Exception) -> None:
    """If `error` is NumPy's complaint about a read-only array, raise an `InputError` on what a task may write."""
    if isinstance(error, ValueError) and ("read-only" in str(error) or "cannot be written" in str(error)):
        raise InputError(f"env: the task wrote to an array that is read-only. {_WRITE_REFUSED}") from error


@contextmanager
def explaining_refused_writes() -> Iterator[None]:
    """Apply `explain_refused_write` to an error that the `with` block raises."""
    try:
        yield
    except ValueError as error:
        if not isinstance(error, InputError):
            explain_refused_write(error)
        raise
