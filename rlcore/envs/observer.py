"""What a learner sees of an environment. Training and loaded policies share this code."""

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Text, flatdim
from pydantic import Field

from rlcore.envs.batch import Seen
from rlcore.envs.parameters import ContextSpace
from rlcore.envs.spaces import ActionMap, flatten, space_to_json
from rlcore.errors import InputError
from rlcore.settings import Settings


class ObservationConfig(Settings):
    parameters: Literal["hidden", "critic", "both"] = "hidden"
    """Who sees the parameters: nobody (as on a real robot), the critic only, or the policy too."""
    history: int = Field(0, ge=0, le=100)
    """Earlier (observation, action) pairs that the policy also sees, so that it can infer the physics."""


class View(NamedTuple):
    """One moment of every row."""

    inputs: np.ndarray
    """For the policy: (n, Spaces.inputs) float32, or (n,) strings."""
    critic_inputs: np.ndarray
    """(n, Spaces.critic_inputs) float32; begins with `inputs`."""
    action_mask: np.ndarray | None
    """(n, choices) bool, if the environment gives `info["action_mask"]`."""
    first: np.ndarray
    """(n,) bool: the row's episode begins here."""


@dataclass(frozen=True)
class Spaces:
    """What a learner is built for."""

    observation: gymnasium.Space
    action: gymnasium.Space
    inputs: int
    """The width of `View.inputs`; 0 for text."""
    critic_inputs: int

    @property
    def text(self) -> bool:
        return isinstance(self.observation, Text)


class Observer:
    """Lays out inputs as: the observation, earlier (observation, action) pairs newest first, parameters.

    Pairs from before the episode are zero. Parameters are physical, scaled so that their extent is ±1.
    """

    def __init__(
        self,
        config: ObservationConfig,
        observation: gymnasium.Space,
        action: gymnasium.Space,
        space: ContextSpace,
    ) -> None:
        self.config = config
        ActionMap(action)  # refuses actions that no learner can take
        if not isinstance(observation, Text) and '"Text"' in json.dumps(space_to_json(observation)):
            raise InputError("Text cannot be one part of an observation. Wrap the environment to give text alone.")
        text = isinstance(observation, Text)
        if text and config != ObservationConfig():
            raise InputError("observation: text observations cannot be joined with a history or parameters.")
        self._width = 0 if text else flatdim(observation)
        self._pair_width = self._width + flatdim(action)
        self.history_width = config.history * self._pair_width
        inputs = self._width + self.history_width
        with_parameters = inputs + (0 if config.parameters == "hidden" else len(space.names))
        policy_inputs = with_parameters if config.parameters == "both" else inputs
        self.spaces = Spaces(observation, action, policy_inputs, with_parameters)
        low, high = space.extent()
        self.parameter_centre, self.parameter_scale = (high + low) / 2, (high - low) / 2
        self.begin(0)

    def begin(self, rows: int) -> None:
        self._past = np.zeros((rows, self.history_width), np.float32)

    def remember(self, view: View, actions: np.ndarray) -> None:
        """Record that `actions` were taken on `view`."""
        if self.config.history:
            pair = view.inputs[:, : self._width], flatten(self.spaces.action, actions)
            self._past = np.hstack([*pair, self._past[:, : -self._pair_width]])

    def view(self, seen: Seen, values: np.ndarray | None, first: np.ndarray) -> View:
        """`values` may be None where no critic runs, unless the policy sees them."""
        inputs = flatten(self.spaces.observation, seen.observations)
        if self.config.history:
            self._past[first] = 0
            inputs = np.hstack([inputs, self._past])
        if self.config.parameters == "hidden" or values is None:
            return View(inputs, inputs, seen.action_mask, first)
        informed = np.hstack([inputs, (values - self.parameter_centre) / self.parameter_scale], dtype=np.float32)
        return View(informed if self.config.parameters == "both" else inputs, informed, seen.action_mask, first)
