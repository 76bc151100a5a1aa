"""`Batch`, the interface through which rlcore steps every kind of simulator, and the records that it returns."""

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

    A backend of your own leaves this out. It gives its whole Dict observation in `observations`, and rlcore moves the
    key `critic` here.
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
    """Whether the simulation blew up, as (envs,) bool. Such an episode is truncated with a reward of 0."""
    info: Info | None = None
    """The environment's own metrics by name, each of shape (envs,)."""


class EnvironmentFault(RunError):
    """The error that one environment of a batch has raised an exception, hung, died or diverged.

    `what` describes the fault, and `row` is the environment's index. The collector catches this error, and adds the
    parameters and the seed of the episode that caused it.
    """

    def __init__(self, what: str, row: int, non_finite: bool = False) -> None:
        super().__init__(what, row, non_finite)
        self.what, self.row, self.non_finite = what, row, non_finite


class Batch(ABC):
    """`size` copies of one environment that step together, each with its own parameter values and seed.

    A batch never resets by itself. An environment is idle until its first reset, and again after its episode ends.
    While it is idle, it keeps its last observation, earns a reward of 0, and is neither terminated nor truncated.

    ```python
    batch.reset(np.ones(batch.size, bool), values, seeds)
    result = batch.step(actions)
    batch.reset(result.terminated | result.truncated, new_values, new_seeds)
    ```

    To bring your own simulator, write a subclass and name it in `env.backend`. rlcore makes it as `Backend(config,
    parameters, size)`, from the `env:` section and the parameters that are not effects. `rlcore.check_backend` tests a
    subclass against these rules.
    """

    size: int
    """The number of environments."""
    observation_space: gymnasium.Space
    """The space of one environment's `RawObservation.observations`."""
    critic_space: gymnasium.Space | None = None
    """The space of `RawObservation.critic`, or None if there is no such group. rlcore sets it, and no backend does."""
    action_space: gymnasium.Space
    """The space of one environment's action."""
    nominal: dict[str, float | None]
    """Each parameter's value when it is not randomized, or None where the environment cannot tell."""
    max_episode_steps: int | None
    """The number of steps after which an episode is truncated, or None if there is no time limit."""
    allowed: Mapping[str, Allowed] = MappingProxyType({})
    """The physically possible values of each parameter that has such limits."""
    independent_rows = True
    """Whether an episode depends only on its own seed, parameter values and actions.

    rlcore restores an unfinished episode by replaying its actions. If this is False, as when the environments share a
    random generator, each iteration starts new episodes instead.
    """
    on_device = False
    """Whether this is a `TensorBatch`, whose steps can stay on a torch device."""
    preferred_size: int | None = None
    """The smallest number of environments at which the batch reaches its full speed, or None if that hardly matters."""

    @abstractmethod
    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        """Start a new episode in each environment where `mask` is True, and return the observations of all of them.

        `mask` is (envs,) bool, `values` holds the parameters' physical values as (envs, parameters), and `seeds` is
        (envs,) integers. Entries outside the mask are ignored, and those environments must not change.
        """

    @abstractmethod
    def step(self, actions: np.ndarray) -> StepResult:
        """Step every running environment. `actions` has shape (envs, *action_space.shape), and idle ones ignore it."""

    def step_altered(self, actions: np.ndarray, policy_actions: np.ndarray) -> StepResult:
        """Step with `actions`, which are the policy's own `policy_actions` after a delay, a gain or noise.

        Override this if the task needs both, for example to penalise what the policy chose. By default it calls `step`.
        """
        return self.step(actions)

    def hold_constants(self, constants: np.ndarray) -> bool:
        """Fix the last `len(constants)` parameters at these values, so that `reset` gets only the other ones.

        Return False if the batch cannot do that. rlcore then appends the constants to the values of every reset.
        """
        return False

    @abstractmethod
    def halt(self) -> None:
        """Abandon all running episodes, so that every environment is idle until it is reset."""

    def step_seconds(self) -> float | None:
        """Return the length of one step in seconds, or None if it is unknown. Delays in seconds need it."""
        return None

    def get_state(self) -> np.ndarray:
        """Return the physical states as a new array of shape (envs, entries).

        Only `rlcore fit` needs this method and `set_state`, in order to replay logs of a real machine.
        """
        raise InputError(f"env.backend: {type(self).__name__} needs `get_state` and `set_state` to replay logs.")

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        """Put each running environment in `mask` into its state in `states`, of shape (envs, entries)."""
        raise InputError(f"env.backend: {type(self).__name__} needs `set_state` to replay logs.")

    def go_on(self, mask: np.ndarray) -> bool:
        """Let the terminated environments in `mask` continue from their state, as the replay of a log requires.

        Return False if only a reset can make them run again.
        """
        return False

    def render(self) -> np.ndarray:
        """Return an RGB picture of the first environment, with shape (height, width, 3)."""
        raise InputError(f"{type(self).__name__} does not render.")

    def close(self) -> None:  # noqa: B027  (most batches hold nothing to release)
        """Release whatever the batch holds, such as worker processes."""
        pass


class BatchWrapper(Batch):
    """The base of a batch that wraps the batch `inner`, and passes on to it whatever it does not change."""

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
