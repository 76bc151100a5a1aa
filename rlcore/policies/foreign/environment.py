"""The environment that a loaded policy is to act in, and the checks that it matches what the policy was trained in."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from gymnasium import ActionWrapper, RewardWrapper, Space
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, RecordEpisodeStatistics, TimeLimit

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.build import make_batch
from rlcore.envs.groups import Groups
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
    """What a loaded policy must know about the environment that it is to act in.

    Its methods refuse a policy whose spaces, action bounds or wrappers differ from those of its training, and name the
    option with which the user can settle the difference.
    """

    env: EnvConfig | None
    """The config's `env:` section, or None if the policy was loaded without a config."""
    parameters: Mapping[str, ParameterConfig]
    """The randomized parameters, in the order of their columns."""
    greedy: bool
    """False if the config asks for sampled actions, which some policies cannot give."""
    spaces: Spaces
    """The spaces of the observations that the policy gets, and of the actions that it must return."""
    declared: Spaces
    """The spaces before any randomized parameter widened them, which are those that another trainer saw."""
    blank_normaliser: list[type]
    """The class of a NormalizeObservation wrapper without statistics, then those of later wrappers that may change its
    output.

    The list is empty if the environment has no such wrapper.
    """
    robot_with_runner: Any = None
    """The task, if it is a `ComposedRobot` whose `runner` says how to wire a foreign ONNX file."""

    @classmethod
    def of(cls, env: EnvConfig, parameters: Mapping[str, ParameterConfig], greedy: bool) -> Self:
        """Build the environment of a config to read its spaces and wrappers, and close it again."""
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
            declared = Spaces(Groups.of(made.observation_space, env.critic_only).actor, made.action_space, 0, 0)
            robot = getattr(made.unwrapped, "robot", None) if env.is_composed() else None
        return cls(env, parameters, greedy, spaces, declared, after, robot if robot and robot.runner else None)

    @classmethod
    def recorded(cls, spaces: Spaces, parameters: Mapping[str, ParameterConfig]) -> Self:
        """Return a stand-in with the spaces that a policy's own file records, for a policy that is loaded without a
        config.
        """
        return cls(None, parameters, True, spaces, spaces, [])

    def require_spaces(self, name: str, observation: Space, action: Space) -> None:
        """Raise InputError unless a policy that rlcore trained with these spaces fits this environment.

        The bounds of continuous actions may differ. Such a policy acts in the environment's units, so other bounds only
        clip its actions.
        """
        ours = self.spaces
        only_clips = isinstance(ours.action, Box) and isinstance(action, Box) and ours.action.shape == action.shape
        now = Spaces(ours.observation, action if only_clips else ours.action, 0, 0)
        if difference := now.difference(Spaces(observation, action, 0, 0)):
            raise InputError(f"{name} does not fit this environment: {difference}.")

    def has_action_bounds_of(self, trained: Space) -> bool:
        """Return whether the action space `trained` has this environment's bounds, before or after widening."""
        return same_bounds(trained, self.spaces.action) or same_bounds(trained, self.declared.action)

    def action_range(self, trained: Space, reference: PolicyReference) -> Range:
        """Return the bounds of `trained`, the action space that a policy was trained with.

        Raise InputError if they are not this environment's bounds and the user has not stated `action_scale`.
        """
        if "action_scale" not in reference.options and not self.has_action_bounds_of(trained):
            raise InputError(
                f"{reference.name} was trained with actions in {trained}, but the environment's are in "
                f"{self.declared.action}. If a wrapper rescaled them, state that with "
                f"{reference.stating('action_scale=bounds')}. If they are in the environment's units, state "
                "action_scale=1."
            )
        return (trained.low.ravel(), trained.high.ravel()) if isinstance(trained, Box) else UNIT

    def require_statistics(self, reference: PolicyReference) -> None:
        """Refuse a foreign policy if the environment's NormalizeObservation wrapper has no statistics and none are
        stated.

        rlcore switches such a wrapper off. Its own policies normalise their inputs themselves, but a foreign policy
        would get raw observations where it expects normalised ones.
        """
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
        """Refuse a run's policy unless this environment has every wrapper of `trained`, the run's own `env:` section.

        Gymnasium's normalising wrappers need not be present, because rlcore switched them off in training. The
        exception is NormalizeObservation in a run of format 1, where it was on. The option `wrappers=config` waives the
        check.
        """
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
    """Return whether two spaces of the same layout have the same bounds, comparing them flattened."""
    if isinstance(first, Dict) and isinstance(second, Dict):
        return all(same_bounds(part, second[key]) for key, part in first.items())
    if not (isinstance(first, Box) and isinstance(second, Box)):
        return True
    ours, theirs = (np.array([x.low.ravel(), x.high.ravel()], float).clip(-NO_BOUND, NO_BOUND) for x in (first, second))
    return ours.shape == theirs.shape and np.allclose(ours, theirs)
