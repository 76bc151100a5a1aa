"""Resolves the parameter paths of a MuJoCo model: `gravity`, `friction`, `push` and `<element>.<name>.<property>`."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import mujoco
import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import NOT_NEGATIVE, Allowed
from rlcore.envs.physics.mjcf import actuators, bodies, drives, geometry, pushes
from rlcore.envs.physics.mjcf.editor import Edit, Editor
from rlcore.envs.physics.mjcf.friction import CONTACT, Contacts
from rlcore.envs.physics.mjcf.quantity import Quantity, entries, plain
from rlcore.envs.physics.setters import ParameterSetter, scaled_setter
from rlcore.errors import InputError

_QUANTITIES = {
    "body": bodies.BODY | geometry.BODY,
    "joint": bodies.JOINT,
    "actuator": actuators.ACTUATOR | drives.DRIVE,
    "geom": geometry.GEOM,
}
_PROPERTIES = {element: list(quantities) for element, quantities in _QUANTITIES.items()}
_PROPERTIES |= {"body": [*_PROPERTIES["body"], "push"], "geom": ["friction", *_PROPERTIES["geom"]]}
# In runs of formats 1 and 2, wildcards for these properties also cover a robot's root joints.
_ONCE_FOR_EVERY_JOINT = ("damping", "armature", "stiffness")
_LACKS = {
    "kp": "is no position servo. Use `strength`",
    "kv": "is no servo or damper. Use `strength`",
    "strength": "gets its force from a plug-in or a callback. Use a `setter`",
    "bias": "is no plain motor or servo",
    **dict.fromkeys(drives.DRIVE, "is not the only actuator of a hinge or a slide"),
    "torque_drop": "is no plain motor or servo with a force limit. A <dcmotor> has such a drop of its own",
    "backlash": "is no position servo, and its joint has no limited twin on the same axis",
    "offset": "is neither a hinge nor a slide",
    "friction": "can touch nothing with friction: it is only visual, or its contacts have condim 1",
    "added_mass": "is fixed to the world",
    "push": "is fixed to the world",
    "size": "is a mesh, a plane or a height field, which has no size to set",
    "geom size": "cannot change along that axis alone: its shape forbids it, or its body's inertia would be wrong. "
    "Use `size`",
    "geom pos": "is the whole of its body, whose mass would stay behind. Move the body",
    "body pos": "has its place in the state, as a free or a mocap body does. Set that in the task's `reset`",
}


@dataclass(frozen=True)
class Binding:
    """A parameter that has been resolved against a MuJoCo model, as either an `edit` of its arrays or a `push`."""

    setter: ParameterSetter
    """The parameter's nominal and allowed values. Its callbacks do nothing, since the edit or push applies the value.
    """
    edit: Edit | None = None
    push: pushes.Push | None = None
    task_parameter: str | None = None
    """The name of the `Robot`'s own parameter, if it is one of those instead."""


