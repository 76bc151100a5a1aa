"""Prepares a log for replay: matches its columns to the simulator's state and actions, and removes bad readings."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from rlcore.errors import InputError
from rlcore.fitting.consistency import is_rate_of, require_matching_rates, require_true_times
from rlcore.fitting.logs.log import Log
from rlcore.fitting.model_names import model_order, scalar_first
from rlcore.fitting.replay import Replayer
from rlcore.fitting.sensor_faults import failed_reads, stale_reads
from rlcore.fitting.state_layout import TURN, StateLayout, idle_action


def aligned(log: Log, replayer: Replayer, state_layout: StateLayout) -> Log:
    """Return `log` with one column for each entry of the simulator's state and action, in the simulator's order.

    State entries that were not logged are NaN. Raises `InputError` if the columns do not fit, or if a logged action is
    outside the action space.
    """
    width, given, layout = len(replayer.home), log.states.shape[1], replayer.actions
    if given > width:
        raise InputError(f"logs.state has {given} entries in {log.path}, but the simulator's state only {width}.")
    positions = np.flatnonzero(~state_layout.velocities)
    has_only_positions = given == len(positions) == width / 2 and not _has_a_velocity(log)
    places = positions if has_only_positions else np.arange(given)
    states, names = np.full((len(log.time), width), np.nan), dict(zip(places.tolist(), log.state_names, strict=True))
    states[:, places] = log.states
    notes = log.notes
    if given < width:
        taken = f"the first {given}" if places[-1] == given - 1 else f"entries {', '.join(map(str, places))}, from 0,"
        notes += (f"The columns are taken for {taken} of the state's {width}. The rest are estimated.",)
    if log.action_names and len(log.action_names) != layout.size:
        raise InputError(f"logs.actions has {len(log.action_names)} entries, but an action has {layout.size}.")
    log = replace(log, states=states, state_names=list(map(names.get, range(width))), notes=notes)
    log = _in_the_models_order(log, replayer)
    _require_possible_actions(log, replayer)
    if not log.action_names:
        log = replace(log, actions=np.tile(idle_action(replayer), (len(log.time), 1)))
    if log.powered.all() or replayer.model is not None:
        return log
    note = f"{log.path.name}: this simulator cannot switch its motors off, so the rows without power are left out."
    return replace(log, actions=np.where(log.powered[:, None], log.actions, np.nan), notes=(*log.notes, note))


def _has_a_velocity(log: Log) -> bool:
    """Return whether some state column is the time derivative of the column before it."""
    return any(is_rate_of(log, entry, entry + 1) for entry in range(log.states.shape[1] - 1))


def _in_the_models_order(log: Log, replayer: Replayer) -> Log:
    known, notes = replayer.names, log.notes
    states = np.array(model_order(log.state_names, known.state, "logs.state"))
    states = states[scalar_first([log.state_names[x] for x in states], known.quaternions)]
    actions = model_order(log.action_names, known.actions, "logs.actions")
    state_names, action_names = [log.state_names[x] for x in states], [log.action_names[x] for x in actions]
    for key, given, taken in (("state", log.state_names, state_names), ("actions", log.action_names, action_names)):
        if given != taken:
            notes += (f"By their names, the columns of logs.{key} are taken as {', '.join(filter(None, taken))}.",)
    log = replace(log, states=log.states[:, states], state_names=state_names, notes=notes)
    return replace(log, actions=log.actions[:, actions], action_names=action_names)


def _require_possible_actions(log: Log, replayer: Replayer) -> None:
    layout, actions = replayer.actions, log.actions
    if not log.action_names:
        return
    if layout.continuous:
        low, high = layout.low, layout.high
        # Tolerate an action at its limit that the logger has rounded.
        wrong = np.abs(actions - actions.clip(low, high)) > 1e-4 * layout.scale
    else:
        low, high = np.broadcast_arrays(layout.start, layout.start + layout.choices - 1)
        wrong = np.abs(actions - np.rint(actions).clip(low, high)) > 0
    if wrong.any():
        row, entry = np.argwhere(wrong)[0]
        raise InputError(
            f"{log.where(int(row))}, column '{log.action_names[entry]}': the action {actions[row, entry]:g} is outside "
            f"the action space, {'whole numbers ' * (not layout.continuous)}from {low[entry]:g} to {high[entry]:g} "
            f"({wrong.any(1).sum():,} of {len(actions):,} rows are). Widen the space, or convert it with logs.units."
        )


def open_entries(log: Log, entries: Iterable[int]) -> list[int]:
    """Return those of the state's `entries` that are logged and whose unit neither the config nor the file gives."""
    return [x for x in entries if log.state_names[x] not in (None, *log.stated, *log.header_factors)]


