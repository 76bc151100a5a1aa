"""Parameters that any environment has, because they act between it and the policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs import noise
from rlcore.envs.batch import Batch, Observations, RawObservation, StepResult
from rlcore.envs.physics.knobs import NOT_NEGATIVE, Allowed
from rlcore.envs.spaces import ActionMap, map_observations
from rlcore.errors import InputError

MAX_DELAY = 100
EFFECTS = {"action_delay": 0.0, "actuator_gain": 1.0, "action_noise": 0.0, "sensor_noise": 0.0}
"""With their nominal values. docs/environments.md says what each means."""

_DELAY, _GAIN, _ACTION_NOISE, _SENSOR_NOISE = range(len(EFFECTS))
_OWN_STREAM = np.uint64(1 << 62)  # keeps our noise apart from a compiled environment's, which has the same seed


def is_effect(name: str, parameter: ParameterConfig) -> bool:
    return not parameter.setter and (parameter.path or name) in EFFECTS


def allowed_effect(effect: str, actions: Any) -> Allowed:
    if effect == "action_noise" and not isinstance(actions, Box):
        return Allowed(0, 1)
    return Allowed(0, MAX_DELAY) if effect == "action_delay" else NOT_NEGATIVE


def _has_floats(space: Any) -> bool:
    if isinstance(space, Dict | Tuple):
        return any(map(_has_floats, space.values() if isinstance(space, Dict) else space))
    return isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)


class EffectsBatch(Batch):
    """Takes values for all of `parameters`, and passes on to `inner` those that are not effects."""

    def __init__(self, inner: Batch, parameters: Mapping[str, ParameterConfig]) -> None:
        self.inner, self.size, self.max_episode_steps = inner, inner.size, inner.max_episode_steps
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self._actions = ActionMap(self.action_space)
        effects = {name: p.path or name for name, p in parameters.items() if is_effect(name, p)}
        for name, effect in effects.items():
            self._require_fit(name, effect, parameters[name])
        self.nominal = inner.nominal | {name: EFFECTS[effect] for name, effect in effects.items()}
        self._ours = np.array([name in effects for name in parameters])
        self._columns = np.array([list(EFFECTS).index(effect) for effect in effects.values()])

        self._settings = np.tile(list(EFFECTS.values()), (self.size, 1))
        self._streams = np.zeros(self.size, np.uint64)
        self._commands = np.zeros((MAX_DELAY + 1, self.size, self._actions.size))
        self._elapsed = np.zeros(self.size, np.int64)
        self._running = np.zeros(self.size, bool)
        self._sensed: Observations = None

    def _require_fit(self, name: str, effect: str, parameter: ParameterConfig) -> None:
        continuous = self._actions.continuous
        if parameter.labels:
            raise InputError(f"parameters.{name}: all of its `values` must be numbers.")
        if parameter.relative and not EFFECTS[effect]:
            raise InputError(f"parameters.{name}: its nominal value is 0. Remove `relative`.")
        if effect == "actuator_gain" and not continuous:
            raise InputError(f"parameters.{name}: a gain needs continuous actions. Randomize the force itself.")
        if effect == "sensor_noise" and not _has_floats(self.observation_space):
            raise InputError(f"parameters.{name}: sensor noise needs floating-point observations.")
        allowed_effect(effect, self.action_space).require(name, parameter)

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        rows = mask.nonzero()[0]
        self._settings[np.ix_(rows, self._columns)] = values[np.ix_(rows, self._ours)]
        self._streams[rows] = seeds[rows].astype(np.uint64) + _OWN_STREAM
        self._elapsed[rows] = 0
        self._running |= mask
        return self._sense(self.inner.reset(mask, values[:, ~self._ours], seeds), mask)

    def step(self, actions: np.ndarray) -> StepResult:
        outcome = self.inner.step(self._actuate(actions))
        outcome = outcome._replace(seen=self._sense(outcome.seen, self._running))
        self._elapsed += self._running
        self._running &= ~(outcome.terminated | outcome.truncated)
        return outcome

    def halt(self) -> None:
        self._running[:] = False
        self.inner.halt()

    def render(self) -> np.ndarray:
        return self.inner.render()

    def close(self) -> None:
        self.inner.close()

    def _actuate(self, actions: np.ndarray) -> np.ndarray:
        layout, rows = self._actions, np.arange(self.size)
        delay, gain, jitter, _ = self._settings.T
        self._commands[self._elapsed % len(self._commands), rows] = actions.reshape(self.size, -1)
        due = self._elapsed - np.clip(np.rint(delay), 0, MAX_DELAY).astype(np.int64)
        # Until the first command arrives, a continuous actuator rests; a discrete one has no rest to offer.
        applied = self._commands[np.maximum(due, 0) % len(self._commands), rows]
        if layout.continuous:
            applied = applied * (gain * (due >= 0))[:, None]
            if _ACTION_NOISE in self._columns:
                applied += jitter[:, None] * layout.scale * noise.normals(self._streams, self._running, layout.size)
            applied = np.clip(applied, layout.low, layout.high)
        elif _ACTION_NOISE in self._columns:
            slips, picks = (noise.uniforms(self._streams, self._running, layout.size) for _ in range(2))
            applied = np.where(slips < jitter[:, None], np.floor(picks * layout.choices) + layout.start, applied)
        return layout.cast(applied)

    def _sense(self, seen: RawObservation, fresh: np.ndarray) -> RawObservation:
        """Add noise to the `fresh` rows. The others keep what they last showed."""
        if _SENSOR_NOISE not in self._columns:
            return seen

        def blur(clean: np.ndarray, earlier: np.ndarray) -> np.ndarray:
            if clean.dtype.kind != "f":
                return clean
            errors = self._settings[:, _SENSOR_NOISE, None] * noise.normals(self._streams, fresh, clean[0].size)
            result = earlier.copy()
            result[fresh] = (clean + errors.reshape(clean.shape))[fresh]
            return result

        earlier = seen.observations if self._sensed is None else self._sensed
        self._sensed = map_observations(blur, seen.observations, earlier)
        return seen._replace(observations=self._sensed)
