"""What an exporter is given, and what it returns."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcore.policies.actors import Actor
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.policies.spec import PolicySpec


class Wiring(NamedTuple):
    """How a policy is connected to a robot whose actions are the set points of position servos."""

    seconds: float
    """The control period."""
    servos: list[dict[str, Any]]
    """Each action's `joint`, with the gains `kp` and `kv` that its servo has at that joint."""
    gears: np.ndarray
    """The action that stands for a joint position of 1, with shape (actions,)."""
    cycles: float | None
    """The share of a cycle by which the gait's clock moves in a step, or None if the policy sees no such clock."""


class Subject(NamedTuple):
    """A trained policy that is to be exported, with the means to check the export against it."""

    actor: Actor
    """The policy itself, which acts on raw observations. An export must give the same greedy actions."""
    spec: PolicySpec
    """The actor's `spec`: its preprocessing, weights and action scaling as plain data."""
    spaces: Spaces
    """The observation and action spaces that it was trained with."""
    parameter_ranges: tuple[np.ndarray, np.ndarray]
    """The lowest and the highest physical value of each randomized parameter, each with shape (parameters,)."""
    metadata: dict[str, Any]
    """Facts about the run, such as the ranges in which it was tested, for a format that can store them as JSON."""
    play: Callable[[int], list[tuple[PolicyInput, np.ndarray]]]
    """`play(steps)` returns the view and the greedy action at up to so many first steps of an episode on the target.

    Each has a batch of one environment. Calling this builds the simulator, which an export otherwise does not need.
    """
    wiring: Callable[[], Wiring]
    """Builds the task and returns its wiring, or raises `InputError` if it is no robot on position servos."""


class Export(NamedTuple):
    """The result of an exporter. The exporter writes nothing itself, so a failed export leaves no file."""

    files: dict[Path, bytes | str]
    """The content of each file to write, by its path."""
    remark: str
    """A sentence that `rlcore export` prints after the names of the files."""
    table: dict[str, str]
    """Further lines to print, by their headings."""
    figures: dict[str, float]
    """The numbers behind `remark` and `table`, for programs."""
