"""What a learner sees of an environment. Training and loaded policies share this code."""

import json
from dataclasses import dataclass
from typing import Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Text, flatdim
from pydantic import Field

from rlcore.contexts.space import ContextSpace
from rlcore.envs.batch import Observations, RawObservation
from rlcore.envs.spaces import NO_BOUND, ActionMap, flatten, layout, space_to_json
from rlcore.errors import InputError
from rlcore.policies.history import cleared, pushed
from rlcore.support.settings import Settings


class ObservationConfig(Settings):
    parameters: Literal["hidden", "critic", "both"] = "hidden"
    """Who sees the parameters: nobody, the critic only, or the policy too. With ppo, `critic`."""
    history: int = Field(0, ge=0, le=100)
    """Earlier (observation, action) pairs that the policy also sees, so that it can infer the physics."""


class PolicyInput(NamedTuple):
    """What the policy and the critic are given at one step, for every row. Learners call it the view."""

    inputs: np.ndarray
    """For the policy: (n, Spaces.inputs) float32, or (n,) strings."""
    critic_inputs: np.ndarray
    """(n, Spaces.critic_inputs) float32; begins with `inputs`."""
    action_mask: np.ndarray | None
    """(n, choices) bool, if the environment gives `info["action_mask"]`."""
    first: np.ndarray
    """(n,) bool: the row's episode begins here."""
    observations: Observations = None
    parameters: np.ndarray | None = None


@dataclass(frozen=True)
class Spaces:
    """What a learner is built for."""

    observation: gymnasium.Space
    action: gymnasium.Space
    inputs: int
    """The width of `PolicyInput.inputs`; 0 for text."""
    critic_inputs: int
    history: int = 0
    """Earlier (observation, action) pairs among the inputs."""

    @property
    def text(self) -> bool:
        return isinstance(self.observation, Text)

    def observation_columns(self) -> np.ndarray:
        """(history + 1, features): where the current observation lies among the inputs, and then each earlier one."""
        width = flatdim(self.observation)
        starts = [0, *(width + step * (width + flatdim(self.action)) for step in range(self.history))]
        return np.add.outer(starts, np.arange(width))

    def difference(self, trained: "Spaces") -> str | None:
        """Why a policy that was trained for other spaces would mean something else in these."""
        if layout(self.observation) != layout(trained.observation):
            return f"its observations were {trained.observation} and are now {self.observation}"
        same = layout(self.action) == layout(trained.action)
        if same and isinstance(self.action, Box) and isinstance(trained.action, Box):
            now, then = (
                np.array([x.low, x.high], float).clip(-NO_BOUND, NO_BOUND) for x in (self.action, trained.action)
            )
            same = np.allclose(now, then)
        return None if same else f"its actions were {trained.action} and are now {self.action}"


class Observer:
    """Lays out inputs as: the observation, earlier (observation, action) pairs newest first, parameters.

    Pairs from before the episode are zero. Parameters are physical, scaled to ±1 over their `input_range`.
    """

    def __init__(
        self,
        config: ObservationConfig,
        observation: gymnasium.Space,
        action: gymnasium.Space,
        context_space: ContextSpace,
    ) -> None:
        self.config = config
        ActionMap(action)  # refuses actions that no learner can take
        if not isinstance(observation, Text) and '"Text"' in json.dumps(space_to_json(observation)):
            raise InputError("Text cannot be one part of an observation. Wrap the environment to give text alone.")
        text = isinstance(observation, Text)
        if not context_space.names or (text and "parameters" not in config.model_fields_set):
            config = self.config = config.with_derived(parameters="hidden")
        if text and (config.history or config.parameters != "hidden"):
            raise InputError("observation: text observations cannot be joined with a history or parameters.")
        self._width = 0 if text else flatdim(observation)
        self._pair_width = self._width + flatdim(action)
        self.history_width = config.history * self._pair_width
        inputs = self._width + self.history_width
        with_parameters = inputs + (0 if config.parameters == "hidden" else len(context_space.names))
        policy_inputs = with_parameters if config.parameters == "both" else inputs
        self.spaces = Spaces(observation, action, policy_inputs, with_parameters, config.history)
        low, high = np.reshape([p.input_range or p.reach() for p in context_space.parameters], (-1, 2)).T
        self.parameter_centre, self.parameter_scale = (high + low) / 2, (high - low) / 2

    def blank_history(self, rows: int) -> np.ndarray:
        return np.zeros((rows, self.config.history, self._pair_width), np.float32)

    def history_after(self, view: PolicyInput, actions: np.ndarray) -> np.ndarray:
        """The history once `actions` have been taken on `view`, whose inputs hold the history so far."""
        rows, inputs = len(actions), view.inputs
        if not self.config.history:
            return self.blank_history(rows)
        earlier = inputs[:, self._width : self._width + self.history_width].reshape(rows, self.config.history, -1)
        return pushed(earlier, np.hstack([inputs[:, : self._width], flatten(self.spaces.action, actions)]))

    def view(
        self, seen: RawObservation, history: np.ndarray, values: np.ndarray | None, first: np.ndarray
    ) -> PolicyInput:
        """`values` may be None where no critic runs, unless the policy sees them."""
        inputs = flatten(self.spaces.observation, seen.observations)
        if self.config.history:
            inputs = np.hstack([inputs, cleared(history, first).reshape(len(inputs), -1)])
        if self.config.parameters == "hidden" or values is None:
            return PolicyInput(inputs, inputs, seen.action_mask, first, seen.observations, values)
        informed = np.hstack([inputs, (values - self.parameter_centre) / self.parameter_scale], dtype=np.float32)
        return PolicyInput(
            informed if self.config.parameters == "both" else inputs,
            informed,
            seen.action_mask,
            first,
            seen.observations,
            values,
        )
