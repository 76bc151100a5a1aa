"""The compiled loop: `Collector.step` as a Numba kernel, so that a whole rollout can run without returning to Python.

A learner's own kernel calls `advance` for as long as `can_advance` is true, on the state that `CompiledLoop.lent` gives
it. The loop needs compiled dynamics, and supports every effect. Tests require it to give the same bits as
`Collector.step`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.backends.compiled_batch import CompiledBatch, EnvArrays, keep_time
from rlcore.envs.batch import Batch, RawObservation
from rlcore.envs.effects.batch import EffectsBatch
from rlcore.envs.effects.kernels import Actuators, Clock, Signal, actuate, restart, sense
from rlcore.envs.effects.kinds import has_floats
from rlcore.envs.spaces import DIVERGED, ActionMap, stretch
from rlcore.errors import NonFiniteError
from rlcore.rollout.collector import Collector
from rlcore.rollout.episodes import NO_TOTALS, ResetBatch, accumulate, first_non_finite
from rlcore.rollout.info_metrics import BLANK, add_step
from rlcore.support.jit import kernel, pointer_to

BEGUN, FAULT, FAULTY_ENV = range(3)
NO_FAULT, BAD_ACTION, BAD_REWARD, BAD_OBSERVATION = range(4)
LOOK_AHEAD = 4
"""The number of upcoming episodes that are queued for each environment before the kernel is entered."""
_NUMBER, _SUCCESS, _TOTALS = range(3)
_CONTEXT = _TOTALS + len(NO_TOTALS)


class LoopEffects(NamedTuple):
    """The state of an `EffectsBatch`, and the strengths of its effects in the episodes that wait in the queue."""

    actuators: Actuators
    sensor: Signal
    clock: Clock
    queued_action_levels: np.ndarray
    """`Signal.levels` of the actions, with shape (queued episodes, 3, actions)."""
    queued_sensor_levels: np.ndarray
    """`Signal.levels` of the observations, with shape (queued episodes, 3, features)."""


class LoopState(NamedTuple):
    """Everything that `advance` reads and writes. Most of the arrays are the collector's and the batch's own."""

    arrays: EnvArrays
    """The state of the dynamics."""
    elapsed: np.ndarray
    """The steps taken in each episode, with shape (envs,)."""
    limit: int
    """The time limit in steps, or -1 if there is none."""
    columns: np.ndarray
    """For each parameter, the column of `arrays.constants` that it sets, or -1 if it is an effect."""
    units: np.ndarray
    """For each parameter, the factor from its value to that of the constant which it sets."""
    action_bounds: np.ndarray
    """`ActionMap.bounds`: scale, centre, low and high, or for discrete actions the first choice alone."""
    choices: np.ndarray
    """The number of choices of each discrete action. It is empty for continuous actions."""
    inputs: np.ndarray
    """The critic's inputs, as (envs, critic inputs) float32. The loop keeps the history in these columns."""
    history_width: int
    """The number of columns of `inputs` that hold the history."""
    parameter_scaling: np.ndarray
    """The centre and the scale of each parameter among the inputs, with shape (2, shown parameters)."""
    discount: float
    """The discount of the returns that are recorded."""
    totals: np.ndarray
    """The running totals of each episode, which are `EpisodeTracker.totals`."""
    numbers: np.ndarray
    """The number of each environment's episode, with shape (envs,)."""
    first_number: int
    """The number that the first episode in the queue will get."""
    current: ResetBatch
    """The context, the physical values and the seed of each environment's episode."""
    queue: ResetBatch
    """The same for the episodes that will begin next, in their order."""
    ended: np.ndarray
    """The number, success flag, totals and context of each episode that has ended, with a row for each queued one."""
    status: np.ndarray
    """Three integers: the episodes begun so far, the kind of any fault, and the environment that had it."""
    info_places: np.ndarray
    """Where the task's metrics are accumulated in `info_totals`."""
    info_totals: np.ndarray
    """The running totals of the metrics in each episode, with shape (envs, metrics, figures)."""
    ended_info: np.ndarray
    """The same for the episodes that have ended, in the order of `ended`."""
    effects: LoopEffects | None
    """The state of the effects. With None, Numba compiles a loop that has no code for effects at all."""


