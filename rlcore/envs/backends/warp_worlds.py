"""`mujoco.batch.Batch` whose steps run on MuJoCo Warp, with each world's own parameters.

The host still resets worlds and derives their constants, which is exact and touches only those that need it.
A step sends the states over, and fetches them and whichever fields the task reads.
"""

from typing import Any

import mujoco
import mujoco.batch
import mujoco_warp
import numpy as np
import warp

from rlcore.envs.physics.mjcf.quantity import array_of
from rlcore.errors import InputError, RunError, describe

_SENT = ("ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat")
_STEPPED = ("time", "qpos", "qvel", "act", "qacc_warmstart")
_HARMLESS = mujoco_warp.OverflowType.ITERATIONS | mujoco_warp.OverflowType.LS_ITERATIONS
_BLOWN_UP = mujoco_warp.OverflowType.BADQACC


class WarpWorlds(mujoco.batch.Batch):
    def __init__(self, model: mujoco.MjModel, size: int, threads: int, device: str) -> None:
        super().__init__(model, size, threads, persistent=False)
        warp.config.log_level = warp.LOG_WARNING
        try:
            self._device = warp.get_device(device)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"env.device: Warp cannot use '{device}' ({error}). Set it to cpu.") from error
        self._outputs: dict[str, np.ndarray] = {}
        self._warp_model: Any = None
        self._graphs: dict[tuple[int, int], Any] = {}
        self._has_new_parameters = True

    def bind(self, name: str) -> np.ndarray:
        """A derived field is an array of ours, into which either side writes."""
        own = super().bind(name)
        if own.flags.writeable:
            return own
        if name not in self._outputs:
            self._outputs[name] = own.copy()
        return self._outputs[name]

    def forward(self, ids: Any = None) -> None:
        super().forward(ids)
        rows = slice(None) if ids is None else ids
        for name, array in self._outputs.items():
            array[rows] = super().bind(name)[rows]
        self._has_new_parameters = True

    def step(self, ids: Any = None, nstep: int = 1, stage: int = 0) -> None:
        """All worlds step, since each costs the same; only those in `ids` keep the result."""
        rows = slice(None) if ids is None else ids
        with warp.ScopedDevice(self._device):
            self._send()
            self._advance(nstep, stage)
            for name in (*_STEPPED, *self._outputs):
                if not hasattr(self._warp_data, name):
                    raise InputError(f"env.backend: warp does not compute '{name}', which the task reads.")
                if (array := self.bind(name)).size:
                    array[rows] = getattr(self._warp_data, name).numpy().reshape(array.shape)[rows]
            troubles = self._warp_data.overflow.numpy()[rows]
        blown_up = (troubles & _BLOWN_UP != 0) | ~np.isfinite(self.qvel[rows]).all(1)
        self.qvel[np.arange(self.nsim)[rows][blown_up]] = np.nan  # which ends their episodes
        if (lacking := troubles[~blown_up] & ~int(_HARMLESS)).any():
            what = mujoco_warp.OverflowType(int(np.bitwise_or.reduce(lacking))).name
            raise RunError(f"MuJoCo Warp ran out of room ({what}). Raise nconmax and njmax in the model's <size>.")

    def _varied(self) -> dict[str, np.ndarray]:
        return {name: x for name in sorted(mujoco.batch.MODEL_FIELDS) if (x := self.expanded(name)) is not None}

    def _send(self) -> None:
        if self._warp_model is None:
            self._build()
        if self._has_new_parameters:
            for name, values in self._varied().items():
                if (target := self._per_world(name, values)) is not None:
                    target.assign(np.ascontiguousarray(values, np.float32))
            self._has_new_parameters = False
        for name in (*_SENT, *_STEPPED):
            if (array := self.bind(name)).size:
                getattr(self._warp_data, name).assign(np.nan_to_num(array).astype(np.float32))
        self._warp_data.overflow.zero_()

    def _per_world(self, name: str, values: np.ndarray) -> Any:
        """Warp's array for that field, with a row for each world. None if Warp does without the field."""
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
        room = {name: x for name in ("nconmax", "njmax") if (x := getattr(self.model, name, -1)) > 0}
        try:
            self._warp_model = mujoco_warp.put_model(self.model)
        except NotImplementedError as error:
            raise InputError(f"env.backend: warp cannot run this model ({describe(error)}).") from error
        self._warp_data = mujoco_warp.make_data(self.model, nworld=self.nsim, **room)

    def _advance(self, steps: int, stage: int) -> None:
        def launch() -> None:
            for _ in range(steps):
                mujoco_warp.step(self._warp_model, self._warp_data)
            if stage:
                mujoco_warp.step1(self._warp_model, self._warp_data)
            if "cfrc_ext" in self._outputs:
                mujoco_warp.rne_postconstraint(self._warp_model, self._warp_data)

        if (steps, stage) not in self._graphs:
            launch()  # compiles, which cannot be captured
            with warp.ScopedCapture() as capture:
                launch()
            self._graphs[steps, stage] = capture.graph
        else:
            warp.capture_launch(self._graphs[steps, stage])