def cleaned(log: Log, state_layout: StateLayout, home: np.ndarray, horizon: float) -> Log:
    """Return `log` with angles unwrapped, quaternion signs made continuous, and faulty readings replaced by NaN.

    `home` is a typical simulator state, with shape (state entries,), near which unwrapped angles are centred. `horizon`
    is the length of a replay in seconds. Raises `InputError` if the timestamps, units or velocities contradict the
    readings.
    """
    positions, as_logged = np.flatnonzero(~state_layout.velocities).tolist(), _without_sign_flips(log.states)
    # Failed reads are removed first, because unwrapping would turn them into plausible angles.
    states = _without(as_logged, log, lambda column: failed_reads(column, TURN))
    for entry in open_entries(log, positions):
        if _wraps(states[:, entry], 360, state_layout.angles[entry]):
            raise InputError(
                f"{log.path}: '{log.state_names[entry]}' wraps at 360, as if in degrees. In logs.units, give it and "
                "its velocity `deg`, or 1 to take it as it is."
            )
    for entry in positions:
        if _wraps(states[:, entry], TURN, state_layout.angles[entry]):
            states[:, entry] = _unwrapped(states[:, entry], home[entry])
    measured = _without(states, log, failed_reads)
    require_true_times(replace(log, states=measured), horizon)
    fresh, notes = _without(measured, log, stale_reads), log.notes
    if failed := np.isnan(measured).sum() - np.isnan(as_logged).sum():
        notes += (f"{log.path.name}: {failed:,} spikes and failed reads are left out.",)
    if stale := np.isnan(fresh).sum() - np.isnan(measured).sum():
        notes += (f"{log.path.name}: {stale:,} readings that only repeat the last amid a motion are left out.",)
    require_matching_rates(log := replace(log, states=fresh, notes=notes), state_layout)
    return log


def _without(states: np.ndarray, log: Log, is_false: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the states with NaN for the readings that `is_false` finds in each column of each episode."""
    masks = [np.apply_along_axis(is_false, 0, states[rows]) for rows in log.episodes()]
    return np.where(np.concatenate(masks), np.nan, states)


def _wraps(column: np.ndarray, period: float, is_angle: bool) -> bool:
    """Return whether a position column wraps around with this `period`.

    A spike or a gap can look like a wrap. Unwrapping by mistake is harmless only for an angle in radians, so other
    columns must show more evidence.
    """
    known = column[~np.isnan(column)]
    jumps = (steps := np.abs(np.diff(known)))[steps > period / 2]
    if not len(jumps):
        return False
    low, high = np.quantile(known, [0.03, 0.97]) / period
    spans_it = np.ptp(median_filter(known, 5, mode="nearest")) > period / 2
    if is_angle:
        return bool(high - low < 1.1 and (period == TURN or spans_it))
    # A wheel's angle does not affect the dynamics, so only the log can show that its encoder wraps.
    is_one_turn = any(start - 0.05 < low and high < start + 1.05 for start in (-0.5, 0))
    return bool(spans_it and is_one_turn and np.median(jumps) > 0.8 * period)


def _unwrapped(column: np.ndarray, centre: float) -> np.ndarray:
    known, result = ~np.isnan(column), column.copy()
    path = np.unwrap(column[known])
    result[known] = path - TURN * np.round((np.median(path) - centre) / TURN)
    return result


def _without_sign_flips(states: np.ndarray) -> np.ndarray:
    """Return `states` with the sign of every quaternion made continuous in time.

    A quaternion and its negative are the same rotation, and sensors switch between them.
    """
    states, entry = states.copy(), 0
    while entry <= states.shape[1] - 4:
        rows = np.flatnonzero(~np.isnan(states[:, entry : entry + 4]).any(1))
        four = states[rows, entry : entry + 4]
        turns = np.sum(four[1:] * four[:-1], 1)
        if len(turns) and np.quantile(np.abs(np.abs(turns) - 1), 0.9) < 0.02 and (turns < -0.9).any():
            states[rows[1:], entry : entry + 4] *= np.cumprod(np.where(turns < -0.9, -1, 1))[:, None]
            entry += 3
        entry += 1
    return states
