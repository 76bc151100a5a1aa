"""Randomizes sliding friction in MuJoCo, where a contact's friction is mixed from those of its two geoms.

A parameter sets the friction of contacts. `settle` then changes as few geoms as are needed to produce that friction.
"""

import math

import mujoco
import numpy as np

from rlcore.envs.allowed import NOT_NEGATIVE
from rlcore.envs.physics.mjcf.quantity import Entries, Quantity, entries, values_at
from rlcore.support.jit import kernel

CONTACT = "contact"
"""The name that `Entries.field` uses for the friction of each possible contact, which no model array holds."""

LARGER, GEOMETRIC, SMALLER, FIRST = range(4)  # MuJoCo's three mixing rules, and priority


@kernel
def mixed(ends: np.ndarray, rules: np.ndarray, geoms: np.ndarray) -> np.ndarray:
    """Return each contact's friction coefficient, with shape (contacts,), given each geom's in `geoms` (geoms,).

    `ends` (contacts, 2) holds each contact's geom indices, and `rules` (contacts,) its mixing rule.
    """
    result = np.empty(len(rules))
    for contact in range(len(rules)):
        first, second = geoms[ends[contact, 0]], geoms[ends[contact, 1]]
        result[contact] = (max(first, second), math.sqrt(first * second), min(first, second), first)[rules[contact]]
    return result


@kernel
def settle(ends: np.ndarray, rules: np.ndarray, named: np.ndarray, wanted: np.ndarray, geoms: np.ndarray) -> None:
    """Change the friction coefficients `geoms` (geoms,) in place so that the contacts get `wanted` (contacts,).

    Where changing either geom of a contact would do, the one in the mask `named` is changed. `ends` and `rules` are as
    for `mixed`.
    """
    own, ceiling, floor = geoms.copy(), np.full(len(geoms), np.inf), np.zeros(len(geoms))
    for contact in range(len(rules)):
        rule = rules[contact]
        for geom in ends[contact, : 1 if rule == FIRST else 2]:
            if rule in (LARGER, FIRST):
                ceiling[geom] = min(ceiling[geom], wanted[contact])
            if rule in (SMALLER, FIRST):
                floor[geom] = max(floor[geom], wanted[contact])
    geoms[:] = np.minimum(np.maximum(own, floor), ceiling)
    for contact in range(len(rules)):
        rule, goal = rules[contact], wanted[contact]
        first, second = ends[contact, 0], ends[contact, 1]
        if named[second] and not named[first] and rule != FIRST:
            first, second = second, first
        if rule == GEOMETRIC:
            if named[first] and geoms[second] and math.sqrt(geoms[first] * geoms[second]) != goal:
                geoms[first] = goal**2 / geoms[second]
        elif rule != FIRST and goal != geoms[first] and goal != geoms[second]:
            for geom in (first, second):
                if floor[geom] <= goal <= ceiling[geom]:
                    geoms[geom] = goal
                    break


class Contacts:
    """The pairs of geoms in a MuJoCo model that can touch with friction, apart from explicit `<pair>` elements.

    `ends` holds their geom indices, with shape (contacts, 2), and `rules` their mixing rules, with shape (contacts,).
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        first, second = np.nonzero(np.triu(_can_touch(model), 1))
        lead = np.sign(model.geom_priority[first] - model.geom_priority[second])
        ends = np.column_stack([np.where(lead < 0, second, first), np.where(lead < 0, first, second)])
        dimensions = model.geom_condim[ends]
        rubs = np.where(lead, dimensions[:, 0], dimensions.max(1, initial=0)) > 1
        trees = np.where(model.body_weldid, model.body_rootid, 0)[model.geom_bodyid]
        # A foot's friction means its friction on the ground. So contacts within one robot count only between geoms that
        # can touch nothing else.
        apart = trees[ends[:, 0]] != trees[ends[:, 1]]
        kept = rubs & (apart | ~np.isin(ends, ends[rubs & apart]).any(1))
        self.ends = np.ascontiguousarray(ends[kept])
        self.rules = np.where(lead, FIRST, getattr(model.opt, "fricmix", LARGER))[kept].astype(np.int64)
        self.geoms = entries(model, "geom_friction", np.arange(model.ngeom), [0])

    def frictions(self, model: mujoco.MjModel) -> np.ndarray:
        """Return each contact's sliding friction coefficient in `model`, with shape (contacts,)."""
        return mixed(self.ends, self.rules, values_at(model, self.geoms))

    def of_all(self) -> Quantity:
        """Return the sliding friction of all contacts in the model as one quantity."""
        model = self._model
        flexes = entries(model, "flex_friction", np.arange(model.nflex), [0])
        return self._quantity(np.arange(len(self.rules)), np.arange(model.npair), self.geoms, flexes) or Quantity(
            float(values_at(model, self.geoms).max(initial=0)), (self.geoms, flexes), NOT_NEGATIVE, varies=True
        )

    def of_geom(self, model: mujoco.MjModel, geom: int) -> Quantity | None:
        """Return the sliding friction of one geom's contacts as a quantity, or None if it has none with friction."""
        pairs = np.flatnonzero((model.pair_geom1 == geom) | (model.pair_geom2 == geom))
        return self._quantity(np.flatnonzero((self.ends == geom).any(1)), pairs)

    def _quantity(self, contacts: np.ndarray, pairs: np.ndarray, *others: Entries) -> Quantity | None:
        listed = entries(self._model, "pair_friction", pairs[self._model.pair_dim[pairs] > 1], [0, 1])
        held = np.append(self.frictions(self._model)[contacts], values_at(self._model, listed))
        holders = (Entries(CONTACT, contacts), listed, *others)
        return Quantity(float(held.max()), holders, NOT_NEGATIVE, varies=True) if len(held) else None

    def overruled_by(self, geom: int) -> int | None:
        """Return the index of a higher-priority geom that makes it impossible to set `geom`'s friction alone, or None.

        The higher-priority geom decides the friction of their contact, and changing it would change its other contacts
        too.
        """
        named, ours = np.arange(self._model.ngeom) == geom, (self.ends == geom).any(1)
        for contact in np.flatnonzero(ours & (self.rules == FIRST) & ~named[self.ends[:, 0]]):
            leader = self.ends[contact, 0]
            if ((self.ends[:, 0] == leader) & (self.rules == FIRST) & ~ours).any():
                return int(leader)
        return None


def _can_touch(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask, with shape (geoms, geoms), of the pairs that pass the filters of MuJoCo's collision detection."""
    bodies = model.geom_bodyid
    welds = model.body_weldid[bodies]
    parents = model.body_weldid[model.body_parentid[welds]]
    touch = (model.geom_contype[:, None] & model.geom_conaffinity != 0) & (welds[:, None] != welds)
    touch |= touch.T
    if not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT):
        related = (parents[:, None] == welds) & (welds != 0)
        touch &= ~(related | related.T)
    signatures = (bodies[:, None] << 16) + bodies
    touch &= ~(np.isin(signatures, model.exclude_signature) | np.isin(signatures.T, model.exclude_signature))
    touch[model.pair_geom1, model.pair_geom2] = touch[model.pair_geom2, model.pair_geom1] = False
    return touch