@kernel
def can_advance(state: LoopState) -> bool:
    """Return whether another step is possible: nothing has failed, and the queue could reset every environment."""
    return state.status[FAULT] == NO_FAULT and state.status[BEGUN] + len(state.inputs) <= len(state.ended)


@kernel
def _fail(state: LoopState, fault: int, env: int) -> None:
    """Record a fault of the environment with index `env`, unless that index is -1."""
    if env >= 0:
        state.status[FAULT], state.status[FAULTY_ENV] = fault, env


@kernel
def _remember(state: LoopState, actions: np.ndarray) -> None:
    """Shift the history by one step, and put the current observation and `actions` at its front."""
    inputs, width = state.inputs, state.arrays.observations.shape[1]
    pair = width + (state.choices.sum() or actions.shape[1])
    for env in range(len(inputs)):
        for column in range(width + state.history_width - 1, width + pair - 1, -1):
            inputs[env, column] = inputs[env, column - pair]
        for column in range(width):
            inputs[env, width + column] = inputs[env, column]
        place = 2 * width
        for part in range(actions.shape[1]):
            if len(state.choices):
                for choice in range(state.choices[part]):
                    inputs[env, place + choice] = actions[env, part] - state.action_bounds[0, part] == choice
                place += state.choices[part]
            else:
                inputs[env, place + part] = actions[env, part]


@kernel
def _actuated(effects: LoopEffects | None, actions: np.ndarray, running: np.ndarray) -> np.ndarray:
    """Return the actions that reach the dynamics in this step, and count the step on the effects' clock."""
    if effects is None:
        return actions
    applied = actuate(effects.actuators, actions.astype(np.float32), effects.clock, running)
    for env in range(len(applied)):
        effects.clock.elapsed[env] += 1
        for column in range(applied.shape[1]):
            applied[env, column] = np.float32(applied[env, column])  # the type of the action space
    return applied


@kernel
def _copy_fresh(observations: np.ndarray, fresh: np.ndarray, inputs: np.ndarray) -> None:
    for env in range(len(inputs)):
        if fresh[env]:
            for column in range(observations.shape[1]):
                inputs[env, column] = observations[env, column]


@kernel
def _observe(effects: LoopEffects | None, clean: np.ndarray, fresh: np.ndarray, inputs: np.ndarray) -> None:
    """Write what the sensors read into the leading columns of `inputs`, for the environments where `fresh` is True."""
    if effects is None:
        _copy_fresh(clean, fresh, inputs)
    else:
        _copy_fresh(sense(effects.sensor, clean, effects.clock, fresh), fresh, inputs)


@kernel
def _restart_effects(effects: LoopEffects | None, env: int, place: int, seeds: np.ndarray) -> None:
    """Give one environment the effects of the episode at `place` in the queue."""
    if effects is not None:
        on_actions, on_observations = effects.actuators.signal.levels, effects.sensor.levels
        for kind in range(on_actions.shape[1]):
            for channel in range(on_actions.shape[2]):
                on_actions[env, kind, channel] = effects.queued_action_levels[place, kind, channel]
            for channel in range(on_observations.shape[2]):
                on_observations[env, kind, channel] = effects.queued_sensor_levels[place, kind, channel]
        restart(effects.clock, np.full(1, env), seeds)


@kernel
def _begin_next(state: LoopState, env: int, success: float) -> None:
    """Record the episode that has ended in one environment, and set up the next one from the queue."""
    place, current, queue = state.status[BEGUN], state.current, state.queue
    state.status[BEGUN] += 1
    record, width = state.ended[place], state.arrays.observations.shape[1]
    record[_NUMBER], record[_SUCCESS] = state.numbers[env], success
    for column in range(len(NO_TOTALS)):
        record[_TOTALS + column], state.totals[env, column] = state.totals[env, column], NO_TOTALS[column]
    for metric in range(state.info_totals.shape[1]):
        for column in range(len(BLANK)):
            state.ended_info[place, metric, column] = state.info_totals[env, metric, column]
            state.info_totals[env, metric, column] = BLANK[column]
    for column in range(len(state.columns)):
        record[_CONTEXT + column] = current.contexts[env, column]
        current.contexts[env, column] = queue.contexts[place, column]
        current.values[env, column] = queue.values[place, column]
        if state.columns[column] >= 0:
            state.arrays.constants[env, state.columns[column]] = queue.values[place, column] * state.units[column]
    state.arrays.streams[env] = current.seeds[env] = queue.seeds[place]
    _restart_effects(state.effects, env, place, current.seeds)
    state.numbers[env], state.elapsed[env] = state.first_number + place, 0
    for column in range(state.history_width):
        state.inputs[env, width + column] = 0
    centres, scales = state.parameter_scaling[0], state.parameter_scaling[1]
    for column in range(len(centres)):
        scaled = (current.values[env, column] - centres[column]) / scales[column]
        state.inputs[env, width + state.history_width + column] = scaled


