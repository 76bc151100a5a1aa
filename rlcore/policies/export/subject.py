"""What an exporter is given, and what it returns."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcore.errors import InputError
from rlcore.policies.actors import Actor
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.policies.spec import PolicySpec
from rlcore.policies.wiring import Wiring
from rlcore.support.files import json_text

Control = Callable[[dict[str, np.ndarray]], np.ndarray]
"""An exported file at work on one robot. It takes one step's readings by name, and returns the outputs."""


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
    wiring: Callable[[], Wiring | None]
    """Builds the task and returns its wiring, or None if it is no `Robot`. Raises `InputError` if it cannot tell."""
    sdk_order: str | None = None
    """The option --sdk-order."""

    def wiring_if_known(self) -> tuple[Wiring | None, str]:
        """Return the wiring for a format that can do without one, and a sentence if it could not be read."""
        try:
            return self.wiring(), ""
        except InputError as error:
            return None, f" It holds no wiring, and did not drive a robot. {error}"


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
    wiring: Wiring | None = None
    """The wiring of the files, if they are for a robot."""
    start: Callable[[], Control] | None = None
    """Begins an episode of the files themselves, which have to drive the robot before they are written."""


def wiring_file(policy: Path, wiring: Wiring | None) -> dict[Path, bytes | str]:
    """Return the JSON file that goes beside the file `policy`, by its path. Without a wiring there is none."""
    if wiring is None:
        return {}
    if policy.suffix.lower() == ".json":
        raise InputError(f"{policy} is the name of the wiring that goes beside the policy. Choose another --out.")
    return {policy.with_suffix(".json"): json_text(wiring.model_dump(exclude={"motion"}))}
