"""A model and its worlds on a device of MuJoCo Warp, which calls each simulation a world."""

from collections.abc import Iterator
from typing import Any

import mujoco
import mujoco.batch
import mujoco_warp
import numpy as np
import warp

from rlcore.envs.backends.simulations import Simulations
from rlcore.envs.physics.mjcf.quantity import array_of
from rlcore.errors import InputError, RunError, describe

ADVANCED = ("time", "qpos", "qvel", "act", "history", "qacc_warmstart", "plastic")
"""The part of the state that a step changes."""
AS_QUATERNIONS = {"xmat": "xquat", "ximat": "xiquat", "geom_xmat": "geom_xquat", "site_xmat": "site_xquat"}
BLOWN_UP = int(mujoco_warp.OverflowType.BADQACC)
_HARMLESS = int(mujoco_warp.OverflowType.ITERATIONS | mujoco_warp.OverflowType.LS_ITERATIONS)
_SOLVERS_OWN = ("qLD", "qLDiagInv", "qLU", "qH", "qHDiagInv", "solver_niter", "nisland", "nidof")
"""Warp has fields of these names, but they describe its own solver."""


def device_for(model: mujoco.MjModel, name: str) -> Any:
    """Return Warp's device of this name, or raise `InputError` if it is missing or cannot run `model`."""
    warp.config.log_level = warp.LOG_WARNING
    if model.npluginstate or model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP):
        raise InputError("env.backend: warp cannot reset a plug-in's state or sleeping bodies. Use `mujoco`.")
    try:
        return warp.get_device(name)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"env.device: Warp cannot use '{name}' ({error}). Set it to cpu.") from error


def require_field(name: str) -> None:
    """Raise `InputError` unless Warp computes this field of MjData."""
    if name in _SOLVERS_OWN or AS_QUATERNIONS.get(name, name) not in mujoco_warp.Data.__dataclass_fields__:
        raise InputError(f"env.backend: warp does not compute '{name}', which the task reads. Use `mujoco`.")


def require_entries(name: str, found: int, wanted: int) -> None:
    """Raise `InputError` unless Warp's form of a field has as many entries as MuJoCo's."""
    if found != wanted:
        raise InputError(f"env.backend: warp keeps '{name}', which the task reads, in another form. Use `mujoco`.")


def require_room(troubles: np.ndarray) -> None:
    """Raise `RunError` if these values of `overflow` say that a world has lost contacts or constraints."""
    if lacking := int(np.bitwise_or.reduce(troubles)) & ~_HARMLESS:
        what = mujoco_warp.OverflowType(lacking).name
        raise RunError(f"MuJoCo Warp ran out of room ({what}). Raise nconmax and njmax in the model's <size>.")


class WarpPhysics:
    """One world for each of the simulations of `host`, which step in float32 and have their own model parameters."""

    def __init__(self, host: Simulations, device: Any) -> None:
        self._host, self._device, model = host, device, host.model
        self._graphs: dict[tuple[int, int, bool, bool], Any] = {}
        capacity = {name: x for name in ("nconmax", "njmax") if (x := getattr(model, name, -1)) > 0}
        with warp.ScopedDevice(device):
            try:
                self._model = mujoco_warp.put_model(model)
            except NotImplementedError as error:
                raise InputError(f"env.backend: warp cannot run this model ({describe(error)}).") from error
            self.data = mujoco_warp.make_data(model, nworld=host.nsim, **capacity)
            self._kept = {name: warp.zeros_like(getattr(self.data, name)) for name in ("cacc", "cfrc_int")}
            """Copies of the fields that Warp's later stages use as scratch space."""

    def field(self, name: str) -> Any:
        """Return Warp's array for a field of MjData. It holds quaternions for those in `AS_QUATERNIONS`."""
        return self._kept[name] if name in self._kept else getattr(self.data, AS_QUATERNIONS.get(name, name))

    def varied(self) -> Iterator[tuple[str, np.ndarray, Any]]:
        """Yield the name of each model field that differs among the host's simulations, its values and Warp's array."""
        # Only the bodies' bounding volumes vary, and Warp only reads those of meshes.
        for name in sorted(mujoco.batch.MODEL_FIELDS - {"bvh_aabb"}):
            if (values := self._host.expanded(name)) is not None and (own := self._per_world(name, values)) is not None:
                yield name, values, own

    def _per_world(self, name: str, values: np.ndarray) -> Any:
        """Return Warp's array for a model field, with an entry for each world, or None if Warp does not use it."""
        owner = self._model.opt if name.startswith("opt.") else self._model
        field = name.removeprefix("opt.")
        array = getattr(owner, field, None)
        if not isinstance(array, warp.array) or not values.size or values.dtype.kind != "f":
            return None
        is_batched = getattr(type(owner).__dataclass_fields__[field].type, "shape", [""])[0] == "*"
        if not is_batched:
            if (values != array_of(self._host.model, name)).any():
                raise InputError(f"env.backend: warp cannot give each world its own {name}.")
            return None
        if len(array) != len(values):
            setattr(owner, field, warp.zeros((len(values), *array.shape[1:]), dtype=array.dtype, device=self._device))
            self._graphs.clear()
        return getattr(owner, field)

    def advance(self, steps: int, stage: int, as_gymnasium: bool = False) -> None:
        """Take `steps` physics steps. `as_gymnasium` then computes `cfrc_ext`, as Gymnasium's Ant does."""
        world, demands = (self._model, self.data), self._host.demands

        def launch() -> None:
            for substep in range(steps):
                if demands and substep == steps - 1:  # where MuJoCo's sensors would compute them
                    for compute in (mujoco_warp.forward, mujoco_warp.subtree_vel, mujoco_warp.rne_postconstraint):
                        compute(*world)
                    for name, kept in self._kept.items():
                        warp.copy(kept, getattr(self.data, name))
                mujoco_warp.step(*world)
            if stage:
                mujoco_warp.step1(*world)
            if stage and demands:
                mujoco_warp.subtree_vel(*world)
            if as_gymnasium:
                mujoco_warp.rne_postconstraint(*world)

        with warp.ScopedDevice(self._device):
            self.data.overflow.zero_()
            if (key := (steps, stage, demands, as_gymnasium)) in self._graphs:
                warp.capture_launch(self._graphs[key])
                return
            launch()  # compiles, which cannot be captured
            with warp.ScopedCapture() as capture:
                launch()
            self._graphs[key] = capture.graph
