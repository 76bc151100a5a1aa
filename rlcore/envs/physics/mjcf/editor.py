"""Computes the entries of a MuJoCo model's arrays from parameter values, for many envs in one compiled call."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlcore.envs.physics.mjcf import drives, geometry
from rlcore.envs.physics.mjcf.friction import CONTACT, Contacts, settle
from rlcore.envs.physics.mjcf.quantity import Entries, Quantity, array_of
from rlcore.support.jit import kernel

FOLLOW, SET, SCALE, DIVIDE, ADD = range(5)
_READ_BY_SET_CONST = {
    "body_mass",
    "body_inertia",
    "body_ipos",
    "dof_armature",
    "actuator_gear",
    "qpos0",
} | geometry.FIELDS


class Edit(NamedTuple):
    """The change that one parameter makes to a MuJoCo model: it sets its `quantities`, or scales them if `relative`."""

    quantities: Sequence[Quantity]
    relative: bool
    wide: bool
    """Whether the parameter's path has a wildcard."""
    geoms: Sequence[int] = ()
    """The indices of the geoms whose friction the parameter names."""

    def rank(self) -> tuple[bool, bool, bool, bool]:
        """Return the key by which edits are ordered, so that the order of parameters in the config does not matter.

        Absolute values come first, with wildcards before single elements. Factors follow, and then shifts.
        """
        first = self.quantities[0]
        multiplies = self.relative or first.kind == "factor"
        # Setting a mass also scales the inertia, so an explicit inertia is applied afterwards.
        return first.kind == "shift", multiplies, first.holders[0].field == "body_inertia", self.wide == multiplies


@kernel
def _apply(steps: np.ndarray, numbers: np.ndarray, values: np.ndarray, slots: np.ndarray) -> None:
    for env in range(len(values)):
        for step in range(len(steps)):
            operation, column, slot, leader = steps[step]
            sign, idle_at = numbers[step]
            if values[env, column] == idle_at:
                continue
            value = sign * values[env, column]
            if operation == SET:
                slots[env, slot] = value
            elif operation == SCALE:
                slots[env, slot] *= value
            elif operation == DIVIDE:
                slots[env, slot] /= value
            elif operation == ADD:
                slots[env, slot] += value
            elif slots[env, leader]:
                slots[env, slot] *= value / slots[env, leader]


def _operations(edit: Edit) -> Iterator[tuple[int, Entries, Entries | None, float]]:
    """Yield the elementary operations of an edit.

    Each is (operation, the entries it changes, the entry whose ratio they follow, the parameter value at which it is
    skipped).
    """
    for quantity in edit.quantities:
        if quantity.kind == "shift":
            yield from ((ADD, places, None, np.nan) for places in quantity.holders)
        elif edit.relative or quantity.kind == "factor":
            yield from ((SCALE, x._replace(sign=1), None, np.nan) for x in (*quantity.holders, *quantity.followers))
            yield from ((DIVIDE, places, None, np.nan) for places in quantity.divided)
        else:
            # At its nominal value a parameter leaves the model unchanged, even if its entries differ from each other.
            leader, idle_at = quantity.holders[0], quantity.own if quantity.varies and quantity.own else np.nan
            yield from ((FOLLOW, x._replace(sign=leader.sign), leader, np.nan) for x in quantity.followers)
            yield from ((SET, places, None, idle_at) for places in quantity.holders)


