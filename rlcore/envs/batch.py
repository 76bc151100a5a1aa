"""The contract between the collector and a batch of environments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlcore.envs.allowed import Allowed
from rlcore.envs.info import Info
from rlcore.errors import InputError, RunError

Observations = Any
"""The observations of a batch, with the environment index first.

This is an array of shape (envs, *space.shape), or (envs,) objects for text. For a Dict or a Tuple space, it is a
dict or a tuple of such arrays.
"""


class RawObservation(NamedTuple):
    """The observations of every environment of a batch, before they are flattened or joined with a history."""

    observations: Observations
    """The observations that the actor may see, which belong to the batch's `observation_space`."""
    action_mask: np.ndarray | None = None
    """The allowed choices, as (envs, choices) bool. Those of a MultiDiscrete action are laid end to end."""
    critic: Observations | None = None
    """The parts that only the critic sees, which belong to the batch's `critic_space`.

    A backend leaves this out. It gives its whole Dict observation in `observations`, and rlcore splits that.
    """


class StepResult(NamedTuple):
    """The result of one step of every environment. The arrays are new at each step, so callers may keep them."""

    seen: RawObservation
    """The observations that the step led to. For an episode that ended, this is its true final observation."""
    rewards: np.ndarray
    """The rewards, as (envs,) float64."""
    terminated: np.ndarray
    """Whether the episode reached a terminal state, as (envs,) bool."""
    truncated: np.ndarray
    """Whether the episode was cut off, as by a time limit, as (envs,) bool."""
    success: np.ndarray
    """The success flags, as (envs,) floats: 1 or 0, or NaN where the environment does not say."""
    diverged: np.ndarray | None = None
    """Whether the simulation blew up, as (envs,) bool. It is then truncated, earns 0 and keeps its last observation."""
    info: Info | None = None
    """The environment's own metrics by name, each of shape (envs,)."""


class EnvironmentFault(RunError):
    """One row raised, hung, died or diverged. The collector adds the context that did it."""

    def __init__(self, what: str, row: int, non_finite: bool = False) -> None:
        super().__init__(what, row, non_finite)
        self.what, self.row, self.non_finite = what, row, non_finite


class Batch(ABC):
    """`size` copies of one environment. It never resets by itself.

    A row idles until its first reset and after its episode ends: it keeps its observation,
    earns 0 and reports neither ending again. A backend is a subclass that is made as
    `Backend(config, parameters, size)`, from the `env:` section and the parameters that are not effects.
    """

    size: int
    """The number of environments."""
    observation_space: gymnasium.Space
    """The space of one environment's `RawObservation.observations`."""
    critic_space: gymnasium.Space | None = None
    """The space of `RawObservation.critic`, or None if there is no such group. rlcore sets it, and no backend does."""
    action_space: gymnasium.Space
    nominal: dict[str, float | None]
    """Each parameter's unrandomized value, or None where the environment cannot tell."""
    max_episode_steps: int | None
    allowed: Mapping[str, Allowed] = MappingProxyType({})
    """The values that a parameter can have at all, for those that have limits."""
    independent_rows = True
    """Whether an episode depends on nothing but its own seed, values and actions. If not, none is replayed."""
    on_device = False
    """Whether it is a `TensorBatch`."""
    preferred_size: int | None = None
    """The fewest rows at which it reaches its speed."""

    @abstractmethod
    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        """Start an episode in each masked row, from that row of `values` (n, parameters) and `seeds`."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> StepResult: ...

    def step_altered(self, actions: np.ndarray, policy_actions: np.ndarray) -> StepResult:
        """Step with `actions`, which a delay, gain or noise has made of `policy_actions`."""
        return self.step(actions)

    def hold_constants(self, constants: np.ndarray) -> bool:
        """Keep the last parameters at these values, so that `reset` only gets the others. False if it cannot."""
        return False

    @abstractmethod
    def halt(self) -> None:
        """Make every row idle."""

    def step_seconds(self) -> float | None:
        """For delays that are given in seconds."""
        return None

    def get_state(self) -> np.ndarray:
        """(n, entries), as a new array. With `set_state`, it lets `rlcore fit` replay logs."""
        raise InputError(f"env.backend: {type(self).__name__} needs `get_state` and `set_state` to replay logs.")

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        """Put each masked row, which is running, into that row of `states`. Its next step begins there."""
        raise InputError(f"env.backend: {type(self).__name__} needs `set_state` to replay logs.")

    def roll_out(self, mask: np.ndarray, actions: np.ndarray) -> np.ndarray | None:
        """A shortcut for replays, or None: the masked rows' states after each of `actions` (n, steps, entries)."""
        return None

    def go_on(self, mask: np.ndarray) -> bool:
        """Let these rows, which have terminated, step on as they are. False if only a reset can do that."""
        return False

    def render(self) -> np.ndarray:
        """A picture of the first row."""
        raise InputError(f"{type(self).__name__} does not render.")

    def close(self) -> None:  # noqa: B027  (most batches hold nothing to release)
        pass


class BatchWrapper(Batch):
    """A batch around another, to which it passes whatever it does not change."""

    def __init__(self, inner: Batch) -> None:
        self.inner, self.size, self.max_episode_steps = inner, inner.size, inner.max_episode_steps
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.critic_space, self.nominal, self.allowed = inner.critic_space, inner.nominal, inner.allowed
        self.independent_rows, self.preferred_size = inner.independent_rows, inner.preferred_size

    def step(self, actions: np.ndarray) -> StepResult:
        return self.inner.step(actions)

    def halt(self) -> None:
        self.inner.halt()

    def step_seconds(self) -> float | None:
        return self.inner.step_seconds()

    def render(self) -> np.ndarray:
        return self.inner.render()

    def close(self) -> None:
        self.inner.close()
