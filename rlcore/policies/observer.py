"""Turn an environment's observations into the inputs of the actor and of the critic.

Training and loaded policies share this code, so that a policy gets the same columns in both.
"""

import json
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Text, flatdim
from pydantic import Field

from rlcore.contexts.space import ContextSpace
from rlcore.envs.batch import Observations, RawObservation
from rlcore.envs.spaces import NO_BOUND, ActionMap, flatten, layout, space_to_json
from rlcore.errors import InputError
from rlcore.policies.history import cleared, pushed
from rlcore.support.settings import Settings


class ObservationConfig(Settings):
    """The `observation:` section, which says what the networks see besides the current observation."""

    parameters: Literal["hidden", "critic", "both"] = "hidden"
    """The randomized parameters are shown to nobody, to the critic only, or to both networks. With ppo and sac, the
    default is `critic`."""
    history: int = Field(0, ge=0, le=100)
    """The policy also sees this many earlier (observation, action) pairs, from which it can infer the physics."""


class PolicyInput(NamedTuple):
    """The inputs of the actor and of the critic at one step, for every environment. Learners call it the view."""

    inputs: np.ndarray
    """The actor's inputs, as (envs, Spaces.inputs) float32, or as (envs,) strings for text."""
    critic_inputs: np.ndarray
    """The critic's inputs, as (envs, Spaces.critic_inputs) float32. Their first columns are `inputs`."""
    action_mask: np.ndarray | None
    """The allowed choices, as (envs, choices) bool, or None if the environment gives no mask."""
    first: np.ndarray
    """Whether the environment's episode begins at this step, as (envs,) bool."""
    observations: Observations = None
    """The actor's parts of the observation before they are flattened, for an actor that does its own preprocessing."""
    parameters: np.ndarray | None = None
    """The parameters' physical values as (envs, parameters), if they are known. The next reset may overwrite them."""


@dataclass(frozen=True)
class Spaces:
    """The spaces and input widths for which a learner builds its networks."""

    observation: gymnasium.Space
    """The space of the actor's parts of one observation."""
    action: gymnasium.Space
    """The space of one action."""
    inputs: int
    """The width of `PolicyInput.inputs`, which is 0 for text."""
    critic_inputs: int
    """The width of `PolicyInput.critic_inputs`."""
    history: int = 0
    """The number of earlier (observation, action) pairs among the inputs."""
    critic: gymnasium.Space | None = None
    """The space of the parts that only the critic sees, or None if there are none."""

    @property
    def critic_width(self) -> int:
        """The number of columns, at the end of the critic's inputs, that hold the parts which only it sees."""
        return 0 if self.critic is None else flatdim(self.critic)

    @property
    def text(self) -> bool:
        """Whether the observations are strings rather than numbers."""
        return isinstance(self.observation, Text)

    def observation_columns(self) -> np.ndarray:
        """Return the input columns of the current observation and of each earlier one, as (history + 1, features)."""
        width = flatdim(self.observation)
        starts = [0, *(width + step * (width + flatdim(self.action)) for step in range(self.history))]
        return np.add.outer(starts, np.arange(width))

    def difference(self, trained: "Spaces") -> str | None:
        """Return a phrase that says how these spaces differ from the `trained` ones, or None if they mean the same.

        Observations may differ in their bounds, but actions may not, since a network's outputs are scaled to those.
        """
        if layout(self.observation) != layout(trained.observation):
            return f"its observations were {trained.observation} and are now {self.observation}"
        if (self.critic and layout(self.critic)) != (trained.critic and layout(trained.critic)):
            return f"its critic's own parts were {trained.critic or 'none'} and are now {self.critic or 'none'}"
        same = layout(self.action) == layout(trained.action)
        if same and isinstance(self.action, Box) and isinstance(trained.action, Box):
            now, then = (
                np.array([x.low, x.high], float).clip(-NO_BOUND, NO_BOUND) for x in (self.action, trained.action)
            )
            same = np.allclose(now, then)
        return None if same else f"its actions were {trained.action} and are now {self.action}"


