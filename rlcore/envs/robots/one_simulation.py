"""One MjData as a task's `sim`, with a leading axis on every field. It behaves as a batch of one does."""

from typing import Any

import mujoco
import numpy as np

from rlcore.envs.robots.fields import STATE, read_only, require_computed


class OneSimulation:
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
            rows = self._numbers.setdefault(name, np.array([found]))
        else:
            rows = np.asarray(found)[None]
        return rows if name in STATE or self._legacy else read_only(rows)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "resetting":
            vars(self)[name] = value
        else:
            getattr(self, name)[...] = value

    def before_reading(self, field: str) -> None:
        if not self._legacy:
            require_computed(self._data.model, field)
            if self.resetting:
                self.forward()

    def forward(self, ids: Any = None) -> None:
        self.call(mujoco.mj_forward)

    def call(self, function: Any, *arguments: Any) -> None:
        """Run one of MuJoCo's functions on the model and the data, and keep the plain numbers in step with it."""
        data, numbers = self._data, self._numbers
        if "time" in numbers:
            data.time = numbers["time"][0]
        function(data.model, data, *arguments)
        for name, rows in numbers.items():
            rows[0] = getattr(data, name)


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
