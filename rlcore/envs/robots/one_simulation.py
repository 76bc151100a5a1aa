"""The `sim` of a `Robot` that runs as a single Gymnasium environment."""

from typing import Any

import mujoco
import numpy as np

from rlcore.envs.robots.fields import STATE, read_only, require_computed


class OneSimulation:
    """One MjData that behaves as a batch of one simulation, so that every field has a leading axis of length 1."""

    _data: mujoco.MjData
    _legacy: bool
    _numbers: dict[str, np.ndarray]
    """An array for each of MjData's plain numbers that the task has read, since those have no views."""
    resetting: bool
    """While this is set, reading a computed field first brings it up to date with the state."""

    def __init__(self, data: mujoco.MjData, legacy: bool) -> None:
        vars(self).update(_data=data, _legacy=legacy, _numbers={}, resetting=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._data, name)
        if callable(found):
            return lambda key: _Element(self, name, found(key))
        if name not in STATE:
            self.before_reading(name)
        if isinstance(found := getattr(self._data, name), int | float):
            batched = self._numbers.setdefault(name, np.array([found]))
        else:
            batched = np.asarray(found)[None]
        return batched if name in STATE or self._legacy else read_only(batched)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "resetting":
            vars(self)[name] = value
        else:
            getattr(self, name)[...] = value

    def expand(self, name: str) -> np.ndarray:
        """Return a read-only view of a field of the model, as the parameters have changed it for this episode."""
        return read_only(getattr(self._data.model, name)[None])

    def before_reading(self, field: str) -> None:
        """Refuse a field that MuJoCo does not compute for this model. During a reset, bring the field up to date."""
        if not self._legacy:
            require_computed(self._data.model, field)
            if self.resetting:
                self.forward()

    def forward(self, ids: Any = None) -> None:
        """Recompute all derived fields from the state. `ids` is ignored, since there is only one simulation."""
        self.call(mujoco.mj_forward)

    def call(self, function: Any, *arguments: Any) -> None:
        """Call a MuJoCo function on the model and the data, and synchronise the arrays of scalars such as `time`."""
        data, numbers = self._data, self._numbers
        if "time" in numbers:
            data.time = numbers["time"][0]
        function(data.model, data, *arguments)
        for name, batched in numbers.items():
            batched[0] = getattr(data, name)


class _Element:
    """A named view, such as `sim.body("foot")`."""

    def __init__(self, sim: OneSimulation, kind: str, view: Any) -> None:
        vars(self).update(_sim=sim, _kind=kind, _view=view)

    def __getattr__(self, name: str) -> Any:
        found = getattr(vars(self).get("_view"), name)
        if name in ("id", "name"):
            return found
        if name in STATE:
            return np.asarray(found)[None]
        self._sim.before_reading("sensordata" if self._kind == "sensor" else name)
        return read_only(np.asarray(found)[None])

    def __setattr__(self, name: str, value: Any) -> None:
        getattr(self, name)[...] = value
