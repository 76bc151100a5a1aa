"""The adapter through which Stable-Baselines3 steps rlcore's environments."""

import copy
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from stable_baselines3.common.vec_env import VecEnv

from rlcore.envs.spaces import ActionMap
from rlcore.policies.observer import Spaces
from rlcore.rollout.collector import Collector


class CollectorVecEnv(VecEnv):
    """A Stable-Baselines3 `VecEnv` that steps a `Collector`, and whose observations are the policy's flat inputs.

    Set `collector` before each call of `learn`. `reset` continues the last iteration's episodes if there are any.
    """

    collector: Collector

    def __init__(self, size: int, spaces: Spaces) -> None:
        layout = self.layout = ActionMap(spaces.action)
        action = copy.deepcopy(spaces.action)
        if not layout.continuous:  # Stable-Baselines3 counts choices from zero
            action = Discrete(layout.outputs) if isinstance(action, Discrete) else MultiDiscrete(layout.choices)
        elif layout.rounded:  # with an integer Box, Stable-Baselines3 would truncate actions rather than round them
            low, high = (end.reshape(action.shape or ()).astype(np.float32) for end in (layout.low, layout.high))
            action = Box(low, high)
        super().__init__(size, Box(-np.inf, np.inf, (spaces.inputs,), np.float32), action)

    def from_sb3(self, actions: np.ndarray) -> np.ndarray:
        """Convert a batch of Stable-Baselines3's actions to the environment's own action space."""
        return self.layout.cast(actions) if self.layout.continuous else self.layout(actions.reshape(len(actions), -1))

    def reset(self) -> np.ndarray:
        self.collector.carry_on()
        return self.collector.view.inputs

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self.from_sb3(actions)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        rewards, terminated, truncated, reached = self.collector.step(self._actions)
        ended = terminated | truncated
        infos = [
            {"terminal_observation": reached.inputs[env], "TimeLimit.truncated": not terminated[env]} if done else {}
            for env, done in enumerate(ended)
        ]
        return self.collector.view.inputs, rewards.astype(np.float32), ended, infos

    def close(self) -> None:
        """Do nothing, since the simulator owns the environments."""

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs  # only `render_mode` is ever asked for

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("the curriculum sets the environments' parameters")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("a collector does not expose its environments")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs
