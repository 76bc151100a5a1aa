"""The `sim` of a `Robot` whose physics steps run on MuJoCo Warp, while its task runs on the host.

The host resets worlds and derives their constants, which is exact and touches only the worlds that need it. A step
sends the states to the device, and fetches the new states and whichever fields the task reads.
"""

import math
from functools import cached_property
from typing import Any

import mujoco
import mujoco.batch
import numpy as np
from scipy.spatial.transform import Rotation

from rlcore.envs.backends import warp_physics
from rlcore.envs.backends.simulations import Simulations
from rlcore.envs.robots.fields import ON_DEMAND, STATE, read_only


class WarpWorlds(Simulations):
    """`Simulations` that step on a Warp device in float32, with each world's own values of the model's parameters."""

    def __init__(self, model: mujoco.MjModel, size: int, threads: int, legacy: bool, device: str) -> None:
        self._device = warp_physics.device_for(model, device)
        super().__init__(model, size, threads, legacy, persistent=False)
        self._outputs: dict[str, np.ndarray] = {}
        """The writable arrays behind `computed`, which receive the results of both the host and the device."""
        self._has_new_parameters = True
        self.geom_places: np.ndarray | None = None
        """The host's `geom_xpos`, if places vary. Warp never computes it anew for a geom that is fixed to the world."""

    @cached_property
    def physics(self) -> warp_physics.WarpPhysics:
        return warp_physics.WarpPhysics(self, self._device)

    def vary(self, name: str) -> np.ndarray:
        if name in ("geom_pos", "body_pos"):
            self.geom_places = mujoco.batch.Batch.bind(self, "geom_xpos")
        return super().vary(name)

    def note_new_parameters(self) -> None:
        self._has_new_parameters = True

    def _begin_computing(self, name: str) -> None:
        own = mujoco.batch.Batch.bind(self, name)
        warp_physics.require_field(name)
        self._outputs[name] = own.copy()
        self.computed[name] = read_only(self._outputs[name])
        if name in ON_DEMAND:
            self.demand(True)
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
        self._send()
        self.physics.advance(nstep, stage, self.legacy and "cfrc_ext" in self._outputs)
        # The rest of the state keeps the precision that the task wrote.
        for name, array in ({name: self.bind(name) for name in warp_physics.ADVANCED} | self._outputs).items():
            if array.size:
                array[worlds] = self._fetch(name, array.shape)[worlds]
        troubles = self.physics.field("overflow").numpy()[worlds]
        blown_up = (troubles & warp_physics.BLOWN_UP != 0) | ~np.isfinite(self.qvel[worlds]).all(1)
        self.qvel[np.arange(self.nsim)[worlds][blown_up]] = np.nan  # which ends their episodes
        warp_physics.require_room(troubles[~blown_up])

    def _fetch(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        values: np.ndarray = self.physics.field(name).numpy()
        if name in warp_physics.AS_QUATERNIONS:
            quaternions = values.reshape(-1, 4)
            sound = np.linalg.norm(quaternions, axis=1, keepdims=True) > 0  # a world that blew up has NaN
            values = Rotation.from_quat(np.where(sound, quaternions, 1), scalar_first=True).as_matrix()
        warp_physics.require_entries(name, values.size, math.prod(shape))
        return values.reshape(shape)

    def _send(self) -> None:
        if self._has_new_parameters:
            for _, values, target in self.physics.varied():
                target.assign(np.ascontiguousarray(values, np.float32))
            if self.geom_places is not None:
                self.physics.field("geom_xpos").assign(self.geom_places.astype(np.float32))
            self._has_new_parameters = False
        for name in STATE:
            if (array := self.bind(name)).size:
                self.physics.field(name).assign(
                    np.nan_to_num(array).astype(bool if name == "eq_active" else np.float32)
                )
