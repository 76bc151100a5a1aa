"""The environment that a policy is to be played in, and whether its wrappers give the policy what it knows."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np
from gymnasium import ActionWrapper, RewardWrapper, Space
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics, TimeLimit

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.build import make_batch
from rlcore.envs.make import EnvConfig, blank_normalisers, layers, make_env
from rlcore.envs.masks import MasksInInfo
from rlcore.envs.spaces import NO_BOUND
from rlcore.errors import InputError
from rlcore.policies.foreign.actions import UNIT, Range
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.observer import Spaces

_KEEP_OBSERVATIONS = (ActionWrapper, RewardWrapper, NormalizeReward, RecordEpisodeStatistics, TimeLimit, MasksInInfo)


@dataclass(frozen=True)
class Environment:
    env: EnvConfig | None
    parameters: Mapping[str, ParameterConfig]
    greedy: bool
    spaces: Spaces
    declared: Spaces
    """The spaces before any parameter widened them, which are those that another trainer saw."""
    blank_normaliser: list[type]
    """A NormalizeObservation that has no statistics, and the later wrappers that may change what it gives."""

    @classmethod
    def of(cls, env: EnvConfig, parameters: Mapping[str, ParameterConfig], greedy: bool) -> Self:
        with closing(make_batch(env, parameters, 1)) as batch:
            spaces = Spaces(batch.observation_space, batch.action_space, 0, 0)
        if not has_single_env(env):
            return cls(env, parameters, greedy, spaces, spaces, [])
        with closing(make_env(env)) as made:
            stack, blank = layers(made), [x for x in blank_normalisers(made) if isinstance(x, NormalizeObservation)]
            after = (
                [type(x) for x in stack[stack.index(blank[0]) :] if not isinstance(x, _KEEP_OBSERVATIONS)]
                if blank
                else []
            )
            declared = Spaces(made.observation_space, made.action_space, 0, 0)
        return cls(env, parameters, greedy, spaces, declared, after)

    @classmethod
    def recorded(cls, spaces: Spaces, parameters: Mapping[str, ParameterConfig]) -> Self:
        return cls(None, parameters, True, spaces, spaces, [])

    def require_spaces(self, name: str, observation: Space, action: Space) -> None:
        """For rlcore's own policies. Their continuous actions are in the environment's units, so bounds only clip."""
        ours = self.spaces
        only_clips = isinstance(ours.action, Box) and isinstance(action, Box) and ours.action.shape == action.shape
        now = Spaces(ours.observation, action if only_clips else ours.action, 0, 0)
        if difference := now.difference(Spaces(observation, action, 0, 0)):
            raise InputError(f"{name} does not fit this environment: {difference}.")

    def has_action_bounds_of(self, trained: Space) -> bool:
        return same_bounds(trained, self.spaces.action) or same_bounds(trained, self.declared.action)

    def action_range(self, trained: Space, reference: PolicyReference) -> Range:
        """Return the bounds that a policy was trained with. If they are not these, the user must state the scale."""
        if "action_scale" not in reference.options and not self.has_action_bounds_of(trained):
            raise InputError(
                f"{reference.name} was trained with actions in {trained}, but the environment's are in "
                f"{self.declared.action}. If a wrapper rescaled them, state that with "
                f"{reference.stating('action_scale=bounds')}. If they are in the environment's units, state "
                "action_scale=1."
            )
        return (trained.low.ravel(), trained.high.ravel()) if isinstance(trained, Box) else UNIT

    def require_statistics(self, reference: PolicyReference) -> None:
        """Only rlcore's own policies stand in for a NormalizeObservation that `make_env` has switched off."""
        if self.env is None or not self.blank_normaliser:
            return
        normaliser, *later = (wrapper.__name__ for wrapper in self.blank_normaliser)
        problem = f"env: its wrapper {normaliser} lacks the statistics that {reference.name} was trained with"
        if later or self.env.unchecked_wrappers:
            raise InputError(f"{problem}. Have the environment set its `obs_rms`, and `update_running_mean = False`.")
        if "statistics" not in reference.options:
            raise InputError(
                f"{problem}. Pickle the trainer's `obs_rms` and name the file, as in "
                f"{reference.stating('statistics=FILE')}. If the policy takes raw observations, remove the wrapper or "
                "state statistics=none."
            )

    def require_wrappers_of(self, trained: EnvConfig, reference: PolicyReference) -> None:
        """A run's policy takes what its wrappers gave. Gymnasium's normalisers were off, except in format 1."""
        if reference.choice("wrappers", "config") or (ours := self.env) is None:
            return
        for wrapper in trained.wrappers:
            if wrapper.id.endswith(":NormalizeObservation"):
                is_missing = trained.unchecked_wrappers and not (ours.unchecked_wrappers and self.blank_normaliser)
            else:
                is_missing = wrapper not in ours.wrappers and not wrapper.id.endswith(":NormalizeReward")
            if is_missing:
                raise InputError(
                    f"The policy in {reference.name} was trained behind the wrapper {wrapper.id}, which this config "
                    "does not apply in the same way. Give the config the run's env.wrappers. If the policy does not "
                    f"depend on it, state that with {reference.stating('wrappers=config')}"
                )


def same_bounds(first: Space, second: Space) -> bool:
    """Whether two spaces of one layout have the same lowest and highest values. Images may be transposed."""
    if isinstance(first, Dict) and isinstance(second, Dict):
        return all(same_bounds(part, second[key]) for key, part in first.items())
    if not (isinstance(first, Box) and isinstance(second, Box)):
        return True
    ours, theirs = (np.array([x.low.ravel(), x.high.ravel()], float).clip(-NO_BOUND, NO_BOUND) for x in (first, second))
    return ours.shape == theirs.shape and np.allclose(ours, theirs)