class Catalogue:
    """The parameter paths of one MuJoCo model, such as `body.torso.mass` or `joint.*.damping`.

    With `legacy`, some joint wildcards also cover root joints, as they did in runs of formats 1 and 2.
    """

    def __init__(self, model: mujoco.MjModel, legacy: bool = False) -> None:
        self.model, self._reaching_roots = model, _ONCE_FOR_EVERY_JOINT if legacy else ()

    @cached_property
    def contacts(self) -> Contacts:
        """The pairs of geoms in the model that can touch with friction."""
        return Contacts(self.model)

    @cached_property
    def names(self) -> dict[str, dict[str, int]]:
        """Maps each kind of element (body, geom, joint, actuator) to its elements' indices by name.

        An unnamed actuator goes by its joint's name, and any other unnamed element by its index.
        """
        model = self.model
        counts = {"body": model.nbody, "geom": model.ngeom, "joint": model.njnt, "actuator": actuators.count(model)}
        names: dict[str, dict[str, int]] = {element: {} for element in counts}
        for element, known in names.items():
            kind = getattr(mujoco.mjtObj, f"mjOBJ_{element.upper()}")
            for index in range(counts[element]):
                name = mujoco.mj_id2name(model, kind, index)
                if not name and element == "actuator" and (joint := actuators.driven_joint(model, index)) is not None:
                    name = model.joint(joint).name
                known[name if name and name not in known else str(index)] = index
        return names

    def paths(self) -> list[str]:
        """Return every combination of element and property as a path, including those with the wildcard `*`."""
        named = [
            f"{element}.{name}.{what}"
            for element, properties in _PROPERTIES.items()
            for what in properties
            for name in ("*", *self.names[element])
        ]
        return ["gravity", "friction", "push", *named]

    def bind(self, path: str, parameter: ParameterConfig) -> Binding | None:
        """Resolve a parameter's `path` against the model, or return None if it names nothing in the model.

        Raises `InputError` if it names an element that cannot have that property set.
        """
        if path == "gravity":
            gravity = plain(self.model, entries(self.model, "opt.gravity", 2), Allowed())
            return _edited(Edit([gravity], parameter.relative, wide=False))
        if path in ("friction", "geom.*.friction"):
            return _edited(Edit([self.contacts.of_all()], parameter.relative, wide=True))
        if path == "push":
            body = pushes.heaviest_moving_body(self.model)
            return None if body is None else _pushed([body], parameter)
        if (parts := _split(path)) is None or not (found := self._found(*parts)):
            return None
        element, pattern, what = parts
        indices = [self.names[element][name] for name in found]
        if what == "push":
            return _pushed(indices, parameter)
        geoms, wide = indices if what == "friction" else [], pattern not in self.names[element]
        if geoms and not wide and (leader := self.contacts.overruled_by(geoms[0])) is not None:
            other = list(self.names["geom"])[leader]
            raise InputError(f"the geom '{other}' has a higher priority, and so decides. Use geom.{other}.friction.")
        return _edited(Edit(list(found.values()), parameter.relative, wide, geoms))

    def matches(self, path: str, parameter: ParameterConfig) -> dict[str, str] | None:
        """Expand a wildcard `path` for `each: true`, and return the path of each match by element name.

        Elements that the parameter could not change are left out. The result is None if `path` is not of the form
        `<element>.<name>.<property>` or `friction`.
        """
        if (parts := _split("geom.*.friction" if path == "friction" else path)) is None:
            return None
        element, _, what = parts
        found = {name: x for name, x in self._found(*parts).items() if x.own or not parameter.relative}
        model, index = self.model, self.names[element]
        if element == "joint":
            found = {name: x for name, x in found.items() if not bodies.is_root(model, index[name])}
        elif element in ("body", "geom"):
            owners = model.geom_bodyid if element == "geom" else np.arange(model.nbody)
            found = {name: x for name, x in found.items() if model.body_weldid[owners[index[name]]]} or found
        return {name: f"{element}.{name}.{what}" for name in found}

    def servos(self, path: str) -> list[str]:
        """Return the names of the position or velocity servos among the actuators that `path` matches."""
        parts = _split(path)
        named = self._found(*parts) if parts and parts[0] == "actuator" else ()
        return [name for name in named if actuators.is_servo(self.model, self.names["actuator"][name])]

    def editor(self, bindings: list[Binding | None]) -> Editor:
        """Return the editor that applies parameter values to the model. `bindings` has an item for each parameter."""
        edits = [binding.edit if binding else None for binding in bindings]
        rubs = any(edit.quantities[0].holders[0].field == CONTACT for edit in edits if edit)
        return Editor(self.model, edits, self.contacts if rubs else None)

    def _found(self, element: str, pattern: str, what: str) -> Mapping[str, Quantity]:
        known = self.names[element]
        if pattern in known:
            if quantity := self._quantity(element, known[pattern], what):
                return {pattern: quantity}
            family = f"{element} {what.partition('.')[0].removesuffix('_shift')}"
            lacks = _LACKS.get(what) or _LACKS.get(family, "has no mass. Use `added_mass`")
            raise InputError(f"the {element} '{pattern}' {lacks}.")
        chosen = [name for name in known if fnmatchcase(name, pattern)]
        if element == "joint" and what not in self._reaching_roots:
            roots = [name for name in chosen if bodies.is_root(self.model, known[name])]
            if roots and roots == chosen:
                raise InputError(
                    f"'{pattern}' only matches root joints, which a wildcard passes over. "
                    f"If you mean one, name it, as in joint.{roots[0]}.{what}."
                )
            chosen = [name for name in chosen if name not in roots]
        found = {name: quantity for name in chosen if (quantity := self._quantity(element, known[name], what))}
        if not found and (chosen or pattern == "*"):
            raise InputError(f"no {element} that '{pattern}' covers has a `{what}`.")
        return found

    def _quantity(self, element: str, index: int, what: str) -> Quantity | None:
        if what == "push":
            return Quantity(0.0, ()) if self.model.body_weldid[index] else None
        if what == "friction":
            return self.contacts.of_geom(self.model, index)
        if what in geometry.GEOM and not geometry.refits_bounds():
            raise InputError(f"MuJoCo {mujoco.__version__} would miss contacts after such a change. Upgrade it.")
        return _QUANTITIES[element][what](self.model, index)


def _split(path: str) -> tuple[str, str, str] | None:
    """Split a path into (element, name, property), or return None. Both the name and the property may contain dots."""
    element, _, rest = path.partition(".")
    what = next((what for what in _PROPERTIES.get(element, ()) if rest.endswith(f".{what}")), None)
    return (element, rest.removesuffix(f".{what}"), what) if what else None


def _pushed(indices: list[int], parameter: ParameterConfig) -> Binding:
    period = parameter.period or max(pushes.PERIOD, parameter.duration or 0)
    push = pushes.Push(indices, period, parameter.duration or min(pushes.DURATION, period / 2))
    return Binding(scaled_setter(0.0, parameter.relative, allowed=NOT_NEGATIVE), push=push)


def _edited(edit: Edit) -> Binding:
    owns = [quantity.own for quantity in edit.quantities]
    allowed = max((quantity.allowed for quantity in edit.quantities), key=lambda x: (x.low, not x.ends_included))
    if None in owns:
        if edit.relative:
            raise InputError("the model sets no limit to take a multiple of. Remove `relative`, and give `nominal`.")
        return Binding(ParameterSetter(None, allowed=allowed), edit)
    first = edit.quantities[0]
    is_friction = first.holders[0].field in (CONTACT, "geom_friction")
    if not edit.relative and not is_friction and any(quantity.varies for quantity in edit.quantities):
        raise InputError("it holds several different numbers. Add `relative: true`.")
    return Binding(scaled_setter(np.max(np.array(owns)) if is_friction else owns, edit.relative, allowed=allowed), edit)
