"""The backend that steps ordinary Gymnasium environments one after another in this process."""

import copy
import math
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import ActionWrapper

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import Batch, EnvironmentFault, RawObservation, StepResult
from rlcore.envs.info import record_info
from rlcore.envs.make import MAX_EPISODE_STEPS, EnvConfig, layers, time_limit
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.physics.state import State, state_of
from rlcore.envs.spaces import choices, stack
from rlcore.envs.watchdog import Hung, watchdog
from rlcore.errors import InputError, describe

BUILDING = -1
"""Announced in place of an environment's index while one is being made, which may take far longer than a step."""
_PLAIN = ActionWrapper.step, ActionWrapper.reset


def _number(value: Any, what: str, index: int) -> float:
    """Return `value` as a float. Environments give scalars in many forms, such as an array of one entry."""
    if isinstance(value, float | int | np.bool_ | np.number):
        return float(value)
    try:
        return float(np.asarray(value, float).item())
    except (TypeError, ValueError):
        raise EnvironmentFault(
            f"The environment's {what} must be one number, but is {reprlib.repr(value)}", index
        ) from None


def _past_wrappers(env: gymnasium.Env, action: np.ndarray) -> np.ndarray:
    """Return the action as it reaches the bare environment through the wrappers that are plain functions of it."""
    action = action.copy()
    for layer in reversed(layers(env)):
        # A wrapper that keeps a state overrides `reset` or `step`, and must not be called twice.
        if isinstance(layer, ActionWrapper) and (type(layer).step, type(layer).reset) == _PLAIN:
            action = layer.action(action)
    return np.asarray(action)