class Editor:
    """Applies a vector of parameter values to a MuJoCo model.

    The array entries that any parameter touches are gathered into one vector, whose items are called *slots*. `read`
    gets the slots from a model, `edited` applies the values, and `write` puts the slots back.
    """

    def __init__(self, model: mujoco.MjModel, edits: Sequence[Edit | None], contacts: Contacts | None) -> None:
        """Compile `edits`, which has an item for each parameter, and None for a parameter that edits no array."""
        ordered = sorted(((edit, column) for column, edit in enumerate(edits) if edit), key=lambda x: x[0].rank())
        operations = [(column, *operation) for edit, column in ordered for operation in _operations(edit)]
        self._switches = [places for edit, _ in ordered for x in edit.quantities for places in x.switches]
        self._named = np.isin(np.arange(model.ngeom), [geom for edit, _ in ordered for geom in edit.geoms])
        self._contacts = contacts
        touched = [places for _, _, places, _, _ in operations if len(places.indices)]
        if contacts:
            touched += [contacts.geoms, Entries(CONTACT, np.arange(len(contacts.rules)))]
        self._indices = {
            field: np.unique(np.concatenate([places.indices for places in touched if places.field == field]))
            for field in dict.fromkeys(places.field for places in touched)
        }
        ends = np.cumsum([0, *map(len, self._indices.values())])
        self._spans = dict(zip(self._indices, map(slice, ends, ends[1:]), strict=True))
        self.fields = {x: (at, self._spans[x]) for x, at in self._indices.items() if x not in (CONTACT, drives.LEVELS)}
        """Maps each edited model array's name to the edited flat indices and the slice of the slots that holds them."""
        self.has_drives = drives.LEVELS in self._indices
        """Whether a parameter needs `Drives`."""
        self._levels = drives.nominal_levels(model)
        self.moves_constants = bool(_READ_BY_SET_CONST & self.fields.keys())
        """Whether `mj_setConst` must be called after `write`, to update the model's derived constants."""

        steps, numbers = [], []
        for column, operation, places, leader, idle_at in operations:
            for slot in self._slots(places):
                steps.append((operation, column, slot, self._slots(leader)[0] if leader else 0))
                numbers.append((places.sign, idle_at))
        self._steps, self._numbers = np.array(steps, np.int64).reshape(-1, 4), np.array(numbers, float).reshape(-1, 2)

    def _slots(self, places: Entries) -> Sequence[int]:
        if not len(places.indices):
            return []
        return (self._spans[places.field].start + self._indices[places.field].searchsorted(places.indices)).tolist()

    def set_switches(self, model: mujoco.MjModel) -> None:
        """Set the flags in `model` without which MuJoCo would ignore an edit, such as `actuator_forcelimited`."""
        for places in self._switches:
            array_of(model, places.field).put(places.indices, places.sign)

    def read(self, model: mujoco.MjModel) -> np.ndarray:
        """Return the current values of the slots in `model`, with shape (slots,)."""
        parts = [
            self._contacts.frictions(model)
            if field == CONTACT and self._contacts
            else (self._levels if field == drives.LEVELS else array_of(model, field)).take(at)
            for field, at in self._indices.items()
        ]
        return np.concatenate([np.zeros(0), *parts])

    def edited(self, own: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each env's slots, with shape (envs, slots), after applying its parameter values.

        `own` holds the unedited slots, with shape (slots,), and `values` has shape (envs, parameters).
        """
        slots = np.empty((len(values), len(own)))
        slots[:] = own
        _apply(self._steps, self._numbers, np.ascontiguousarray(values, float), slots)
        if self._contacts and self._named.any():
            wanted, geoms = self._spans[CONTACT], self._spans["geom_friction"]
            for env_slots in slots:
                settle(self._contacts.ends, self._contacts.rules, self._named, env_slots[wanted], env_slots[geoms])
        return slots

    def drive_levels(self, slots: np.ndarray) -> np.ndarray:
        """Return the levels for `Drives.begin`, from `slots` with shape (envs, slots)."""
        levels = np.tile(self._levels.ravel(), (len(slots), 1))
        levels[:, self._indices[drives.LEVELS]] = slots[:, self._spans[drives.LEVELS]]
        return levels.reshape(len(slots), *self._levels.shape)

    def write(self, model: mujoco.MjModel, slots: np.ndarray) -> None:
        """Write one env's `slots`, with shape (slots,), into the arrays of `model`."""
        for field, (indices, span) in self.fields.items():
            array_of(model, field).put(indices, slots[span])
