"""Describes a physical quantity of a MuJoCo model, such as a body's mass, by the array entries that hold it."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlcore.envs.allowed import Allowed


class Entries(NamedTuple):
    """Some entries of one of a MuJoCo model's arrays."""

    field: str
    """The array's attribute name on `MjModel`, such as `body_mass` or `opt.gravity`."""
    indices: np.ndarray
    """The entries' indices into the flattened array, with shape (entries,)."""
    sign: float = 1.0
    """The factor between the entries and the quantity: -1 where MuJoCo stores the quantity negated."""


@dataclass(frozen=True)
class Quantity:
    """One randomizable number of a MuJoCo model, with the array entries that must change when it is set."""

    own: float | None
    """The number's value in the unedited model, or None if it has none, as for the limit of an unlimited force."""
    holders: tuple[Entries, ...]
    """The entries that hold the number."""
    allowed: Allowed = Allowed()  # noqa: RUF009  (immutable)
    followers: tuple[Entries, ...] = ()
    """Entries that keep their ratio to the first holder, as a body's inertia does to its mass."""
    divided: tuple[Entries, ...] = ()
    """Entries that a `factor` divides, as a DC motor's strength divides its resistance."""
    kind: Literal["value", "factor", "shift"] = "value"
    """How a parameter acts on the holders: a value replaces them, a factor multiplies them, and a shift is added."""
    switches: tuple[Entries, ...] = ()
    """Flags that must be set for MuJoCo to use the number. Each one's `sign` is the value to write."""
    varies: bool = False
    """Whether the holders have different values in the model. `own` is then the one of largest magnitude."""


def array_of(model: Any, field: str) -> np.ndarray:
    """Return the model's array called `field`, which may be a dotted name such as `opt.gravity`."""
    return reduce(getattr, field.split("."), model)


def entries(model: Any, field: str, rows: ArrayLike, columns: Any = slice(None), sign: float = 1.0) -> Entries:
    """Return the entries at these `rows` and `columns` of the model's array `field`. By default all columns count."""
    shape = array_of(model, field).shape
    width = shape[1] if len(shape) > 1 else 1
    return Entries(field, np.add.outer(np.asarray(rows, int) * width, np.arange(width)[columns]).ravel(), sign)


def values_at(model: Any, places: Entries) -> np.ndarray:
    """Return the values of the entries `places` in `model`, multiplied by their sign, with shape (entries,)."""
    return array_of(model, places.field).ravel()[places.indices] * places.sign


def plain(model: Any, places: Entries, allowed: Allowed, followers: tuple[Entries, ...] = ()) -> Quantity:
    """Return a quantity that is held directly in the entries `places`, all of which a parameter sets to its value."""
    held = values_at(model, places)
    return Quantity(float(held[np.abs(held).argmax()]), (places,), allowed, followers, varies=bool(np.ptp(held)))


def led_by_largest(model: Any, places: Entries, allowed: Allowed, signed: bool = True) -> Quantity:
    """Return a quantity for a vector that keeps its direction.

    A parameter sets the component of largest magnitude, and the others scale with it. Unless `signed`, the parameter is
    that component's absolute value.
    """
    held = values_at(model, places)
    lead = np.arange(len(held)) == np.abs(held).argmax()
    sign = 1.0 if signed else float(np.sign(held[lead][0]))
    leader, rest = Entries(places.field, places.indices[lead], sign), Entries(places.field, places.indices[~lead])
    return plain(model, leader, allowed, (rest,))
