"""`TensorSimulator` and `SelfResetting`, which users extend to bring a simulator that steps torch tensors."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from inspect import signature
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium
import torch
from torch import Tensor

from rlcore.envs.allowed import Allowed
from rlcore.envs.groups import select
from rlcore.envs.info import entries
from rlcore.envs.spaces import leaves, map_observations
from rlcore.envs.tensors.random import Random
from rlcore.errors import InputError

TensorObservations = Tensor | Mapping[str, Any]
"""The observations of all environments: a tensor of shape (size, *space.shape), or a possibly nested dict of them."""


class TensorStep(NamedTuple):
    """The result of `TensorSimulator.step`. Every tensor is on the simulator's device."""

    observations: TensorObservations
    """The observations that the step led to, before any reset, with the environment index first."""
    rewards: Tensor
    """The rewards, with shape (size,)."""
    terminated: Tensor | None = None
    """Whether each episode reached a terminal state, with shape (size,). None means that none did."""
    truncated: Tensor | None = None
    """Whether the simulator itself cut the episode off, with shape (size,). rlcore applies `max_episode_steps`."""
    success: Tensor | None = None
    """Whether each environment has reached its goal, with shape (size,), if the task has a goal."""
    info: Mapping[str, Tensor] | None = None
    """Your own metrics by name, each with shape (size,). NaN counts as a failed reading."""


class TensorSimulator(ABC):
    """A simulator that plays `size` episodes side by side on torch tensors, and never resets by itself.

    ```python
    class Carts(TensorSimulator):
        nominal, max_episode_steps = {"mass": 1.0}, 50
        observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,))

        def __init__(self, size, device):
            super().__init__(size, device)
            self.speed = torch.zeros(size, 1, device=device)

        def reset(self, mask, random):
            return self.speed.masked_fill_(mask[:, None], 0)

        def step(self, actions, random):
            self.speed += 0.1 * actions / self.parameters["mass"][:, None]
            return TensorStep(self.speed, -(self.speed[:, 0] - 1).abs())
    ```

    A config names the class as `env: module:Carts`, and rlcore makes it as `Carts(size, device, **env.kwargs)`.
    """

    observation_space: gymnasium.Space
    """The space of one observation: a Box, or a Dict of Boxes and Dicts. Only the critic sees the key `critic`."""
    action_space: gymnasium.Space
    """The space of one action."""
    nominal: Mapping[str, float]
    """The parameters that can be randomized, each with its value when it is not."""
    max_episode_steps: int | None = None
    """The number of steps after which rlcore truncates an episode, or None for no limit."""
    allowed: Mapping[str, Allowed] = MappingProxyType({})
    """The physically possible values of each parameter that has such limits."""
    dt: float | None = None
    """The length of one step in seconds, which is only needed for delays that are given in seconds."""
    independent_rows = True
    """Set this to False if the simulator draws from any generator other than the `random` that it is given."""
    capturable = False
    """Whether a CUDA graph may replay the simulator.

    Set this to True only if it changes its tensors in place, and no Python code branches on their values.
    """

    parameters: dict[str, Tensor]
    """Each parameter's values, with shape (size,). rlcore writes an environment's new ones before it resets it."""
    seeds: Tensor
    """The seed of each environment's episode, with shape (size,)."""
    policy_actions: Tensor
    """The policy's last actions before any delay, gain or noise, as (size, actions). A reset sets them to zero."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.device = size, device

    @abstractmethod
    def reset(self, mask: Tensor, random: Random) -> TensorObservations:
        """Begin an episode wherever `mask`, of shape (size,), is True, and return all environments' observations."""

    @abstractmethod
    def step(self, actions: Tensor, random: Random) -> TensorStep:
        """Step all environments with `actions`, of shape (size, *action_space.shape).

        Environments whose episode has ended are stepped too, and rlcore ignores their results.
        """

    def restart(self, ended: Tensor, random: Random) -> TensorObservations:
        """Begin new episodes in place of those that the last step has ended. By default this calls `reset`.

        The device loop calls it after every step, even if `ended`, of shape (size,), is False everywhere.
        """
        return self.reset(ended, random)

    def close(self) -> None:  # noqa: B027
        """Release whatever the simulator holds."""
        pass


