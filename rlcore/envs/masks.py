"""Read action masks from a method of the environment, which is the convention of sb3-contrib."""

from typing import Any

import gymnasium

from rlcore.envs.spaces import choices


class MasksInInfo(gymnasium.Wrapper):
    """A wrapper that puts the result of the named method into `info["action_mask"]`, unless a mask is already there."""

    def __init__(self, env: gymnasium.Env, method: str) -> None:
        super().__init__(env)
        self._method = method

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, self._with_mask(info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, info if terminated else self._with_mask(info)

    def _with_mask(self, info: dict) -> dict:
        return info if "action_mask" in info else info | {"action_mask": self.env.get_wrapper_attr(self._method)()}


def with_masks_in_info(env: gymnasium.Env, method: str | None) -> gymnasium.Env:
    """Wrap `env` in `MasksInInfo` if it has discrete actions and a method of this name. Otherwise return `env`."""
    if method and len(choices(env.action_space)) and env.has_wrapper_attr(method):
        return MasksInInfo(env, method) if callable(env.get_wrapper_attr(method)) else env
    return env
