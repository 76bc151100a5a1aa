"""`Runner`: how a deployment program, such as Unitree's, turns readings into a network's input and its output into
joint targets.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlcore.errors import InputError, suggest

READS = {
    "base_ang_vel": "gyro",
    "projected_gravity": "gravity",
    "velocity_commands": "command",
    "gait_phase": "command",
    "joint_pos": "joint_position",
    "joint_pos_rel": "joint_position",
    "joint_vel_rel": "joint_velocity",
    "base_lin_vel": "base_velocity",
    "last_action": None,
}
"""The runner's terms, each with the observation term of rlcore's from which it is made."""
DEAD_ZONE = 0.1  # the size of command under which `gait_phase` is zero
Numbers = float | Sequence[float]


class RunnerTerm(NamedTuple):
    """One part of the network's input."""

    name: str
    """A key of `READS`."""
    scale: Numbers = 1.0
    clip: Sequence[float] | None = None
    """The lowest and the highest value."""
    history: int = 1
    """The number of readings, of which the oldest comes first. At a reset, all are the first reading."""
    period: float | None = None
    """The seconds in one cycle of `gait_phase`."""


class Runner(NamedTuple):
    """The wiring of a policy from another trainer. A task that names one as its `runner` can play that policy's file.

    Every list about joints is in the order of `joints`.
    """

    joints: Sequence[str]
    """The joints' names, in the policy's order."""
    default: Sequence[float]
    """The pose from which `joint_pos_rel` is measured, in rad."""
    terms: Sequence[RunnerTerm]
    action_scale: Numbers
    action_offset: Numbers
    """A joint's target is the network's output times `action_scale`, plus this."""
    action_clip: Sequence[Sequence[float]] | None = None
    """The lowest and the highest target of each joint."""
    frame_by_frame: bool = False
    """Whether the input holds all terms of one step and then those of the next, and not each term's whole history."""
    scale_first: bool = False
    """Whether a term is scaled before it is clipped."""

    def size_of(self, term: RunnerTerm) -> int:
        """Return the number of entries in one reading of `term`."""
        if term.name not in READS:
            raise InputError(f"rlcore cannot give the observation term '{term.name}'. {suggest(term.name, READS)}")
        return len(self.joints) if term.name.startswith(("joint", "last")) else 2 if term.name == "gait_phase" else 3

    @property
    def width(self) -> int:
        """The length of the network's input."""
        return sum(self.size_of(term) * term.history for term in self.terms)


class RunnerLoop:
    """A `Runner` at work on `size` robots, whose actuators drive `joints` in that order, once in `seconds`."""

    def __init__(self, runner: Runner, joints: Sequence[str], seconds: float, size: int) -> None:
        if sorted(runner.joints) != sorted(joints):
            odd = ", ".join(sorted(set(runner.joints) ^ set(joints)))
            raise InputError(f"env: the runner's joints must be the driven ones, each once. These differ: {odd}.")
        self._runner, self._seconds, self._order = runner, seconds, [joints.index(name) for name in runner.joints]
        self._steps, self._last = np.zeros(size), np.zeros((size, len(joints)))
        self._histories = [np.zeros((size, term.history, runner.size_of(term))) for term in runner.terms]

    def inputs(self, readings: Mapping[str, np.ndarray], first: np.ndarray) -> np.ndarray:
        """Return the network's inputs for this step's `readings`. `first` marks the robots that begin an episode."""
        self._steps[first], self._last[first] = 0, 0
        self._steps += 1
        for term, history in zip(self._runner.terms, self._histories, strict=True):
            value, (low, high) = self._value(term, readings), term.clip or (-np.inf, np.inf)
            value = (
                (value * term.scale).clip(low, high) if self._runner.scale_first else value.clip(low, high) * term.scale
            )
            history[:] = np.concatenate([history[:, 1:], value[:, None]], axis=1)
            history[first] = value[first, None]
        if self._runner.frame_by_frame:
            return np.concatenate(self._histories, axis=2).reshape(len(first), -1)
        return np.hstack([history.reshape(len(first), -1) for history in self._histories])

    def _value(self, term: RunnerTerm, readings: Mapping[str, np.ndarray]) -> np.ndarray:
        if (source := READS[term.name]) is None:
            return self._last
        reading = readings[source]
        if term.name == "gait_phase":
            angle = 2 * np.pi * self._steps * self._seconds / (term.period or np.inf)
            is_moving = np.linalg.norm(reading, axis=1, keepdims=True) >= DEAD_ZONE
            return np.column_stack([np.sin(angle), np.cos(angle)]) * is_moving
        if term.name.startswith("joint"):
            return reading[:, self._order] - np.multiply(self._runner.default, term.name == "joint_pos_rel")
        return reading

    def targets(self, outputs: np.ndarray) -> np.ndarray:
        """Return the joint targets for the network's `outputs`, in the actuators' order."""
        self._last[:] = outputs
        targets = self._last * self._runner.action_scale + self._runner.action_offset
        if self._runner.action_clip:
            targets = targets.clip(*np.transpose(self._runner.action_clip))
        return targets[:, np.argsort(self._order)]