class Observer:
    """The one place that lays out the inputs of the actor and of the critic.

    The inputs form two named groups, `actor` and `critic`. Both are made of these parts, in this order:

    | Part | Content | Who sees it |
    |---|---|---|
    | `observation` | The current observation, flattened, after any effects | Both |
    | `history` | Earlier (observation, action) pairs, newest first, and zero before the episode | Both |
    | `parameters` | The physical values, scaled to ±1 over their `input_range` | As `observation.parameters` says |
    | `critic` | The parts of the environment's observation that only the critic may see | The critic |

    The actor's inputs are therefore always the leading columns of the critic's. `observation` is the space of the
    actor's parts of an observation, and `critic` is the space of the others, if there are any.
    """

    def __init__(
        self,
        config: ObservationConfig,
        observation: gymnasium.Space,
        action: gymnasium.Space,
        context_space: ContextSpace,
        critic: gymnasium.Space | None = None,
    ) -> None:
        self.config = config
        ActionMap(action)  # refuses actions that no learner can take
        text = isinstance(observation, Text)
        for space in () if text else (observation, critic or Dict()):
            if '"Text"' in json.dumps(space_to_json(space)):
                raise InputError("Text cannot be one part of an observation. Wrap the environment to give text alone.")
        if not context_space.names or (text and "parameters" not in config.model_fields_set):
            config = self.config = config.with_derived(parameters="hidden")
        if text and (config.history or config.parameters != "hidden"):
            raise InputError("observation: text observations cannot be joined with a history or parameters.")
        self._width = 0 if text else flatdim(observation)
        self._pair_width = self._width + flatdim(action)
        self.history_width = config.history * self._pair_width
        widths = {
            "observation": self._width,
            "history": self.history_width,
            "parameters": 0 if config.parameters == "hidden" else len(context_space.names),
            "critic": 0 if critic is None else flatdim(critic),
        }
        ends = accumulate(widths.values())
        parts = {name: range(end - width, end) for (name, width), end in zip(widths.items(), ends, strict=True)}
        seen_by_actor = ["observation", "history"] + ["parameters"] * (config.parameters == "both")
        self.groups = {"actor": {name: parts[name] for name in seen_by_actor}, "critic": parts}
        """The columns of each part of each group, as in `groups["critic"]["history"]`. An unused part has none."""
        inputs, critic_inputs = (sum(map(len, group.values())) for group in self.groups.values())
        self.spaces = Spaces(observation, action, inputs, critic_inputs, config.history, critic)
        low, high = np.reshape([p.input_range or p.reach() for p in context_space.parameters], (-1, 2)).T
        self.parameter_centre, self.parameter_scale = (high + low) / 2, (high - low) / 2

    def blank_history(self, envs: int) -> np.ndarray:
        """Return the history of new episodes, as zeros of shape (envs, history, observation and action features)."""
        return np.zeros((envs, self.config.history, self._pair_width), np.float32)

    def history_after(self, view: PolicyInput, actions: np.ndarray) -> np.ndarray:
        """Return the history after `actions` have been taken on `view`, whose inputs hold the history so far.

        `actions` has shape (envs, ...) and is in the environment's units. The result has `blank_history`'s shape.
        """
        envs, inputs = len(actions), view.inputs
        if not self.config.history:
            return self.blank_history(envs)
        earlier = inputs[:, self._width : self._width + self.history_width].reshape(envs, self.config.history, -1)
        return pushed(earlier, np.hstack([inputs[:, : self._width], flatten(self.spaces.action, actions)]))

    def view(
        self, seen: RawObservation, history: np.ndarray, values: np.ndarray | None, first: np.ndarray
    ) -> PolicyInput:
        """Return the inputs of the actor and of the critic for one step.

        `values` holds the parameters' physical values, with shape (envs, parameters). `first` has shape (envs,), and
        is True where an episode begins, so that `history` is ignored there. A caller that runs no critic may leave out
        `seen.critic`, and also `values` unless the actor sees them. `critic_inputs` then lacks those columns.
        """
        inputs = flatten(self.spaces.observation, seen.observations)
        if self.config.history:
            inputs = np.hstack([inputs, cleared(history, first).reshape(len(inputs), -1)])
        critic_inputs = inputs
        if self.config.parameters != "hidden" and values is not None:
            parameters = (values - self.parameter_centre) / self.parameter_scale
            critic_inputs = np.hstack([inputs, parameters], dtype=np.float32)
            if self.config.parameters == "both":
                inputs = critic_inputs
        if self.spaces.critic is not None and seen.critic is not None:
            critic_inputs = np.hstack([critic_inputs, flatten(self.spaces.critic, seen.critic)])
        return PolicyInput(inputs, critic_inputs, seen.action_mask, first, seen.observations, values)
