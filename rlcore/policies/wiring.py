"""`Wiring`: everything that a controller must know to connect an exported policy to its robot.

docs/policy-formats.md describes its JSON form.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

METADATA_KEY = "rlcore.wiring"
"""The key under which an ONNX file holds its wiring."""
CLOCK, COMMAND, PARAMETERS, TARGET = "clock", "command", "parameters", "joint_target"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Input(_Record):
    """One named input. The unit and the frame are None if the task does not state them."""

    name: str
    size: int
    unit: str | None = None
    frame: str | None = None
    entries: list[str]
    """A name for each entry, such as an axis or a joint."""
    start: int
    """The column at which it begins in the policy's flattened observation."""
    is_standard: bool = False
    """Whether it is rlcore's own term of that name, whose meaning is documented."""
    seen: list[tuple[float, float]] = []
    """The lowest and the highest value of each entry under the conditions of training."""

    @property
    def columns(self) -> np.ndarray:
        return np.arange(self.start, self.start + self.size)


class Action(_Record):
    """One output. Its gains are None unless it is the set point of a position servo."""

    joint: str | None = None
    unit: str | None = None
    default: float
    lowest: float
    highest: float
    kp: float | None = None
    kv: float | None = None
    torque_limit: float | None = None
    gear: float = 1.0
    """The factor from this output to the simulator's action."""
    limb: int | None = None
    """Joints of the same limb have the same number."""
    place: tuple[float, float, float] | None = None
    """Where the joint lies in the first pose: forward, left and up from the base, in m."""
    axis: tuple[float, float, float] | None = None


class Clock(_Record):
    """A gait clock that runs inside the exported file."""

    hertz: float
    start: int
    """The column of its sine in the policy's flattened observation. Its cosine follows."""


class Recording(_Record):
    """The first steps of an episode. A controller that is wired rightly gives these outputs for these inputs."""

    inputs: dict[str, list[list[float]]]
    outputs: list[list[float]]
    tolerance: float


class Wiring(_Record):
    """The rate, the inputs and the outputs of a robot's policy, where it was shown to work, and where it came from."""

    format: Literal[1] = 1
    control_seconds: float
    inputs: list[Input]
    actions: list[Action]
    clock: Clock | None = None
    history_steps: int = 0
    joystick: list[tuple[float, float]] | None = None
    """The range of each entry of the input `command`, if that is a velocity."""
    parameters: dict[str, dict[str, Any]] = {}
    run: dict[str, Any] = {}
    recording: Recording | None = None
    motion: dict[str, list[list[float]]] = {}
    """How the sensors of a sound robot follow its actions, for `rlcore diagnose`."""

    @property
    def width(self) -> int:
        """The length of the policy's flattened observation, with any parameters that it sees."""
        return sum(x.size for x in self.inputs) + 2 * bool(self.clock)

    @property
    def has_servos(self) -> bool:
        """Whether every action is the set point of a position servo."""
        return all(action.kp for action in self.actions)

    def input(self, name: str) -> Input | None:
        """Return the input of that name, if there is one."""
        return next((x for x in self.inputs if x.name == name), None)

    def of_actions(self, field: str) -> np.ndarray:
        """Return one field of every action, as an array whose first axis is the action."""
        return np.array([getattr(action, field) for action in self.actions])

    def limbs(self) -> list[list[int]]:
        """Return the actions of each limb, from the base outward."""
        numbers = [action.limb for action in self.actions]
        return [[i for i, x in enumerate(numbers) if x == limb] for limb in dict.fromkeys(numbers) if limb is not None]

    def observations(self, readings: Mapping[str, np.ndarray], phases: np.ndarray) -> np.ndarray:
        """Return the policy's flattened observations, as (steps, width), for `readings` of the shape (steps, size).

        `phases` has the cycles that the clock has run at each step.
        """
        flat = np.zeros((len(phases), self.width))
        for each in self.inputs:
            flat[:, each.columns] = readings[each.name]
        if self.clock:
            wave = np.column_stack([np.sin(2 * np.pi * phases), np.cos(2 * np.pi * phases)])
            flat[:, self.clock.start : self.clock.start + 2] = wave * np.any(readings[COMMAND], axis=1, keepdims=True)
        return flat

    def of_bare_policy(self) -> Self:
        """Return the wiring of the policy itself, which takes the clock as an input and gives the task's actions."""
        gears, inputs, recording = self.of_actions("gear"), self.inputs, self.recording
        actions = [_geared(action) for action in self.actions]
        if recording:
            recording = recording.model_copy(update={"outputs": (np.array(recording.outputs) * gears).tolist()})
        if self.clock:
            hertz, start = self.clock.hertz, self.clock.start
            unit = f"sine and cosine of a phase that turns at {hertz:g} Hz, or zeros while the command is zero"
            clock = Input(name=CLOCK, size=2, unit=unit, entries=["sin", "cos"], start=start, seen=[(-1, 1)] * 2)
            inputs = sorted([*inputs, clock], key=lambda x: x.start)
            if recording:
                phases = hertz * self.control_seconds * np.arange(len(recording.outputs))
                flat = self.observations({name: np.array(x) for name, x in recording.inputs.items()}, phases)
                recording = recording.model_copy(
                    update={"inputs": {x.name: flat[:, x.columns].tolist() for x in inputs}}
                )
        motion = self.motion if (gears == 1).all() else {}
        changes = {"inputs": inputs, "actions": actions, "clock": None, "recording": recording, "motion": motion}
        return self.model_copy(update=changes)


def _geared(action: Action) -> Action:
    if action.gear == 1:
        return action
    lowest, highest = sorted([action.gear * action.lowest, action.gear * action.highest])
    unit, default = f"{action.unit} times {action.gear:g}", action.gear * action.default
    return action.model_copy(update={"unit": unit, "default": default, "lowest": lowest, "highest": highest, "gear": 1})
