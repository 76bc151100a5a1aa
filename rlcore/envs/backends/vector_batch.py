"""The backend that steps a native Gymnasium vector environment, in any of its autoreset modes."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.backends.vector_env import RandomizedVector
from rlcore.envs.batch import Batch, EnvironmentFault, Observations, RawObservation, StepResult
from rlcore.envs.info import Info, joined, of_vector
from rlcore.envs.make import MAX_EPISODE_STEPS, EnvConfig
from rlcore.envs.physics.setters import described
from rlcore.envs.spaces import choices, map_observations, stack
from rlcore.envs.watchdog import Hung, watchdog
from rlcore.errors import InputError, describe


@cache
def _warn_of_separate_copies(name: str) -> None:
    logging.getLogger("rlcore").warning(
        "%s cannot reset one of its environments alone, or give each its own parameters, so each gets a copy of it. "
        "For speed, let `reset` obey options['reset_mask'], and let parameters be arrays.",
        name,
    )


def _in_order(space: Space, batch: Any) -> Observations:
    if isinstance(space, Dict):
        return {key: _in_order(part, batch[key]) for key, part in space.items()}
    return tuple(map(_in_order, space, batch)) if isinstance(space, Tuple) else np.asarray(batch)


def _flags(info: Mapping[str, Any], size: int) -> np.ndarray:
    """Return the success flags in `info` with shape (size,), with NaN for the environments that report none."""
    for key in ("is_success", "success"):
        if key in info:
            return np.where(info.get(f"_{key}", True), np.minimum(np.asarray(info[key], float).ravel(), 1), np.nan)
    return np.full(size, np.nan)


def _metrics(info: Mapping[str, Any], ended: np.ndarray) -> Info:
    """Return the step's metrics. With same-step autoreset, those of an ended episode come from `final_info`."""
    size, metrics = len(ended), of_vector(info, len(ended))
    if not isinstance(info.get("final_info"), dict):
        return metrics
    finals = of_vector(info["final_info"], size)
    parts = (~ended, metrics), (ended, finals)
    return joined([(envs, {name: x[envs] for name, x in columns.items()}) for envs, columns in parts], size)