@kernel
def advance(
    state: LoopState,
    step: Any,
    reset: Any,
    chosen: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Step every environment once, and reset those whose episode ends.

    `step` and `reset` are the attributes of `CompiledLoop` with those names. `chosen` holds the network's actions as
    `ActionMap` takes them, with shape (envs, actions). The results are written into the last five arguments:

    - `actions`, (envs, actions): the same actions in the environment's units, before any effect.
    - `rewards`, `terminated` and `truncated`, each (envs,).
    - `reached`, (envs, critic inputs): the inputs that the step led to, before any reset.

    A value that is not finite is recorded in `state.status`, and `CompiledLoop.lent` raises the error afterwards.
    """
    size, bounds = len(chosen), state.action_bounds
    numbers = chosen + bounds[0] if len(state.choices) else stretch(chosen, bounds[0], bounds[1], bounds[2], bounds[3])
    for env in range(size):
        rewards[env], terminated[env] = np.nan, False  # a step that raises leaves NaN, which is then reported
        for part in range(chosen.shape[1]):
            actions[env, part] = np.float32(numbers[env, part])
            if np.isnan(actions[env, part]):
                _fail(state, BAD_ACTION, env)
                return
    running, success = np.ones(size, np.bool_), np.full(size, np.nan)
    step(running, _actuated(state.effects, actions, running), state.arrays, rewards, terminated, success)
    if len(state.info_places):
        add_step(running, state.arrays.info, state.info_places, state.info_totals)
    if state.history_width:
        _remember(state, actions)
    _observe(state.effects, state.arrays.observations, running, state.inputs)
    bad = accumulate(running, state.inputs, rewards, success, state.discount, state.totals)
    if bad >= 0:
        _fail(state, BAD_OBSERVATION if np.isfinite(rewards[bad]) else BAD_REWARD, bad)
        return
    timed_out = keep_time(running, state.elapsed, state.limit, terminated)
    for env in range(size):
        truncated[env] = timed_out[env]
        for column in range(reached.shape[1]):
            reached[env, column] = state.inputs[env, column]
        if not running[env]:
            _begin_next(state, env, success[env])
    if not running.all():
        reset(~running, state.arrays)
        _observe(state.effects, state.arrays.observations, ~running, state.inputs)
    _fail(state, BAD_OBSERVATION, first_non_finite(~running, state.inputs))


def _layers(batch: Batch) -> tuple[Batch, EffectsBatch | None]:
    """Return the batch inside any effects, and the batch that applies those."""
    return (batch.inner, batch) if isinstance(batch, EffectsBatch) else (batch, None)


def _loop_effects(batch: EffectsBatch, queued_values: np.ndarray) -> LoopEffects:
    (sensor,) = batch.sensors  # a compiled task's observation is a single Box
    return LoopEffects(batch.actuators, sensor, batch.clock, *batch.levels(queued_values))


class CompiledLoop:
    """Lets Numba-compiled code step a collector's environments, with no Python between the steps of a rollout.

    `lent` hands the collector's state over as a `LoopState` of plain arrays. The compiled code then calls this module's
    `advance` once for each step. Afterwards `lent` writes the state back, as if `Collector.step` had made those steps.
    """

    @staticmethod
    def suits(collector: Collector) -> bool:
        """Return whether the compiled loop can do everything that `collector.step` would do now."""
        action = collector.spaces.action
        is_plain = not isinstance(action, Box) or bool(action.dtype == np.float32)
        backend, effects = _layers(collector.batch)
        is_plain &= effects is None or has_floats(collector.spaces.observation)
        return isinstance(backend, CompiledBatch) and is_plain and collector.can_be_bypassed

    def __init__(self, collector: Collector) -> None:
        batch, self._effects = _layers(collector.batch)
        assert isinstance(batch, CompiledBatch)
        self._collector, self._batch = collector, batch
        self._columns, self._units = batch.columns, batch.units
        if self._effects:
            count, own = collector.tracker.values.shape[1], self._effects.plan.inner_columns
            varied = own < count  # the others are constants, which the backend has had since its first reset
            self._columns, self._units = np.full(count, -1), np.ones(count)
            self._columns[own[varied]], self._units[own[varied]] = batch.columns[varied], batch.units[varied]
        self._actions, flags, numbers = ActionMap(collector.spaces.action), np.zeros(1, bool), np.zeros(1)
        dynamics, arrays = self._batch.dynamics, self._batch.arrays
        self.step = pointer_to(dynamics.step, flags, np.zeros((1, 1)), arrays, numbers, flags, numbers)
        self.reset = pointer_to(dynamics.reset, flags, arrays)

    @contextmanager
    def lent(self, taken: list[np.ndarray]) -> Iterator[LoopState]:
        """Give a kernel the collector's state, and update the collector when the `with` block ends.

        Inside the block, call `advance` while `can_advance` is true, and append the `actions` of each step to `taken`.
        Enter a new block to refill the queue of episodes.
        """
        collector, batch, effects, action_map = self._collector, self._batch, self._effects, self._actions
        tracker, observer, inputs = collector.tracker, collector.observer, collector.view.critic_inputs.copy()
        queue = tracker.upcoming.peek(LOOK_AHEAD * collector.size)
        width = batch.arrays.observations.shape[1]
        shown = len(observer.groups["critic"]["parameters"])
        info_places = tracker.info.places(batch.dynamics.info_names)
        state = LoopState(
            arrays=batch.arrays,
            elapsed=batch.elapsed,
            limit=batch.max_episode_steps or -1,
            columns=self._columns,
            units=self._units,
            action_bounds=action_map.bounds,
            choices=action_map.choices,
            inputs=inputs,
            history_width=observer.history_width,
            parameter_scaling=np.array([observer.parameter_centre[:shown], observer.parameter_scale[:shown]]),
            discount=float(collector.discount),
            totals=tracker.totals,
            numbers=tracker.numbers,
            first_number=tracker.begun - tracker.offset,
            current=ResetBatch(tracker.contexts, tracker.values, tracker.seeds),
            queue=ResetBatch(*map(np.ascontiguousarray, queue)),
            ended=np.empty((len(queue.seeds), _CONTEXT + len(self._columns))),
            status=np.zeros(3, np.int64),
            info_places=info_places,
            info_totals=tracker.info.totals,
            ended_info=np.empty((len(queue.seeds), *tracker.info.totals.shape[1:])),
            effects=None if effects is None else _loop_effects(effects, queue.values),
        )
        yield state
        begun, fault, env = state.status.tolist()
        collector.steps += len(taken) * collector.size
        if fault == BAD_ACTION:
            raise NonFiniteError(DIVERGED)
        if fault:
            raise collector.non_finite("reward" if fault == BAD_REWARD else "observation", env)
        ended = state.ended[:begun]
        numbers, totals = tracker.offset + ended[:, _NUMBER], ended[:, _TOTALS:_CONTEXT]
        tracker.record(numbers, totals, ended[:, _SUCCESS], np.zeros(begun), ended[:, _CONTEXT:])
        tracker.info.record(numbers, state.ended_info[:begun])
        tracker.upcoming.take(begun)
        tracker.begun += begun
        history = inputs[:, width : width + observer.history_width].reshape(observer.blank_history(len(inputs)).shape)
        actions = np.reshape(action_map.cast(np.array(taken)), (len(taken), collector.size, *action_map.shape))
        observations = inputs[:, :width].copy()
        if effects:
            effects.sensed = observations
        collector.stand(RawObservation(observations), history, actions)
