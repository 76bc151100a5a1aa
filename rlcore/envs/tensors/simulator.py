"""The classes that users extend to bring a simulator that steps tensors. docs/devices.md is the guide."""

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


class TensorStep(NamedTuple):
    """Each has one entry for each row."""

    observations: TensorObservations
    rewards: Tensor
    terminated: Tensor | None = None
    truncated: Tensor | None = None
    """By the simulator's own clock. rlcore keeps `max_episode_steps` itself."""
    success: Tensor | None = None
    info: Mapping[str, Tensor] | None = None
    """Your own metrics by name. NaN stands for none."""


class TensorSimulator(ABC):
    """`size` episodes side by side. It is made as `Class(size, device, **env.kwargs)`, and never resets by itself."""

    observation_space: gymnasium.Space
    """Of one row: a Box, or a Dict of them."""
    action_space: gymnasium.Space
    nominal: Mapping[str, float]
    """What can be randomized, each with its own value."""
    max_episode_steps: int | None = None
    allowed: Mapping[str, Allowed] = MappingProxyType({})
    dt: float | None = None
    independent_rows = True
    """False if it draws from any generator but the `random` that it is given."""
    capturable = False
    """Whether a CUDA graph may replay it: it changes its tensors in place, and no Python code looks at their values."""

    parameters: dict[str, Tensor]
    """(size,) for each name in `nominal`. rlcore writes a row's new values before it resets that row."""
    seeds: Tensor
    """(size,), of each row's episode."""
    policy_actions: Tensor
    """(size, actions): what the policy last chose, before any delay, gain or noise. It is zero after a reset."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.device = size, device

    @abstractmethod
    def reset(self, mask: Tensor, random: Random) -> TensorObservations:
        """Begin an episode in each masked row, and give the observations of all."""

    @abstractmethod
    def step(self, actions: Tensor, random: Random) -> TensorStep:
        """All rows, even those whose episode has ended. What those give is ignored."""

    def restart(self, ended: Tensor, random: Random) -> TensorObservations:
        """`reset`, after every step of training, for the rows that it has ended, of which there may be none."""
        return self.reset(ended, random)

    def close(self) -> None:  # noqa: B027
        pass


class SelfResetting(TensorSimulator):
    """Adapts an environment whose `step` resets the rows that end, and gives its results as tensors.

    They are Gymnasium's five, or rsl_rl's four: observations, rewards, `dones`, and extras that hold `time_outs`.
    """

    independent_rows = False
    group = "policy"
    """The entry to use, where observations come as a dict of groups and `observation_space` is a Box."""

    def __init__(self, size: int, device: torch.device, **kwargs: Any) -> None:
        super().__init__(size, device)
        self.env = self.make(size, device, **kwargs)
        self._shown = self._fresh = self._reset_all()
        self._width = len(leaves(self.observation_space, self._shown)[0][1])
        if self._width < size:
            raise InputError(f"env: {type(self).__name__}.make gave {self._width} environments, but {size} are needed.")

    @abstractmethod
    def make(self, size: int, device: torch.device, **kwargs: Any) -> Any:
        """The environment, with at least `size` rows. rlcore uses the first ones."""

    @abstractmethod
    def set_parameters(self, mask: Tensor) -> None:
        """Write the masked rows of `self.parameters` into the simulator."""

    @abstractmethod
    def reset_rows(self, rows: Tensor) -> TensorObservations:
        """Reset the rows with these indices, and give the observations of all."""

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
        """Copied, since the environment may write into the same tensors at its next step."""
        if isinstance(self.observation_space, gymnasium.spaces.Dict):
            return map_observations(Tensor.clone, select(self.observation_space, observations))
        return (observations if isinstance(observations, Tensor) else observations[self.group]).clone()

    def _show(self, observations: TensorObservations) -> TensorObservations:
        self._shown = observations
        return map_observations(lambda part: part[: self.size], observations)
