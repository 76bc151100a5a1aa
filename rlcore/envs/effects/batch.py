"""A batch with effects between it and the policy."""

from collections.abc import Mapping

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs import noise
from rlcore.envs.batch import Batch, BatchWrapper, Observations, RawObservation, StepResult
from rlcore.envs.effects.delay import DelayLine
from rlcore.envs.effects.kinds import ON_ACTIONS, ON_OBSERVATIONS, has_floats, width_of
from rlcore.envs.effects.plan import Plan
from rlcore.envs.spaces import ActionMap, choices, leaves, map_observations

_OWN_STREAM = np.uint64(1 << 62)  # keeps our noise apart from a compiled environment's, which has the same seed


class EffectsBatch(BatchWrapper):
    """Takes values for all of `parameters`, and passes on to `inner` those that it has a nominal value for."""

    def __init__(self, inner: Batch, parameters: Mapping[str, ParameterConfig], pads_with_zero: bool = False) -> None:
        super().__init__(inner)
        self._actions = ActionMap(self.action_space)
        plan = Plan(inner, parameters)
        self.nominal, self.allowed, self._theirs, self._sources = plan.nominal, plan.allowed, plan.theirs, plan.sources
        self._levels = {effect: np.zeros((self.size, x.channels.shape[1])) for effect, x in self._sources.items()}
        """Each effect's strength, for every row and channel."""
        self._senses = bool(self._levels.keys() & ON_OBSERVATIONS.keys())
        self._actuates = bool(self._levels.keys() & ON_ACTIONS.keys())
        self._alters = pads_with_zero or bool(self._levels.keys() & {"actuator_gain", "action_noise"})

        continuous = self._actions.continuous
        self._commands = DelayLine(continuous, pads_with_zero and continuous)
        self._leaves = [leaf for leaf, _ in leaves(self.observation_space)]
        self._readings = [DelayLine(has_floats(leaf)) for leaf in self._leaves]
        self._starts = np.cumsum([0, *map(width_of, self._leaves)])
        self._streams = np.zeros(self.size, np.uint64)
        self._elapsed = np.zeros(self.size, np.int64)
        self._running = np.zeros(self.size, bool)
        self._sensed: Observations = None

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        rows = mask.nonzero()[0]
        for effect, sources in self._sources.items():
            self._levels[effect][rows] = sources.combined(effect, values[rows])
        self._streams[rows] = seeds[rows].astype(np.uint64) + _OWN_STREAM
        self._elapsed[rows] = 0
        self._running |= mask
        return self._sense(self.inner.reset(mask, values[:, self._theirs], seeds), mask)

    def step(self, actions: np.ndarray) -> StepResult:
        applied = self._actuate(actions)
        outcome = self.inner.step_altered(applied, actions) if self._actuates else self.inner.step(applied)
        self._elapsed += self._running
        if self._senses:
            outcome = outcome._replace(seen=self._sense(outcome.seen, self._running))
        self._running &= ~(outcome.terminated | outcome.truncated)
        return outcome

    def halt(self) -> None:
        self._running[:] = False
        self.inner.halt()

    def _actuate(self, actions: np.ndarray) -> np.ndarray:
        layout, levels = self._actions, self._levels
        applied, jitter = actions.reshape(self.size, -1), levels.get("action_noise")
        if "action_delay" in levels:
            applied = self._commands(applied, self._elapsed, levels["action_delay"])
        if layout.continuous and self._alters:
            applied = applied * levels.get("actuator_gain", np.float64(1))
            if jitter is not None:
                applied += jitter * layout.scale * noise.normals(self._streams, self._running, layout.size)
            applied = np.clip(applied, layout.low, layout.high)
        elif jitter is not None:
            slips, picks = (noise.uniforms(self._streams, self._running, layout.size) for _ in range(2))
            applied = np.where(slips < jitter, np.floor(picks * layout.choices) + layout.start, applied)
        return layout.cast(applied)

    def _sense(self, seen: RawObservation, fresh: np.ndarray) -> RawObservation:
        """What the sensors of the `fresh` rows read. The others keep what they last showed."""
        if not self._senses:
            return seen
        numbers = iter(range(len(self._leaves)))

        def sense(clean: np.ndarray, earlier: np.ndarray) -> np.ndarray:
            result = earlier.copy()
            result[fresh] = self._read(next(numbers), clean.reshape(self.size, -1), fresh).reshape(clean.shape)[fresh]
            return result

        earlier = seen.observations if self._sensed is None else self._sensed
        self._sensed = map_observations(sense, seen.observations, earlier)
        return seen._replace(observations=self._sensed)

    def _read(self, number: int, reading: np.ndarray, fresh: np.ndarray) -> np.ndarray:
        leaf, levels, span = self._leaves[number], self._levels, slice(*self._starts[number : number + 2])
        if "observation_delay" in levels:
            lags = levels["observation_delay"][:, span]
            if isinstance(leaf, Discrete | MultiDiscrete):  # a choice has a channel for each of its values
                lags = lags[:, choices(leaf).cumsum() - choices(leaf)]
            reading = self._readings[number](reading, self._elapsed, lags)
        if has_floats(leaf) and "sensor_bias" in levels:
            reading = reading + levels["sensor_bias"][:, span]
        if has_floats(leaf) and "sensor_noise" in levels:
            reading = reading + levels["sensor_noise"][:, span] * noise.normals(self._streams, fresh, reading.shape[1])
        return reading
