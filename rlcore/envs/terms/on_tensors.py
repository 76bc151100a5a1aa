"""Runs a `ComposedRobot`'s step on torch tensors, and finds out whether it can. Its resets stay with NumPy."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcore.envs.robots.robot import attach
from rlcore.envs.terms.commands import Joystick, ObjectGoal
from rlcore.envs.terms.composed import ComposedRobot

# `reset` runs on the host, and the device would never see what a subclass's own stores for its terms.
_METHODS = ("prepare", "reset", "control", "terminated", "reward", "success", "observe", "info", "contact_forces")


class TensorFields:
    """The `sim` of a robot on tensors. This base class holds copies of the fields of the NumPy simulations `host`."""

    def __init__(self, host: Any, device: torch.device) -> None:
        self._host, self._device = host, device
        self._constants: dict[tuple[str, tuple[int, ...], bytes], Tensor] = {}

    def constant(self, values: np.ndarray) -> Tensor:
        """Return `values` on the device, to which they are sent only once."""
        if (key := (values.dtype.str, values.shape, values.tobytes())) not in self._constants:
            kind = {"f": torch.float32, "b": torch.bool}.get(values.dtype.kind, torch.int64)
            self._constants[key] = torch.tensor(values.copy(), dtype=kind, device=self._device)
        return self._constants[key]

    def expand(self, name: str) -> Tensor:
        """Return a field of the model with one entry for each simulation."""
        return self.constant(self._host.expand(name))

    def body(self, name: str) -> "_Element":
        return _Element(self, "", self._host.model.body(name).id)

    def geom(self, name: str) -> "_Element":
        return _Element(self, "geom_", self._host.model.geom(name).id)

    def site(self, name: str) -> "_Element":
        return _Element(self, "site_", self._host.model.site(name).id)

    def __getattr__(self, name: str) -> Tensor:
        setattr(self, name, field := self.constant(getattr(self._host, name)).clone())
        return field


class _Element:
    """The fields of one body, geom or site, as in `sim.body("trunk").xpos`."""

    def __init__(self, sim: TensorFields, prefix: str, index: int) -> None:
        self._sim, self._prefix, self._index = sim, prefix, index

    def __getattr__(self, name: str) -> Tensor:
        return getattr(self._sim, self._prefix + name)[:, self._index]


def on_tensors(robot: ComposedRobot, sim: TensorFields) -> Any:
    """Return a twin of an attached `robot`, whose arrays are tensors and whose simulations are `sim`."""
    twin: Any = copy.copy(robot)
    twin.xp, twin.policy_actions = torch, sim.constant(robot.policy_actions).clone()
    attach(twin, robot.model, sim, robot.size)
    return twin


def need_of_numpy(robot: ComposedRobot) -> str | None:
    """Return why an attached `robot` cannot step on tensors, as a phrase, or None if it can."""
    if own := [name for name in _METHODS if getattr(type(robot), name) is not getattr(ComposedRobot, name)]:
        return f"the task has its own `{own[0]}`"
    if type(robot.command) not in (Joystick, ObjectGoal):
        return "the task has a command of its own"
    # Tensors without data refuse all that would fetch values from a GPU, or mix them with NumPy's.
    twin = on_tensors(robot, TensorFields(robot.sim, torch.device("meta")))
    for term in twin.terms():
        try:
            stays = isinstance(term(twin), Tensor)
        except Exception:
            stays = False
        if not stays:
            return f"the term `{term.__name__}` needs NumPy"
    return None
