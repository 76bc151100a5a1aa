"""From parameters' values to the entries of a model's arrays, for many simulations in one call."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlcore.envs.physics.mjcf.friction import CONTACT, Contacts, settle
from rlcore.envs.physics.mjcf.quantity import Entries, Quantity, array_of
from rlcore.support.jit import kernel

FOLLOW, SET, SCALE, DIVIDE, ADD = range(5)
_READ_BY_SET_CONST = {"body_mass", "body_inertia", "body_ipos", "dof_armature", "actuator_gear", "qpos0"}


class Edit(NamedTuple):
    """What one parameter does to a model."""

    quantities: Sequence[Quantity]
    relative: bool
    wide: bool
    """Made with a wildcard."""
    geoms: Sequence[int] = ()
    """Those whose friction it names."""

    def rank(self) -> tuple[bool, bool, bool, bool]:
        """Whatever the config's order: absolute values from wide to narrow, then multiples, then shifts."""
        first = self.quantities[0]
        multiplies = self.relative or first.kind == "factor"
        # A mass drags its inertia along, so an inertia that is given comes after it.
        return first.kind == "shift", multiplies, first.holders[0].field == "body_inertia", self.wide == multiplies


@kernel
def _apply(steps: np.ndarray, numbers: np.ndarray, values: np.ndarray, slots: np.ndarray) -> None:
    for row in range(len(values)):
        for step in range(len(steps)):
            operation, column, slot, leader = steps[step]
            sign, idle_at = numbers[step]
            if values[row, column] == idle_at:
                continue
            value = sign * values[row, column]
            if operation == SET:
                slots[row, slot] = value
            elif operation == SCALE:
                slots[row, slot] *= value
            elif operation == DIVIDE:
                slots[row, slot] /= value
            elif operation == ADD:
                slots[row, slot] += value
            elif slots[row, leader]:
                slots[row, slot] *= value / slots[row, leader]


def _operations(edit: Edit) -> Iterator[tuple[int, Entries, Entries | None, float]]:
    """(operation, on what, the holder that it follows, the value at which it does nothing)"""
    for quantity in edit.quantities:
        if quantity.kind == "shift":
            yield from ((ADD, places, None, np.nan) for places in quantity.holders)
        elif edit.relative or quantity.kind == "factor":
            yield from ((SCALE, x._replace(sign=1), None, np.nan) for x in (*quantity.holders, *quantity.followers))
            yield from ((DIVIDE, places, None, np.nan) for places in quantity.divided)
        else:
            # At its nominal value a parameter leaves the model alone, even if its holders differ.
            leader, idle_at = quantity.holders[0], quantity.own if quantity.varies and quantity.own else np.nan
            yield from ((FOLLOW, x._replace(sign=leader.sign), leader, np.nan) for x in quantity.followers)
            yield from ((SET, places, None, idle_at) for places in quantity.holders)


class Editor:
    """The entries that any parameter touches are laid end to end, as slots."""

    def __init__(self, model: mujoco.MjModel, edits: Sequence[Edit | None], contacts: Contacts | None) -> None:
        """`edits` has one item for each column of the values."""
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
        self.fields = {field: (self._indices[field], self._spans[field]) for field in self._indices if field != CONTACT}
        """For each of the model's fields: the entries of its flattened array, and the slots that hold them."""
        self.moves_constants = bool(_READ_BY_SET_CONST & self.fields.keys())
        """Whether `mj_setConst` must follow."""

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
        for places in self._switches:
            array_of(model, places.field).put(places.indices, places.sign)

    def read(self, model: mujoco.MjModel) -> np.ndarray:
        parts = [
            self._contacts.frictions(model) if field == CONTACT and self._contacts else array_of(model, field).take(at)
            for field, at in self._indices.items()
        ]
        return np.concatenate([np.zeros(0), *parts])

    def edited(self, own: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(rows, slots), from the `own` slots and each row's `values`."""
        slots = np.empty((len(values), len(own)))
        slots[:] = own
        _apply(self._steps, self._numbers, np.ascontiguousarray(values, float), slots)
        if self._contacts and self._named.any():
            wanted, geoms = self._spans[CONTACT], self._spans["geom_friction"]
            for row in slots:
                settle(self._contacts.ends, self._contacts.rules, self._named, row[wanted], row[geoms])
        return slots

    def write(self, model: mujoco.MjModel, slots: np.ndarray) -> None:
        for field, (indices, span) in self.fields.items():
            array_of(model, field).put(indices, slots[span])
