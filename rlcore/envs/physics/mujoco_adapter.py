"""Named elements of a MuJoCo model as parameters.

Paths are `gravity`, `friction` and `<element>.<name>.<property>`, where a name of `*` means all.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium
import mujoco
import numpy as np

from rlcore.envs.physics.adapters import EnvAdapter
from rlcore.envs.physics.knobs import NOT_NEGATIVE, POSITIVE, Allowed, Knob, scaled_knob
from rlcore.errors import InputError

_PROPERTIES = {
    "body": ("mass",),
    "geom": ("friction",),
    "joint": ("damping", "armature", "stiffness"),
    "actuator": ("gear",),
}
_EDITED = (
    *("body_mass", "body_inertia", "geom_friction", "pair_friction"),
    *("dof_damping", "dof_armature", "jnt_stiffness", "actuator_gear"),
)
_MISLEADING = {
    "model.body_mass": "would leave the inertia as it was. Use body.<name>.mass",
    "model.geom_friction": "is overruled by the other geom of each contact. Use friction or geom.<name>.friction",
    "model.geom_size": "would leave masses and collision bounds as they were. Use a `setter`",
}
_ORDER = (False, True), (False, False), (True, False), (True, True)
"""(relative, for all elements), in the order in which edits apply, whatever the config's order."""
_BLOW_UPS = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


class Mujoco(EnvAdapter):
    def __init__(self, env: gymnasium.Env, paths: list[str]) -> None:
        super().__init__(env, paths)
        self.model = self.env.model
        self._own = {name: getattr(self.model, name).copy() for name in _EDITED}
        self._edits: list[tuple[int, Callable[[float], None], float]] = []
        self._unlowered = self.model.geom_friction[:, 0].copy()
        self._scratch = mujoco.MjData(self.model)  # mj_setConst overwrites the positions in its data
        if mujoco.get_mju_user_warning() is None:  # by default MuJoCo writes a log into the working folder
            mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)

    def known_paths(self) -> list[str]:
        paths = ["body.*.mass", "friction", "actuator.*.gear", "joint.*.damping", "gravity"]
        paths += ["joint.*.armature", "joint.*.stiffness"]
        for element, properties in _PROPERTIES.items():
            paths += [f"{element}.{name}.{what}" for what in properties for name in self._indices(element)]
        return paths

    def knob(self, path: str, relative: bool) -> Knob | None:
        if problem := _MISLEADING.get(path.partition("[")[0]):
            raise InputError(f"setting '{path}' {problem}.")
        if path == "gravity":
            gravity = self.model.opt.gravity
            return scaled_knob(gravity[2], relative, before_reset=lambda value: gravity.put(2, value))
        if path == "friction":
            path = "geom.*.friction"
        element, _, rest = path.partition(".")
        name, _, what = rest.rpartition(".")
        if what not in _PROPERTIES.get(element, ()):
            return None
        indices = self._indices(element)
        if name != "*" and name not in indices:
            return None
        if what == "friction":
            knob = self._friction(None if name == "*" else indices[name], relative)
        else:
            chosen = list(indices.values()) if name == "*" else [indices[name]]
            knob = self._property(what, np.array(chosen, int), relative)
        rank = _ORDER.index((relative, name == "*"))
        return replace(knob, before_reset=lambda value: self._edits.append((rank, knob.before_reset, value)))

    def _property(self, what: str, chosen: np.ndarray, relative: bool) -> Knob:
        if what == "mass":
            return self._column(self.model.body_mass, chosen, relative, POSITIVE, self.model.body_inertia)
        if what == "gear":
            return self._column(self.model.actuator_gear[:, 0], chosen, relative, Allowed())
        if what == "stiffness":
            return self._column(self.model.jnt_stiffness, chosen, relative, NOT_NEGATIVE)
        degrees = np.isin(self.model.dof_jntid, chosen).nonzero()[0]
        return self._column(getattr(self.model, f"dof_{what}"), degrees, relative, NOT_NEGATIVE)

    def _indices(self, element: str) -> dict[str, int]:
        """By name. An unnamed actuator goes by its joint's name, and anything else by its number."""
        model, indices = self.model, {}
        count = {"body": model.nbody, "geom": model.ngeom, "joint": model.njnt, "actuator": model.nu}[element]
        for index in range(count):
            name = getattr(model, element)(index).name
            if not name and element == "actuator" and model.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_JOINT:
                name = model.joint(model.actuator_trnid[index, 0]).name
            if element != "body" or model.body_mass[index] > 0:
                indices[name if name and name not in indices else str(index)] = index
        return indices

    def _column(
        self, array: np.ndarray, rows: np.ndarray, relative: bool, allowed: Allowed, follower: Any = None
    ) -> Knob:
        """Multiples act on the current entries, so that `body.*.mass` and one body's mass combine."""
        if not len(rows):
            raise InputError("the model has no such element.")
        described = scaled_knob(array[rows], relative, allowed=allowed)

        def turn(value: float) -> None:
            if follower is not None:
                follower[rows] *= value if relative else (value / array[rows])[:, None]
            array[rows] = array[rows] * value if relative else value

        return Knob(described.nominal, turn, allowed=allowed, unit=described.unit)

    def _friction(self, geom: int | None, relative: bool) -> Knob:
        """A contact takes the larger friction of its two geoms, so the other side must give way too."""
        model, sliding = self.model, self.model.geom_friction[:, 0]
        own, others = np.ones(model.ngeom, bool), np.zeros(model.ngeom, bool)
        if geom is not None:
            own = np.arange(model.ngeom) == geom
            kinds, affinities = model.geom_contype, model.geom_conaffinity
            trees = model.body_rootid[model.geom_bodyid]
            others = ((kinds & affinities[geom] | affinities & kinds[geom]) != 0) & (trees != trees[geom])
        pairs = own[model.pair_geom1] | own[model.pair_geom2]

        def turn(value: float) -> None:
            model.pair_friction[pairs, :2] = model.pair_friction[pairs, :2] * value if relative else value
            if geom is not None:
                wanted = self._unlowered[own | others].max() * value if relative else value
                sliding[own], sliding[others] = wanted, np.minimum(sliding[others], wanted)
            elif relative:
                sliding[:] *= value
            else:
                sliding[:] = self._unlowered[:] = value

        return Knob(1.0 if relative else float(sliding[own | others].max()), turn, allowed=NOT_NEGATIVE)

    def restore(self) -> None:
        for name, own in self._own.items():
            getattr(self.model, name)[:] = own
        self._unlowered[:] = self.model.geom_friction[:, 0]
        self._edits.clear()

    def derive(self) -> None:
        for _, edit, value in sorted(self._edits, key=lambda entry: entry[0]):
            edit(value)
        mujoco.mj_setConst(self.model, self._scratch)

    def is_unstable(self) -> bool:
        """MuJoCo restarts a simulation that has diverged, and its observations stay finite."""
        counts = self.env.data.warning.number
        return any(counts[kind] for kind in _BLOW_UPS)