class VectorBatch(Batch):
    """A batch around a Gymnasium `VectorEnv`.

    The episodes that the vector environment starts by itself are never used, since they would lack new parameters. An
    environment that has ended is reset explicitly before it steps again. If the vector environment cannot reset one of
    its environments alone, each environment gets a separate copy of it.
    """

    independent_rows = False

    def __init__(self, config: EnvConfig, parameters: Mapping[str, ParameterConfig], size: int) -> None:
        if config.workers:
            raise InputError("env.workers: a vector environment runs its own environments. Remove it.")
        self.size, self._config = size, config
        first = RandomizedVector(config, parameters, size)
        self.parts = [(first, slice(0, size))]
        if size > 1 and not first.can_reset_one_alone():
            first.env.close()
            _warn_of_separate_copies(config.id)
            self.parts = [(RandomizedVector(config, parameters, 1), slice(index, index + 1)) for index in range(size)]
        env = self.parts[0][0].env
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.nominal, self.allowed = described(first.setters)
        own_limit = getattr(env.unwrapped, "max_episode_steps", None) or (env.spec and env.spec.max_episode_steps)
        self.max_episode_steps = config.max_episode_steps or own_limit or None
        self._shown = stack(self.observation_space, [self.observation_space.sample()] * size)
        self._masks: np.ndarray | None = None
        self._running, self._spent = np.zeros((2, size), bool)
        self._elapsed = np.zeros(size, np.int64)

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        for part, envs in self.parts:
            if (chosen := mask[envs]).any():
                with self._blaming("reset", envs.start + int(chosen.argmax())):
                    part.values[chosen] = values[envs][chosen]
                    whole = not (self._running[envs] & ~chosen).any()
                    self._show(envs, chosen, *part.reset(chosen, int(seeds[envs][chosen][0]), whole))
                    self._spent[envs] &= ~(chosen | whole)
        self._running |= mask
        self._elapsed[mask] = 0
        return self._seen()

    def step(self, actions: np.ndarray) -> StepResult:
        rewards, success = np.zeros(self.size), np.full(self.size, np.nan)
        terminated, truncated = np.zeros((2, self.size), bool)
        metrics: list[tuple[slice | np.ndarray, Info | None]] = []
        for part, envs in self.parts:
            if (running := self._running[envs]).any():
                with self._blaming("step", envs.start + int(running.argmax())):
                    if self._spent[envs].any():
                        part.reset(self._spent[envs], 0, whole=False)
                    seen, *outcome, info = part.env.step(actions[envs].copy())
                    for column, given in zip((rewards, terminated, truncated), outcome, strict=True):
                        column[envs] = np.asarray(given).reshape(part.size)
                    self._spent[envs] = terminated[envs] | truncated[envs]
                    success[envs] = _flags(info, part.size)
                    self._show(envs, running, seen, info)
                    self._take_final(envs, running & self._spent[envs], info, success)
                    metrics.append((envs, _metrics(info, self._spent[envs])))
        self._elapsed += self._running
        truncated |= self._elapsed == self.max_episode_steps
        idle = ~self._running
        rewards[idle], terminated[idle], truncated[idle], success[idle] = 0, False, False, np.nan
        self._running &= ~(terminated | truncated)
        if self._elapsed.max() > MAX_EPISODE_STEPS:
            raise InputError(f"An episode has passed {MAX_EPISODE_STEPS:,} steps. Set env.max_episode_steps.")
        return StepResult(self._seen(), rewards, terminated, truncated, success, info=joined(metrics, self.size))

    def _take_final(self, envs: slice, ended: np.ndarray, info: dict, success: np.ndarray) -> None:
        """Take the final observations and success flags from `info`, where same-step autoreset has put them."""
        if "final_obs" not in info or not ended.any():
            return
        finals = info["final_obs"]
        if isinstance(finals, dict):
            self._show(envs, ended, finals, {})
        else:
            filler = finals[ended.argmax()]
            each = [final if done else filler for final, done in zip(finals, ended, strict=True)]
            self._show(envs, ended, stack(self.observation_space, each), {})
        if isinstance(info.get("final_info"), dict):
            success[envs][ended] = _flags(info["final_info"], len(ended))[ended]

    def _show(self, envs: slice, chosen: np.ndarray, observations: Any, info: dict) -> None:
        def take(shown: np.ndarray, fresh: np.ndarray) -> np.ndarray:
            shown[envs][chosen] = fresh.reshape(shown[envs].shape)[chosen]
            return shown

        map_observations(take, self._shown, _in_order(self.observation_space, observations))
        if "action_mask" in info and (width := choices(self.action_space).sum()):
            self._masks = np.ones((self.size, width), bool) if self._masks is None else self._masks
            take(self._masks, np.asarray(info["action_mask"], bool))

    def _seen(self) -> RawObservation:
        return RawObservation(
            map_observations(np.copy, self._shown), None if self._masks is None else self._masks.copy()
        )

    def halt(self) -> None:
        self._running[:] = False

    def get_state(self) -> np.ndarray:
        return np.concatenate([part.states() for part, _ in self.parts], dtype=float)

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        for part, envs in self.parts:
            part.set_states(mask[envs], states[envs])

    def step_seconds(self) -> float | None:
        return self._config.dt or self.parts[0][0].adapter.step_seconds()

    def render(self) -> np.ndarray:
        frames: Any = self.parts[0][0].env.render()
        if frames is None:
            raise InputError("Rendering gave nothing.")
        return np.asarray(frames[0])

    def close(self) -> None:
        for part, _ in self.parts:
            part.env.close()

    @contextmanager
    def _blaming(self, method: str, index: int) -> Iterator[None]:
        timeout = self._config.timeout
        try:
            with watchdog(timeout) as start_clock:
                start_clock()
                yield
        except Hung:
            raise EnvironmentFault(f"The environment hung in {method} for {timeout:g} s", index) from None
        except Exception as error:
            raise EnvironmentFault(f"The environment raised {describe(error)!r} in {method}", index) from error