class GymBatch(Batch):
    """A batch of separate Gymnasium environments. It runs any environment, with any wrappers and setters."""

    def __init__(
        self,
        config: EnvConfig,
        parameters: Mapping[str, ParameterConfig],
        size: int,
        announce: Callable[[int], None] | None = None,
    ) -> None:
        """A worker passes `announce`, which gets each environment's index before its turn and replaces the timeout."""
        self.envs, tell = [], announce or (lambda index: None)
        for index in range(size):
            tell(BUILDING)
            self.envs.append(RandomizedEnv(config, parameters, before_first_reset=partial(tell, index)))
        first = self.envs[0]
        if size > 1 and self.envs[1].env.unwrapped is first.env.unwrapped:
            raise InputError("env: it gives the same environment every time, but must make a new one at each call.")
        self.size, self.max_episode_steps = size, time_limit(first.env)
        self.observation_space, self.action_space = first.env.observation_space, first.env.action_space
        self.nominal, self.allowed = first.described()
        self._timeout, self._announce = config.timeout, announce
        self._observations = [self.observation_space.sample()] * size
        self._masks: np.ndarray | None = None
        self._choices = int(choices(self.action_space).sum())
        self._running = np.zeros(size, bool)
        self._elapsed = np.zeros(size, np.int64)

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        with self._taking_turns("reset") as begin_turn:
            for index in mask.nonzero()[0].tolist():
                begin_turn(index)
                self._keep(index, *self.envs[index].reset(values[index].tolist(), int(seeds[index])))
        self._running |= mask
        self._elapsed[mask] = 0
        return self._seen()

    def step(self, actions: np.ndarray) -> StepResult:
        rewards, success = np.zeros(self.size), np.full(self.size, np.nan)
        terminated, truncated, diverged = np.zeros((3, self.size), bool)
        actions = actions.copy()  # some environments change theirs in place
        metrics: dict[str, np.ndarray] = {}
        with self._taking_turns("step") as begin_turn:
            for index in self._running.nonzero()[0].tolist():
                begin_turn(index)
                member = self.envs[index]
                observation, reward, ended, cut_off, info = member.step(actions[index])
                if member.adapter.is_unstable():
                    truncated[index] = diverged[index] = True
                    continue
                rewards[index] = _number(reward, "reward", index)
                terminated[index], truncated[index] = (
                    _number(ended, "terminated", index),
                    _number(cut_off, "truncated", index),
                )
                if (flag := info.get("is_success", info.get("success"))) is not None:
                    success[index] = min(_number(flag, "success flag", index), 1.0)
                self._keep(index, observation, info)
                record_info(metrics, info, index, self.size)
        self._elapsed += self._running
        self._running &= ~(terminated | truncated)
        if self._elapsed.max() > MAX_EPISODE_STEPS:
            raise InputError(f"An episode has passed {MAX_EPISODE_STEPS:,} steps. Set env.max_episode_steps.")
        return StepResult(self._seen(), rewards, terminated, truncated, success, diverged, metrics)

    def step_altered(self, actions: np.ndarray, policy_actions: np.ndarray) -> StepResult:
        if hasattr(self.envs[0].env.unwrapped, "after_control"):  # a Robot, recognised without importing MuJoCo
            for index in self._running.nonzero()[0].tolist():
                env: Any = self.envs[index].env
                env.unwrapped.announced = (
                    _past_wrappers(env, actions[index]),
                    _past_wrappers(env, policy_actions[index]),
                )
        return self.step(actions)

    def halt(self) -> None:
        self._running[:] = False

    def get_state(self) -> np.ndarray:
        return np.array([state.read() for state in self._states], float)

    def set_state(self, mask: np.ndarray, states: np.ndarray) -> None:
        access = self._states
        with self._taking_turns("setting its state") as begin_turn:
            for index in mask.nonzero()[0].tolist():
                begin_turn(index)
                access[index].write(states[index].copy())

    @cached_property
    def _states(self) -> list[State]:
        return [state_of(member.env, member.adapter.state()) for member in self.envs]

    def go_on(self, mask: np.ndarray) -> bool:
        self._running |= mask
        return True

    def step_seconds(self) -> float | None:
        return self.envs[0].dt

    def render(self) -> np.ndarray:
        try:
            frame = self.envs[0].env.render()
        except Exception as error:
            raise InputError(f"Rendering failed ({describe(error)}).") from error
        if not isinstance(frame, np.ndarray):
            raise InputError(f"Rendering gave {type(frame).__name__}, not an array.")
        return frame

    def close(self) -> None:
        for index, member in enumerate(self.envs):
            with suppress(EnvironmentFault), self._taking_turns("close") as begin_turn:
                begin_turn(index)
                member.env.close()

    def _keep(self, index: int, observation: Any, info: dict) -> None:
        """Store one environment's newest observation and action mask."""
        shape, is_array = self.observation_space.shape, type(observation) is np.ndarray
        if shape is not None and (observation.size if is_array else np.size(observation)) != math.prod(shape):
            what = f"The environment's observation has shape {np.shape(observation)}, but its space {shape}"
            raise EnvironmentFault(what, index)
        # Copied, since an environment may reuse its buffer, or even share it with the others.
        self._observations[index] = observation.copy() if is_array else copy.deepcopy(observation)
        if self._choices and "action_mask" in info:
            if self._masks is None:
                self._masks = np.ones((self.size, self._choices), bool)
            self._masks[index] = np.hstack([np.ravel(part) for part in info["action_mask"]])
        elif self._masks is not None:
            self._masks[index] = True

    def _seen(self) -> RawObservation:
        masks = None if self._masks is None else self._masks.copy()
        return RawObservation(stack(self.observation_space, self._observations), masks)

    @contextmanager
    def _taking_turns(self, method: str) -> Iterator[Callable[[int], None]]:
        """Turn an exception or a timeout into an `EnvironmentFault` of the environment whose turn it is."""
        current = 0

        def begin_turn(index: int) -> None:
            nonlocal current
            current = index
            if self._announce:
                self._announce(index)
            else:
                start_clock()

        try:
            with watchdog(self._timeout) as start_clock:
                yield begin_turn
        except Hung:
            raise EnvironmentFault(f"The environment hung in {method} for {self._timeout:g} s", current) from None
        except EnvironmentFault:
            raise
        except (Exception, SystemExit) as error:
            raise EnvironmentFault(f"The environment raised {describe(error)!r} in {method}", current) from error
