"""Apply effects to any batch that steps NumPy arrays. `rlcore.envs.tensors.effects` does the same for tensors."""

from collections.abc import Mapping

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import Batch, BatchWrapper, Observations, RawObservation, StepResult
from rlcore.envs.effects.kernels import DELAY, DEPTH, Actuators, Clock, Signal, actuate, restart, sense
from rlcore.envs.effects.kinds import ON_ACTIONS, ON_OBSERVATIONS, has_floats
from rlcore.envs.effects.plan import Plan
from rlcore.envs.groups import width_of
from rlcore.envs.spaces import ActionMap, choices, leaves, map_observations


class EffectsBatch(BatchWrapper):
    """A batch that delays, scales and disturbs the actions and the observations of the batch `inner`.

    Its `reset` takes a value for each of `parameters`. The parameters for which `inner` has a nominal value are passed
    on to `inner`, and the others are the effects. `pads_with_zero` is the setting `env.delay_padding: zero`.
    """

    def __init__(self, inner: Batch, parameters: Mapping[str, ParameterConfig], pads_with_zero: bool = False) -> None:
        super().__init__(inner)
        self.plan = plan = Plan(inner, parameters)
        self.nominal, self.allowed = plan.nominal, plan.allowed
        self._action_map = action_map = ActionMap(self.action_space)
        self._leaves = [leaf for leaf, _ in leaves(self.observation_space)]
        self._starts = np.cumsum([0, *map(width_of, self._leaves)]).tolist()
        on_actions = tuple(effect in plan.sources for effect in ON_ACTIONS)
        on_observations = tuple(effect in plan.sources for effect in ON_OBSERVATIONS)
        self._actuates, self._senses = any(on_actions), any(on_observations)

        pads_with_zero = pads_with_zero and action_map.continuous
        clips = pads_with_zero or (action_map.continuous and any(on_actions[DELAY + 1 :]))
        signal = self._new_signal(on_actions, action_map.size, blends=True)
        self.actuators = Actuators(signal, action_map.bounds, action_map.choices, pads_with_zero, clips)
        """The state of the effects on the actions."""
        self.sensors = [self._new_signal(on_observations, width_of(x), has_floats(x)) for x in self._leaves]
        """The state of the effects on each array of the observation, in the order in which those are flattened."""
        self.clock = Clock(np.zeros(self.size, np.int64), np.zeros(self.size, np.uint64))
        self.sensed: Observations = None
        """The observations that the sensors last read. An idle environment keeps showing them."""
        self._whole_pasts: dict[int, np.ndarray] = {}
        self._running = np.zeros(self.size, bool)
        self._constants = np.zeros(0)

    def _new_signal(self, active: tuple[bool, ...], channels: int, blends: bool) -> Signal:
        depth = DEPTH if blends and active[DELAY] else 0
        return Signal(active, np.zeros((self.size, 3, channels)), np.zeros((self.size, depth, channels)))

    def hold_constants(self, constants: np.ndarray) -> bool:
        self._constants = constants
        return True

    def _with_constants(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([values, np.tile(self._constants, (len(values), 1))]) if len(self._constants) else values

    def levels(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `Signal.levels` of the actions and of the whole flattened observation, for episodes with `values`.

        `values` has shape (episodes, parameters), and the results have shape (episodes, 3, channels).
        """
        values, sources = self._with_constants(values), self.plan.sources
        on_actions = np.zeros((len(values), 3, self._action_map.size))
        on_observations = np.zeros((len(values), 3, self._starts[-1]))
        for effects, levels in ((ON_ACTIONS, on_actions), (ON_OBSERVATIONS, on_observations)):
            for kind, effect in enumerate(effects):
                if effect in sources:
                    levels[:, kind] = sources[effect].combined(effect, values)
        if not self._action_map.continuous:  # two choices cannot be interpolated
            on_actions[:, DELAY] = np.rint(on_actions[:, DELAY])
        return on_actions, on_observations

    def reset(self, mask: np.ndarray, values: np.ndarray, seeds: np.ndarray) -> RawObservation:
        envs = mask.nonzero()[0]
        self.actuators.signal.levels[envs], on_observations = self.levels(values[envs])
        for sensor, start, end in zip(self.sensors, self._starts, self._starts[1:], strict=False):
            sensor.levels[envs] = on_observations[:, :, start:end]
        restart(self.clock, envs, seeds.astype(np.int64))
        self._running |= mask
        seen = self.inner.reset(mask, self._with_constants(values)[:, self.plan.inner_columns], seeds)
        return self._sense(seen, mask) if self._senses else seen

    def step(self, actions: np.ndarray) -> StepResult:
        applied = actions.reshape(self.size, -1)
        if self._actuates or self.actuators.clips:
            applied = actuate(self.actuators, _floats(applied), self.clock, self._running)
        applied = self._action_map.cast(applied)
        outcome = self.inner.step_altered(applied, actions) if self._actuates else self.inner.step(applied)
        self.clock.elapsed[:] += self._running
        if self._senses:
            outcome = outcome._replace(seen=self._sense(outcome.seen, self._running))
        self._running &= ~(outcome.terminated | outcome.truncated)
        return outcome

    def arriving(self, actions: np.ndarray) -> np.ndarray:
        """Return the continuous actions that would reach the actuators in the first steps of episodes that have begun.

        Both arrays have the shape (envs, steps, actions).
        """
        applied = np.empty(actions.shape)
        for step in range(actions.shape[1]):
            applied[:, step] = actuate(self.actuators, _floats(actions[:, step]), self.clock, self._running)
            self.clock.elapsed[:] += self._running
        return applied

    def halt(self) -> None:
        self._running[:] = False
        self.inner.halt()

    def _sense(self, seen: RawObservation, fresh: np.ndarray) -> RawObservation:
        """Return new readings for the environments where `fresh` is True, and the last readings for the others."""
        indices = iter(range(len(self._leaves)))

        def read(clean: np.ndarray, earlier: np.ndarray) -> np.ndarray:
            index, flat, result = next(indices), clean.reshape(self.size, -1), earlier.copy()
            if has_floats(self._leaves[index]):
                reading = sense(self.sensors[index], _floats(flat), self.clock, fresh)
            else:
                reading = self._delayed_by_whole_steps(index, flat)
            result[fresh] = reading.reshape(clean.shape)[fresh]
            return result

        earlier = seen.observations if self.sensed is None else self.sensed
        self.sensed = map_observations(read, seen.observations, earlier)
        return seen._replace(observations=self.sensed)

    def _delayed_by_whole_steps(self, index: int, now: np.ndarray) -> np.ndarray:
        """Delay an array of choices, integers or texts. These keep their type, and take no bias or noise."""
        leaf, sensor, elapsed = self._leaves[index], self.sensors[index], self.clock.elapsed
        if not sensor.active[DELAY]:
            return now
        lags = np.rint(sensor.levels[:, DELAY]).astype(np.int64)
        if isinstance(leaf, Discrete | MultiDiscrete):  # a choice has a channel for each of its values
            lags = lags[:, choices(leaf).cumsum() - choices(leaf)]
        if index not in self._whole_pasts:
            self._whole_pasts[index] = np.zeros((self.size, DEPTH, now.shape[1]), now.dtype)
        past, envs = self._whole_pasts[index], np.arange(self.size)
        past[envs, elapsed % DEPTH] = now
        return past[envs[:, None], np.maximum(elapsed[:, None] - lags, 0) % DEPTH, np.arange(now.shape[1])]


def _floats(array: np.ndarray) -> np.ndarray:
    """Return `array` in one of the two types for which the kernels are compiled."""
    return np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)
