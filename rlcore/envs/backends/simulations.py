"""The `sim` of a `Robot` on the `mujoco` backend, in which every field is correct from the first time it is read.

Some of MuJoCo's fields cost time at every step, so they are only computed once the task has asked for one. The call
that should have computed them is then repeated from the state in which it began.
"""

from typing import Any

import mujoco
import mujoco.batch
import numpy as np

from rlcore.envs.robots.fields import DEMANDING_SENSORS, ON_DEMAND, STATE, read_only, require_computed

_STATE = frozenset(STATE)
_ALL_STAGES = int(mujoco.mjtStage.mjSTAGE_ACC)


class Simulations(mujoco.batch.Batch):
    """A `mujoco.batch.Batch` that computes costly fields on demand, and keeps a task from writing to the model."""

    def __init__(self, model: mujoco.MjModel, size: int, threads: int, legacy: bool, persistent: bool = True) -> None:
        """With `legacy`, the fields are exactly as `mj_step` leaves them, and reading one is never refused."""
        super().__init__(model, size, threads, persistent)
        self.legacy = legacy
        self.resetting: int | None = None
        """The index of the simulation that is being reset, if any. Reading a computed field then updates it first."""
        self.computed: dict[str, np.ndarray] = {}
        """The computed fields that the task has read."""
        self._inputs, self._stepped = self.state.copy(), np.zeros(size, bool)
        """The state in which each simulation's last call began, and whether that call was a step."""
        self._last_step = 1, 0
        self._sensors = [] if legacy else [model.sensor(name).id for name in DEMANDING_SENSORS]
        # Sleep is not part of the state, so a step could not be repeated.
        self.demand(bool(model.opt.enableflags & int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))))

    def demand(self, wanted: bool) -> None:
        """Begin or cease to compute the `ON_DEMAND` fields."""
        self.demands = wanted and not self.legacy
        """Whether the `ON_DEMAND` fields are computed."""
        if self._sensors:
            stages = self.model.sensor_needstage[self._sensors] if wanted else int(mujoco.mjtStage.mjSTAGE_POS)
            self.vary("sensor_needstage")[:, self._sensors] = stages

    def vary(self, name: str) -> np.ndarray:
        """Return a field of the model with one entry for each simulation, which the backend may write."""
        return super().expand(name)

    def note_new_parameters(self) -> None:
        """Call this after writing to an array from `vary` in the midst of an episode."""

    def expand(self, name: str) -> np.ndarray:
        """Return a field of the model with one entry for each simulation, which the task may only read.

        A task's own write would outlast its episode, and would leave the model's derived constants out of date.
        """
        return self.vary(name) if self.legacy else read_only(self.vary(name))

    def bind(self, name: str) -> np.ndarray:
        """Return a field of MjData with the simulation index first, and keep it up to date from now on."""
        if name in _STATE:
            return super().bind(name)
        if name not in self.computed:
            if not self.legacy:
                require_computed(self.model, name)
            self._begin_computing(name)
        if self.resetting is not None:
            self.forward([self.resetting])
        return self.computed[name]

    def _begin_computing(self, name: str) -> None:
        self.computed[name] = super().bind(name)
        if name in ON_DEMAND and not (self.demands or self.legacy):
            self.demand(True)
            self._repeat_last_calls()

    def _repeat_last_calls(self) -> None:
        now, stepped = self.state.copy(), self._stepped.copy()
        self.state[:] = self._inputs
        for call, envs, arguments in ((self.step, stepped, self._last_step), (self.forward, ~stepped, ())):
            try:
                if envs.any():
                    call(envs.nonzero()[0], *arguments)
            except mujoco.batch.SimulationError:
                continue  # they failed the first time too, which ended their episodes
        self.state[:] = now

    def _note_call(self, ids: Any, step: tuple[int, int] | None = None) -> None:
        """Remember how a call began, so that it can be repeated. `step` holds a step's substeps and stage."""
        envs = slice(None) if ids is None else ids
        self._inputs[envs], self._stepped[envs] = self.state[envs], step is not None
        self._last_step = step or self._last_step

    def step(self, ids: Any = None, nstep: int = 1, stage: int = 0) -> None:
        if not (self.demands or self.legacy):
            self._note_call(ids, (nstep, stage))
        super().step(ids, nstep, stage)

    def reset(self, ids: Any = None, keyframe: Any = -1, stage: int = _ALL_STAGES) -> None:
        super().reset(ids, keyframe, stage)
        self._note_call(ids)

    def forward(self, ids: Any = None, stage: int = _ALL_STAGES) -> None:
        self._note_call(ids)
        super().forward(ids, stage)
