"""One number of a model, such as a body's mass, and the entries of the model's arrays that hold it."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rlcore.envs.allowed import Allowed


class Entries(NamedTuple):
    field: str
    """As in MjModel, or `opt.gravity`."""
    indices: np.ndarray
    """Into the flattened array."""
    sign: float = 1.0


@dataclass(frozen=True)
class Quantity:
    own: float | None
    """None if the model has no such number yet, as for a force that is not limited."""
    holders: tuple[Entries, ...]
    allowed: Allowed = Allowed()  # noqa: RUF009  (immutable)
    followers: tuple[Entries, ...] = ()
    """They keep their ratio to the first holder, as an inertia does to its mass."""
    divided: tuple[Entries, ...] = ()
    """By a `factor`, as a motor's resistance is by its strength."""
    kind: Literal["value", "factor", "shift"] = "value"
    """A factor multiplies what the holders hold, and a shift is added to it."""
    switches: tuple[Entries, ...] = ()
    """Flags without which MuJoCo would ignore the number, and their value as `sign`."""
    varies: bool = False
    """The holders differ, and `own` is the largest."""


def array_of(model: Any, field: str) -> np.ndarray:
    return reduce(getattr, field.split("."), model)


def entries(model: Any, field: str, rows: ArrayLike, columns: Any = slice(None), sign: float = 1.0) -> Entries:
    shape = array_of(model, field).shape
    width = shape[1] if len(shape) > 1 else 1
    return Entries(field, np.add.outer(np.asarray(rows, int) * width, np.arange(width)[columns]).ravel(), sign)


def values_at(model: Any, places: Entries) -> np.ndarray:
    return array_of(model, places.field).ravel()[places.indices] * places.sign


def plain(model: Any, places: Entries, allowed: Allowed, followers: tuple[Entries, ...] = ()) -> Quantity:
    held = values_at(model, places)
    return Quantity(float(held[np.abs(held).argmax()]), (places,), allowed, followers, varies=bool(np.ptp(held)))


def led_by_largest(model: Any, places: Entries, allowed: Allowed, signed: bool = True) -> Quantity:
    """A vector that keeps its direction."""
    held = values_at(model, places)
    lead = np.arange(len(held)) == np.abs(held).argmax()
    sign = 1.0 if signed else float(np.sign(held[lead][0]))
    leader, rest = Entries(places.field, places.indices[lead], sign), Entries(places.field, places.indices[~lead])
    return plain(model, leader, allowed, (rest,))
