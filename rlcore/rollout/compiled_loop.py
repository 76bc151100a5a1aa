"""`Collector.step` for compiled dynamics, as a kernel that a learner's own kernel can call. Tests hold it to that."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.backends.compiled_batch import CompiledBatch, Rows, keep_time
from rlcore.envs.batch import RawObservation
from rlcore.envs.spaces import DIVERGED, ActionMap, stretch
from rlcore.errors import NonFiniteError
from rlcore.rollout.collector import Collector
from rlcore.rollout.episodes import NO_TOTALS, ResetBatch, accumulate, first_non_finite
from rlcore.rollout.info_metrics import BLANK, add_step
from rlcore.support.jit import kernel, pointer_to

BEGUN, FAULT, FAULTY_ROW = range(3)
NO_FAULT, BAD_ACTION, BAD_REWARD, BAD_OBSERVATION = range(4)
LOOK_AHEAD = 4  # episodes for each row
_NUMBER, _SUCCESS, _TOTALS = range(3)
_CONTEXT = _TOTALS + len(NO_TOTALS)


class LoopState(NamedTuple):
    """All that a step reads and writes."""

    rows: Rows
    elapsed: np.ndarray
    limit: int
    columns: np.ndarray
    units: np.ndarray
    action_bounds: np.ndarray
    """`ActionMap`'s scale, centre, low and high; or for discrete actions, its start alone."""
    choices: np.ndarray
    inputs: np.ndarray
    """The critic's. Its history is the only one that is kept."""
    history_width: int
    parameter_scaling: np.ndarray
    """Centres and scales, of no parameters if those are hidden."""
    discount: float
    totals: np.ndarray
    numbers: np.ndarray
    first_number: int
    current: ResetBatch
    queue: ResetBatch
    ended: np.ndarray
    """A row for each episode that has ended, and so for each that has been taken from the queue."""
    status: np.ndarray
    info_places: np.ndarray
    info_totals: np.ndarray
    ended_info: np.ndarray


@kernel
def can_advance(field: LoopState) -> bool:
    return field.status[FAULT] == NO_FAULT and field.status[BEGUN] + len(field.inputs) <= len(field.ended)


@kernel
def _fail(field: LoopState, fault: int, row: int) -> None:
    """Row -1 stands for none."""
    if row >= 0:
        field.status[FAULT], field.status[FAULTY_ROW] = fault, row


@kernel
def _remember(field: LoopState, actions: np.ndarray) -> None:
    inputs, width = field.inputs, field.rows.observations.shape[1]
    pair = width + (field.choices.sum() or actions.shape[1])
    for row in range(len(inputs)):
        for column in range(width + field.history_width - 1, width + pair - 1, -1):
            inputs[row, column] = inputs[row, column - pair]
        for column in range(width):
            inputs[row, width + column] = inputs[row, column]
        place = 2 * width
        for part in range(actions.shape[1]):
            if len(field.choices):
                for choice in range(field.choices[part]):
                    inputs[row, place + choice] = actions[row, part] - field.action_bounds[0, part] == choice
                place += field.choices[part]
            else:
                inputs[row, place + part] = actions[row, part]


@kernel
def _observe(field: LoopState) -> None:
    inputs, observations = field.inputs, field.rows.observations
    for row in range(len(inputs)):
        for column in range(observations.shape[1]):
            inputs[row, column] = observations[row, column]


@kernel
def _begin_next(field: LoopState, row: int, success: float) -> None:
    place, current, queue = field.status[BEGUN], field.current, field.queue
    field.status[BEGUN] += 1
    record, width = field.ended[place], field.rows.observations.shape[1]
    record[_NUMBER], record[_SUCCESS] = field.numbers[row], success
    for column in range(len(NO_TOTALS)):
        record[_TOTALS + column], field.totals[row, column] = field.totals[row, column], NO_TOTALS[column]
    for metric in range(field.info_totals.shape[1]):
        for column in range(len(BLANK)):
            field.ended_info[place, metric, column] = field.info_totals[row, metric, column]
            field.info_totals[row, metric, column] = BLANK[column]
    for column in range(len(field.columns)):
        record[_CONTEXT + column] = current.contexts[row, column]
        current.contexts[row, column] = queue.contexts[place, column]
        current.values[row, column] = queue.values[place, column]
        field.rows.constants[row, field.columns[column]] = queue.values[place, column] * field.units[column]
    field.rows.streams[row] = current.seeds[row] = queue.seeds[place]
    field.numbers[row], field.elapsed[row] = field.first_number + place, 0
    for column in range(field.history_width):
        field.inputs[row, width + column] = 0
    centres, scales = field.parameter_scaling[0], field.parameter_scaling[1]
    for column in range(len(centres)):
        scaled = (current.values[row, column] - centres[column]) / scales[column]
        field.inputs[row, width + field.history_width + column] = scaled


