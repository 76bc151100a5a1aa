"""The randomizable sizes and places of MuJoCo geoms and bodies.

Each function takes a model and an element's index, and returns None if that element has no such quantity. After an
edit, `mj_setConst` refits the bounding volumes by which MuJoCo finds contacts.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import mujoco
import numpy as np

from rlcore.envs.allowed import POSITIVE, Allowed
from rlcore.envs.physics.mjcf.bodies import Property
from rlcore.envs.physics.mjcf.quantity import Quantity, entries, led_by_largest, plain

FIELDS = {"geom_size", "geom_pos", "body_pos"}
# The entry of a geom's `size` that holds its extent along each of its own axes.
_SIZE_ALONG = {
    "sphere": (0, 0, 0),
    "capsule": (0, 0, 1),
    "cylinder": (0, 0, 1),
    "box": (0, 1, 2),
    "ellipsoid": (0, 1, 2),
}


@cache
def refits_bounds() -> bool:
    """Return whether the installed MuJoCo's `mj_setConst` updates bounding volumes, which older versions do not."""
    model = mujoco.MjModel.from_xml_string('<mujoco><worldbody><geom size="1"/></worldbody></mujoco>')
    model.geom_size[0, 0] = 2
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return bool(model.geom_rbound[0] > 1)


def _size_columns(model: mujoco.MjModel, geom: int) -> tuple[int, ...]:
    return _SIZE_ALONG.get(mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower(), ())


def _is_whole_body(model: mujoco.MjModel, geom: int) -> bool:
    """Return whether a geom is the only one of a moving body, and lies around that body's centre of mass."""
    body = model.geom_bodyid[geom]
    is_centred = np.allclose(model.geom_pos[geom], model.body_ipos[body])
    return bool(model.body_weldid[body] and model.body_geomnum[body] == 1 and is_centred)


def size(model: mujoco.MjModel, geom: int) -> Quantity | None:
    """Return a primitive geom's largest half-size as a quantity, with which its other half-sizes scale.

    If the geom is the whole of its body, the body keeps its mass, and its inertia follows the square of the size.
    """
    if not (columns := _size_columns(model, geom)):
        return None
    quantity = led_by_largest(model, entries(model, "geom_size", geom, sorted(set(columns))), POSITIVE)
    inertia = entries(model, "body_inertia", model.geom_bodyid[geom])
    return replace(quantity, followers=quantity.followers + (inertia, inertia) * _is_whole_body(model, geom))


def size_along(model: mujoco.MjModel, geom: int, axis: int) -> Quantity | None:
    """Return a geom's half-size along one of its own axes as a quantity, if that can change by itself."""
    columns = _size_columns(model, geom)
    if not columns or columns.count(columns[axis]) > 1 or _is_whole_body(model, geom):
        return None
    return plain(model, entries(model, "geom_size", geom, [columns[axis]]), POSITIVE)


def _coordinate(model: mujoco.MjModel, field: str, index: int, axis: int, shift: bool) -> Quantity:
    quantity = plain(model, entries(model, field, index, [axis]), Allowed())
    return replace(quantity, own=0.0, kind="shift") if shift else quantity


def geom_place(model: mujoco.MjModel, geom: int, axis: int, shift: bool) -> Quantity | None:
    """Return one coordinate of a geom in its body's frame as a quantity, or with `shift` an offset from it."""
    return None if _is_whole_body(model, geom) else _coordinate(model, "geom_pos", geom, axis, shift)


def body_place(model: mujoco.MjModel, body: int, axis: int, shift: bool) -> Quantity | None:
    """Return one coordinate of a body in its parent's frame as a quantity, or with `shift` an offset from it.

    The result is None for the world, and for a body whose place is part of the state.
    """
    is_free = (model.jnt_type[model.jnt_bodyid == body] == int(mujoco.mjtJoint.mjJNT_FREE)).any()
    is_placed = body and not is_free and model.body_mocapid[body] < 0
    return _coordinate(model, "body_pos", body, axis, shift) if is_placed else None


def _places(place: Callable[..., Quantity | None]) -> dict[str, Property]:
    return {
        f"{name}.{letter}": partial(place, axis=axis, shift=name == "pos_shift")
        for name in ("pos", "pos_shift")
        for axis, letter in enumerate("xyz")
    }


BODY = _places(body_place)
GEOM = _places(geom_place) | {"size": size}
GEOM |= {f"size.{letter}": partial(size_along, axis=axis) for axis, letter in enumerate("xyz")}
