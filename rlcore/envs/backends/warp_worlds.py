"""The `sim` of a `Robot` on the `warp` backend, whose physics steps run on MuJoCo Warp.

Warp calls each simulation a world. The host still resets worlds and derives their constants, which is exact and touches
only the worlds that need it. A step sends the states to the device, and fetches the new states and whichever fields the
task reads.
"""

import math
from typing import Any

import mujoco
import mujoco.batch
import mujoco_warp
import numpy as np
import warp
from scipy.spatial.transform import Rotation

from rlcore.envs.backends.simulations import Simulations
from rlcore.envs.physics.mjcf.quantity import array_of
from rlcore.envs.robots.fields import ON_DEMAND, STATE, read_only
from rlcore.errors import InputError, RunError, describe

_ADVANCED = ("time", "qpos", "qvel", "act", "history", "qacc_warmstart", "plastic")
"""The part of the state that a step changes. The rest keeps the precision that the task wrote."""
_AS_QUATERNIONS = {"xmat": "xquat", "ximat": "xiquat", "geom_xmat": "geom_xquat", "site_xmat": "site_xquat"}
_SOLVERS_OWN = ("qLD", "qLDiagInv", "qLU", "qH", "qHDiagInv", "solver_niter", "nisland", "nidof")
"""Warp has fields of these names, but they describe its own solver."""
_HARMLESS = mujoco_warp.OverflowType.ITERATIONS | mujoco_warp.OverflowType.LS_ITERATIONS
_BLOWN_UP = mujoco_warp.OverflowType.BADQACC


