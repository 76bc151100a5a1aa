"""Bringing a log into the simulator's terms: its entries, its actions, radians, and angles that do not jump."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import median_filter

from rlcore.errors import InputError
from rlcore.fitting.anatomy import TURN, Anatomy, idle_action
from rlcore.fitting.replay import Replayer
from rlcore.logs.config import DEGREE
from rlcore.logs.log import Log


def aligned(log: Log, replayer: Replayer, anatomy: Anatomy) -> Log:
    """With one column for each entry of the state and of the action."""
    width, given, layout = len(replayer.home), log.states.shape[1], replayer.actions
    if given > width:
        raise InputError(f"logs.state has {given} entries in {log.path}, but the simulator's state only {width}.")
    positions = np.flatnonzero(~anatomy.velocities)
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
    _require_possible_actions(log, replayer)
    actions = log.actions if log.action_names else np.tile(idle_action(replayer), (len(log.time), 1))
    return replace(log, states=states, actions=actions, state_names=list(map(names.get, range(width))), notes=notes)


def _has_a_velocity(log: Log) -> bool:
    """Whether some column is the rate of the one before it."""
    ratios = (_rate_ratio(log, entry, entry + 1) for entry in range(log.states.shape[1] - 1))
    return any(ratio and 0.7 < ratio < 1.4 for ratio in ratios)


def _require_possible_actions(log: Log, replayer: Replayer) -> None:
    layout, actions = replayer.actions, log.actions
    if not log.action_names:
        return
    if layout.continuous:
        low, high = layout.low, layout.high
        wrong = np.abs(actions - actions.clip(low, high)) > 1e-4 * layout.scale  # a rounded limit is still the limit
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


def in_radians(log: Log, entries: Iterable[int], reason: str) -> Log:
    entries = list(entries)
    states, names = log.states.copy(), [str(log.state_names[entry]) for entry in entries]
    states[:, entries] *= DEGREE
    notes = [f"'{name}' is read as degrees, since {reason}. Say so in logs.units." for name in names]
    return replace(log, states=states, with_units=log.with_units | set(names), notes=(*log.notes, *notes))


def open_entries(log: Log, entries: Iterable[int]) -> list[int]:
    """Those that are measured, in a unit that nobody has stated."""
    return [x for x in entries if log.state_names[x] and log.state_names[x] not in log.with_units]


def cleaned(log: Log, anatomy: Anatomy, home: np.ndarray) -> Log:
    """Without jumps and spikes, and in radians where the log alone shows that it is not."""
    for entry in open_entries(log, np.flatnonzero(~anatomy.velocities).tolist()):
        if _wraps(log.states[:, entry], 360, anatomy.angles[entry]):
            log = in_radians(log, [entry], "it wraps at 360")
    states = _without_sign_flips(log.states)
    for entry in np.flatnonzero(~anatomy.velocities).tolist():
        if _wraps(states[:, entry], TURN, anatomy.angles[entry]):
            states[:, entry] = _unwrapped(states[:, entry], home[entry])
    spikes = np.column_stack([_spikes(column) for column in states.T])
    notes = [f"{log.path.name}: {spikes.sum():,} spikes are left out."] * bool(spikes.any())
    log = replace(log, states=np.where(spikes, np.nan, states), notes=(*log.notes, *notes))
    for position, velocity in anatomy.rate_of.items():
        log = _with_matching_rate(log, position, velocity)
    return log


def _wraps(column: np.ndarray, period: float, is_angle: bool) -> bool:
    """A spike or a gap can pass for a wrap. That is harmless only for an angle in radians."""
    known = column[~np.isnan(column)]
    jumps = (steps := np.abs(np.diff(known)))[steps > period / 2]
    if not len(jumps):
        return False
    low, high = np.quantile(known, [0.03, 0.97]) / period
    spans_it = np.ptp(median_filter(known, 5, mode="nearest")) > period / 2
    if is_angle:
        return bool(high - low < 1.1 and (period == TURN or spans_it))
    # A wheel's position changes nothing, so only the log can show that its encoder wraps.
    is_one_turn = any(start - 0.05 < low and high < start + 1.05 for start in (-0.5, 0))
    return bool(spans_it and is_one_turn and np.median(jumps) > 0.8 * period)


def _unwrapped(column: np.ndarray, centre: float) -> np.ndarray:
    known, result = ~np.isnan(column), column.copy()
    path = np.unwrap(column[known])
    result[known] = path - TURN * np.round((np.median(path) - centre) / TURN)
    return result


def _without_sign_flips(states: np.ndarray) -> np.ndarray:
    """A quaternion and its negative are the same rotation, and sensors switch between them."""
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


def _spikes(column: np.ndarray) -> np.ndarray:
    known, spikes = ~np.isnan(column), np.zeros(len(column), bool)
    if known.sum() > 10:
        smooth = median_filter(column[known], 5, mode="nearest")
        usual = np.quantile(np.abs(np.diff(column[known])), 0.75)
        spikes[known] = np.abs(column[known] - smooth) > max(8 * usual, 0.05 * np.ptp(smooth))
    return spikes


def _rate_ratio(log: Log, position: int, velocity: int) -> float | None:
    """Of the velocity to the position's rate of change, if the two go together."""
    known = ~np.isnan(log.states[:, [position, velocity]]).any(1)
    if known.sum() < 30:
        return None
    time, places, speeds = log.time[known], log.states[known, position], log.states[known, velocity]
    span, integral = max(len(time) // 200, 2), cumulative_trapezoid(speeds, time, initial=0)
    moved, travelled, lasted = (x[span:] - x[:-span] for x in (places, integral, time))
    moved, travelled = (x[lasted <= 2 * np.median(lasted)] for x in (moved, travelled))
    if (moved @ travelled) ** 2 <= 0.8 * (moved @ moved) * (travelled @ travelled):
        return None
    return float((travelled @ travelled) / (moved @ travelled))


def _with_matching_rate(log: Log, position: int, velocity: int) -> Log:
    if (ratio := _rate_ratio(log, position, velocity)) is None:
        return log
    position_name, velocity_name = log.state_names[position], log.state_names[velocity]
    for entry, factor, other in ((velocity, ratio * DEGREE, position_name), (position, DEGREE / ratio, velocity_name)):
        if 0.8 < factor < 1.25 and open_entries(log, [entry]):
            return in_radians(log, [entry], f"only then does it agree with '{other}'")
    if not 0.7 < ratio < 1.4:
        note = f"'{velocity_name}' is {ratio:.3g} times the rate at which '{position_name}' changes. Check logs.units."
        return replace(log, notes=(*log.notes, f"{log.path.name}: {note}"))
    return log