@kernel
def advance(
    field: LoopState,
    step: Any,
    reset: Any,
    chosen: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Step every row with `chosen`, in `ActionMap`'s terms, and reset those that end. The last five are written."""
    size, bounds = len(chosen), field.action_bounds
    numbers = chosen + bounds[0] if len(field.choices) else stretch(chosen, bounds[0], bounds[1], bounds[2], bounds[3])
    for row in range(size):
        rewards[row], terminated[row] = np.nan, False  # which is what a step that raises leaves
        for part in range(chosen.shape[1]):
            actions[row, part] = np.float32(numbers[row, part])
            if np.isnan(actions[row, part]):
                _fail(field, BAD_ACTION, row)
                return
    running, success = np.ones(size, np.bool_), np.full(size, np.nan)
    step(running, actions, field.rows, rewards, terminated, success)
    if len(field.info_places):
        add_step(running, field.rows.info, field.info_places, field.info_totals)
    if field.history_width:
        _remember(field, actions)
    _observe(field)
    bad = accumulate(running, field.inputs, rewards, success, field.discount, field.totals)
    if bad >= 0:
        _fail(field, BAD_OBSERVATION if np.isfinite(rewards[bad]) else BAD_REWARD, bad)
        return
    timed_out = keep_time(running, field.elapsed, field.limit, terminated)
    for row in range(size):
        truncated[row] = timed_out[row]
        for column in range(reached.shape[1]):
            reached[row, column] = field.inputs[row, column]
        if not running[row]:
            _begin_next(field, row, success[row])
    if not running.all():
        reset(~running, field.rows)
        _observe(field)
    _fail(field, BAD_OBSERVATION, first_non_finite(~running, field.inputs))


class CompiledLoop:
    @staticmethod
    def suits(collector: Collector) -> bool:
        action = collector.spaces.action
        is_plain = not isinstance(action, Box) or action.dtype == np.float32
        return isinstance(collector.batch, CompiledBatch) and is_plain and collector.can_be_bypassed

    def __init__(self, collector: Collector) -> None:
        assert isinstance(collector.batch, CompiledBatch)
        self._collector, self._batch = collector, collector.batch
        self._actions, flags, numbers = ActionMap(collector.spaces.action), np.zeros(1, bool), np.zeros(1)
        dynamics, rows = self._batch.dynamics, self._batch.rows
        self.step = pointer_to(dynamics.step, flags, np.zeros((1, 1)), rows, numbers, flags, numbers)
        self.reset = pointer_to(dynamics.reset, flags, rows)

    @contextmanager
    def lent(self, taken: list[np.ndarray]) -> Iterator[LoopState]:
        """The collector's state, for as long as `can_advance`. Add the actions of each step made to `taken`."""
        collector, batch, layout = self._collector, self._batch, self._actions
        ledger, observer, inputs = collector.tracker, collector.observer, collector.view.critic_inputs.copy()
        queue = ledger.upcoming.peek(LOOK_AHEAD * collector.size)
        width = batch.rows.observations.shape[1]
        shown = inputs.shape[1] - width - observer.history_width
        bounds = [layout.scale, layout.centre, layout.low, layout.high] if layout.continuous else [layout.start]
        info_places = ledger.info.places(batch.dynamics.info_names)
        field = LoopState(
            rows=batch.rows,
            elapsed=batch.elapsed,
            limit=batch.max_episode_steps or -1,
            columns=batch.columns,
            units=batch.units,
            action_bounds=np.array(bounds, float),
            choices=layout.choices,
            inputs=inputs,
            history_width=observer.history_width,
            parameter_scaling=np.array([observer.parameter_centre[:shown], observer.parameter_scale[:shown]]),
            discount=float(collector.discount),
            totals=ledger.totals,
            numbers=ledger.numbers,
            first_number=ledger.begun - ledger.offset,
            current=ResetBatch(ledger.contexts, ledger.values, ledger.seeds),
            queue=ResetBatch(*map(np.ascontiguousarray, queue)),
            ended=np.empty((len(queue.seeds), _CONTEXT + len(batch.columns))),
            status=np.zeros(3, np.int64),
            info_places=info_places,
            info_totals=ledger.info.totals,
            ended_info=np.empty((len(queue.seeds), *ledger.info.totals.shape[1:])),
        )
        yield field
        begun, fault, row = field.status.tolist()
        collector.steps += len(taken) * collector.size
        if fault == BAD_ACTION:
            raise NonFiniteError(DIVERGED)
        if fault:
            raise collector.non_finite("reward" if fault == BAD_REWARD else "observation", row)
        ended = field.ended[:begun]
        numbers, totals = ledger.offset + ended[:, _NUMBER], ended[:, _TOTALS:_CONTEXT]
        ledger.record(numbers, totals, ended[:, _SUCCESS], np.zeros(begun), ended[:, _CONTEXT:])
        ledger.info.record(numbers, field.ended_info[:begun])
        ledger.upcoming.take(begun)
        ledger.begun += begun
        history = inputs[:, width : width + observer.history_width].reshape(observer.blank_history(len(inputs)).shape)
        actions = np.reshape(layout.cast(np.array(taken)), (len(taken), collector.size, *layout.shape))
        collector.stand(RawObservation(batch.rows.observations.copy()), history, actions)