class WarpWorlds(Simulations):
    """`Simulations` that step on a Warp device in float32, with each world's own values of the model's parameters."""

    def __init__(self, model: mujoco.MjModel, size: int, threads: int, legacy: bool, device: str) -> None:
        warp.config.log_level = warp.LOG_WARNING
        try:
            self._device = warp.get_device(device)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"env.device: Warp cannot use '{device}' ({error}). Set it to cpu.") from error
        if model.npluginstate or model.opt.enableflags & int(mujoco.mjtEnableBit.mjENBL_SLEEP):
            raise InputError("env.backend: warp cannot reset a plug-in's state or sleeping bodies. Use `mujoco`.")
        super().__init__(model, size, threads, legacy, persistent=False)
        self._outputs: dict[str, np.ndarray] = {}
        """The writable arrays behind `computed`, which receive the results of both the host and the device."""
        self._warp_model: Any = None
        self._graphs: dict[tuple[int, int], Any] = {}
        self._has_new_parameters = True
        self._geom_places: np.ndarray | None = None
        """The host's `geom_xpos`, if places vary. Warp never computes it anew for a geom that is fixed to the world."""

    def vary(self, name: str) -> np.ndarray:
        if name in ("geom_pos", "body_pos"):
            self._geom_places = mujoco.batch.Batch.bind(self, "geom_xpos")
        return super().vary(name)

    def note_new_parameters(self) -> None:
        self._has_new_parameters = True

    def _begin_computing(self, name: str) -> None:
        own = mujoco.batch.Batch.bind(self, name)
        if name in _SOLVERS_OWN or _AS_QUATERNIONS.get(name, name) not in mujoco_warp.Data.__dataclass_fields__:
            raise InputError(f"env.backend: warp does not compute '{name}', which the task reads. Use `mujoco`.")
        self._outputs[name] = own.copy()
        self.computed[name] = read_only(self._outputs[name])
        if name in ON_DEMAND:
            self.demand(True)
            self._graphs.clear()
        self._repeat_last_calls()

    def forward(self, ids: Any = None, stage: int = int(mujoco.mjtStage.mjSTAGE_ACC)) -> None:
        super().forward(ids, stage)
        worlds = slice(None) if ids is None else ids
        for name, array in self._outputs.items():
            array[worlds] = mujoco.batch.Batch.bind(self, name)[worlds]
        self._has_new_parameters = True

    def step(self, ids: Any = None, nstep: int = 1, stage: int = 0) -> None:
        """Take `nstep` physics steps. All worlds step together, but only those in `ids` keep the result."""
        worlds = slice(None) if ids is None else ids
        self._note_call(ids, (nstep, stage))
        with warp.ScopedDevice(self._device):
            self._send()
            self._advance(nstep, stage)
            for name, array in ({name: self.bind(name) for name in _ADVANCED} | self._outputs).items():
                if array.size:
                    array[worlds] = self._fetch(name, array.shape)[worlds]
            troubles = self._warp_data.overflow.numpy()[worlds]
        blown_up = (troubles & _BLOWN_UP != 0) | ~np.isfinite(self.qvel[worlds]).all(1)
        self.qvel[np.arange(self.nsim)[worlds][blown_up]] = np.nan  # which ends their episodes
        if (lacking := troubles[~blown_up] & ~int(_HARMLESS)).any():
            what = mujoco_warp.OverflowType(int(np.bitwise_or.reduce(lacking))).name
            raise RunError(f"MuJoCo Warp ran out of room ({what}). Raise nconmax and njmax in the model's <size>.")

    def _fetch(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        source = self._kept[name] if name in self._kept else getattr(self._warp_data, _AS_QUATERNIONS.get(name, name))
        values: np.ndarray = source.numpy()
        if name in _AS_QUATERNIONS:
            quaternions = values.reshape(-1, 4)
            sound = np.linalg.norm(quaternions, axis=1, keepdims=True) > 0  # a world that blew up has NaN
            values = Rotation.from_quat(np.where(sound, quaternions, 1), scalar_first=True).as_matrix()
        if values.size != math.prod(shape):
            raise InputError(f"env.backend: warp keeps '{name}', which the task reads, in another form. Use `mujoco`.")
        return values.reshape(shape)

    def _varied(self) -> dict[str, np.ndarray]:
        # Only the bodies' bounding volumes vary, and Warp only reads those of meshes.
        names = sorted(mujoco.batch.MODEL_FIELDS - {"bvh_aabb"})
        return {name: x for name in names if (x := self.expanded(name)) is not None}

    def _send(self) -> None:
        if self._warp_model is None:
            self._build()
        if self._has_new_parameters:
            for name, values in self._varied().items():
                if (target := self._per_world(name, values)) is not None:
                    target.assign(np.ascontiguousarray(values, np.float32))
            if self._geom_places is not None:
                self._warp_data.geom_xpos.assign(self._geom_places.astype(np.float32))
            self._has_new_parameters = False
        for name in STATE:
            if (array := self.bind(name)).size:
                kind = bool if name == "eq_active" else np.float32
                getattr(self._warp_data, name).assign(np.nan_to_num(array).astype(kind))
        self._warp_data.overflow.zero_()

    def _per_world(self, name: str, values: np.ndarray) -> Any:
        """Return Warp's array for a model field, with an entry for each world, or None if Warp does not use it."""
        owner = self._warp_model.opt if name.startswith("opt.") else self._warp_model
        field = name.removeprefix("opt.")
        array = getattr(owner, field, None)
        if not isinstance(array, warp.array) or not values.size or values.dtype.kind != "f":
            return None
        is_batched = getattr(type(owner).__dataclass_fields__[field].type, "shape", [""])[0] == "*"
        if not is_batched:
            if (values != array_of(self.model, name)).any():
                raise InputError(f"env.backend: warp cannot give each world its own {name}.")
            return None
        if len(array) != self.nsim:
            setattr(owner, field, warp.zeros((self.nsim, *array.shape[1:]), dtype=array.dtype))
            self._graphs.clear()
        return getattr(owner, field)

    def _build(self) -> None:
        capacity = {name: x for name in ("nconmax", "njmax") if (x := getattr(self.model, name, -1)) > 0}
        try:
            self._warp_model = mujoco_warp.put_model(self.model)
        except NotImplementedError as error:
            raise InputError(f"env.backend: warp cannot run this model ({describe(error)}).") from error
        self._warp_data = mujoco_warp.make_data(self.model, nworld=self.nsim, **capacity)
        self._kept = {name: warp.zeros_like(getattr(self._warp_data, name)) for name in ("cacc", "cfrc_int")}
        """Copies of the fields that Warp's later stages use as scratch space."""

    def _advance(self, steps: int, stage: int) -> None:
        world = self._warp_model, self._warp_data

        def launch() -> None:
            for substep in range(steps):
                if self.demands and substep == steps - 1:  # where MuJoCo's sensors would compute them
                    for compute in (mujoco_warp.forward, mujoco_warp.subtree_vel, mujoco_warp.rne_postconstraint):
                        compute(*world)
                    for name, kept in self._kept.items():
                        warp.copy(kept, getattr(self._warp_data, name))
                mujoco_warp.step(*world)
            if stage:
                mujoco_warp.step1(*world)
            if stage and self.demands:
                mujoco_warp.subtree_vel(*world)
            if self.legacy and "cfrc_ext" in self._outputs:  # as Gymnasium's Ant computes it
                mujoco_warp.rne_postconstraint(*world)

        if (steps, stage) not in self._graphs:
            launch()  # compiles, which cannot be captured
            with warp.ScopedCapture() as capture:
                launch()
            self._graphs[steps, stage] = capture.graph
        else:
            warp.capture_launch(self._graphs[steps, stage])