class SelfResetting(TensorSimulator):
    """An adapter for a tensor environment whose own `step` resets the episodes that end, as Isaac Lab's does.

    A subclass sets the spaces and `nominal`, and implements `make`, `set_parameters` and `reset_rows`:

    ```python
    def make(self, size, device):
        return MyEnv(num_envs=size, device=device)

    def set_parameters(self, mask):
        self.env.mass[mask] = self.parameters["mass"][mask]

    def reset_rows(self, rows):
        self.env.reset_idx(rows)
        return self.env.get_observations()
    ```

    The environment's `step` returns either Gymnasium's five results, or rsl_rl's four: observations, rewards, `dones`,
    and extras that hold `time_outs`. To give the critic a group of its own, declare `observation_space =
    Dict(policy=..., critic=...)`.
    """

    independent_rows = False
    group = "policy"
    """The entry to use if the environment gives a dict of observation groups but `observation_space` is a Box."""

    def __init__(self, size: int, device: torch.device, **kwargs: Any) -> None:
        super().__init__(size, device)
        self.env = self.make(size, device, **kwargs)
        self._shown = self._fresh = self._reset_all()
        self._width = len(leaves(self.observation_space, self._shown)[0][1])
        if self._width < size:
            raise InputError(f"env: {type(self).__name__}.make gave {self._width} environments, but {size} are needed.")

    @abstractmethod
    def make(self, size: int, device: torch.device, **kwargs: Any) -> Any:
        """Return the environment, which becomes `self.env`. Of more than `size` copies, only the first are used."""

    @abstractmethod
    def set_parameters(self, mask: Tensor) -> None:
        """Write `self.parameters` into the simulator wherever `mask`, of shape (size,), is True."""

    @abstractmethod
    def reset_rows(self, rows: Tensor) -> TensorObservations:
        """Reset the environments with the indices in `rows`, and return the observations of all environments."""

    def reset(self, mask: Tensor, random: Random) -> TensorObservations:
        rows = mask.nonzero()[:, 0]
        if len(rows) < self.size:
            first = self._own(self.reset_rows(rows))
        elif any(x.name == "seed" or x.kind is x.VAR_KEYWORD for x in signature(self.env.reset).parameters.values()):
            first = self._reset_all(seed=int(self.seeds[0]))
        else:
            first = self._reset_all()
        self.set_parameters(mask)  # afterwards, since the simulator's own reset may put its values back
        return self._show(first)

    def _reset_all(self, **options: int) -> TensorObservations:
        result = self.env.reset(**options)
        return self._own(result[0] if isinstance(result, tuple) else result)

    def restart(self, ended: Tensor, random: Random) -> TensorObservations:
        self.set_parameters(ended)
        return self._show(self._fresh)

    def step(self, actions: Tensor, random: Random) -> TensorStep:
        spare = actions[-1:].expand(self._width - self.size, *actions.shape[1:])
        observations, rewards, *endings, extras = self.env.step(torch.cat([actions, spare]))
        rewards = rewards[: self.size]
        terminated, truncated = self._endings(endings, extras)
        ended, final = terminated | truncated, extras.get("final_obs", extras.get("final_observation"))
        # Without the true final observation, the one before it stands in where the critic needs one.
        finals = self._shown if final is None else self._own(final)
        self._fresh = self._own(observations)

        def before_reset(final: Tensor, fresh: Tensor) -> Tensor:
            return torch.where(ended.reshape(-1, *[1] * (fresh.ndim - 1)), final[: self.size], fresh[: self.size])

        reached = map_observations(before_reset, finals, self._fresh)
        self._show(self._fresh)
        success = extras.get("is_success", extras.get("success"))
        flags = None if success is None else success[: self.size]
        info = {
            name: value[: self.size]
            for name, value, _ in entries(extras)
            if isinstance(value, Tensor)
            and value.shape == (self._width,)
            and (len(endings) == 2 or name != "time_outs")
        }
        return TensorStep(reached, rewards, terminated, truncated, flags, info)

    def _endings(self, endings: list[Tensor], extras: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
        """Return `terminated` and `truncated`, each of shape (size,)."""
        if len(endings) == 2:
            return endings[0][: self.size] != 0, endings[1][: self.size] != 0
        if len(endings) != 1 or "time_outs" not in extras:
            raise InputError(
                f"env: the `step` of {type(self).__name__}'s environment must give (observations, rewards, terminated, "
                "truncated, extras), or (observations, rewards, dones, extras) with the time limit in "
                "extras['time_outs']."
            )
        done, timed_out = endings[0][: self.size] != 0, extras["time_outs"][: self.size] != 0
        return done & ~timed_out, done & timed_out

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _own(self, observations: Any) -> TensorObservations:
        """Return a copy of the observations that rlcore uses, since the environment may overwrite its tensors."""
        if isinstance(self.observation_space, gymnasium.spaces.Dict):
            return map_observations(Tensor.clone, select(self.observation_space, observations))
        return (observations if isinstance(observations, Tensor) else observations[self.group]).clone()

    def _show(self, observations: TensorObservations) -> TensorObservations:
        self._shown = observations
        return map_observations(lambda part: part[: self.size], observations)
