"""Bringing a log into the simulator's terms: its entries, its actions, radians, and angles that do not jump."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.ndimage import median_filter

from rlcore.errors import InputError
from rlcore.fitting.anatomy import TURN, Anatomy, idle_action, wrapped
from rlcore.fitting.replay import Replayer
from rlcore.logs.config import DEGREE
from rlcore.logs.log import Log


def aligned(log: Log, replayer: Replayer, anatomy: Anatomy) -> Log:
    """With one column for each entry of the state and of the action."""
    width, given, layout = len(replayer.home), log.states.shape[1], replayer.actions
    if given > width:
        raise InputError(f"logs.state has {given} entries in {log.path}, but the simulator's state only {width}.")
    positions = np.flatnonzero(~anatomy.velocities)
    places = positions if given == len(positions) else np.arange(given)
    states, names = np.full((len(log.time), width), np.nan), dict(zip(places.tolist(), log.state_names, strict=True))
    states[:, places] = log.states
    notes = log.notes
    if given not in (width, len(positions)):
        notes += (f"logs.state names {given} of the state's {width} entries. They are taken for the first.",)
    if log.action_names and len(log.action_names) != layout.size:
        raise InputError(f"logs.actions has {len(log.action_names)} entries, but an action has {layout.size}.")
    _require_possible_actions(log, replayer)
    actions = log.actions if log.action_names else np.tile(idle_action(replayer), (len(log.time), 1))
    return replace(log, states=states, actions=actions, state_names=list(map(names.get, range(width))), notes=notes)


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
        if _wraps(log.states[:, entry], 360):
            log = in_radians(log, [entry], "it wraps at 360")
    states = log.states.copy()
    for entry in np.flatnonzero(~anatomy.velocities).tolist():
        if _wraps(states[:, entry], TURN):
            states[:, entry] = _unwrapped(states[:, entry], home[entry])
    spikes = np.column_stack([_spikes(column) for column in states.T])
    notes = [f"{log.path.name}: {spikes.sum():,} spikes are left out."] * bool(spikes.any())
    log = replace(log, states=np.where(spikes, np.nan, states), notes=(*log.notes, *notes))
    for position, velocity in anatomy.rate_of.items():
        log = _with_matching_rate(log, position, velocity)
    return log


def _wraps(column: np.ndarray, period: float) -> bool:
    smooth = median_filter(column[~np.isnan(column)], 5, mode="nearest")
    if len(smooth) < 2:
        return False
    low, high = np.quantile(smooth, [0.002, 0.998])
    jumps = np.abs(smooth[2:] - smooth[:-2]).max(initial=0) > 0.7 * period
    return bool(jumps and high - low < 1.1 * period)


def _unwrapped(column: np.ndarray, centre: float) -> np.ndarray:
    """Follows a median on the circle, so that a spike cannot add a turn."""
    known, result = ~np.isnan(column), column.copy()
    sines, cosines = (median_filter(f(column[known]), 5, mode="nearest") for f in (np.sin, np.cos))
    path = np.unwrap(np.arctan2(sines, cosines))
    path -= TURN * np.round((np.median(path) - centre) / TURN)
    result[known] = path + wrapped(column[known] - path)
    return result


def _spikes(column: np.ndarray) -> np.ndarray:
    known, spikes = ~np.isnan(column), np.zeros(len(column), bool)
    if known.sum() > 10:
        smooth = median_filter(column[known], 5, mode="nearest")
        usual = np.quantile(np.abs(np.diff(column[known])), 0.75)
        spikes[known] = np.abs(column[known] - smooth) > max(8 * usual, 0.05 * np.ptp(smooth))
    return spikes


def _with_matching_rate(log: Log, position: int, velocity: int) -> Log:
    known = ~np.isnan(log.states[:, [position, velocity]]).any(1)
    if known.sum() < 30:
        return log
    time, places, speeds = log.time[known], log.states[known, position], log.states[known, velocity]
    span = max(len(time) // 200, 2)
    moved, travelled, lasted = (
        x[span:] - x[:-span] for x in (places, cumulative_trapezoid(speeds, time, initial=0), time)
    )
    moved, travelled = (x[lasted <= 2 * np.median(lasted)] for x in (moved, travelled))
    if (moved @ travelled) ** 2 <= 0.8 * (moved @ moved) * (travelled @ travelled):
        return log
    ratio, (position_name, velocity_name) = (
        (travelled @ travelled) / (moved @ travelled),
        (log.state_names[x] for x in (position, velocity)),
    )
    for entry, factor, other in ((velocity, ratio * DEGREE, position_name), (position, DEGREE / ratio, velocity_name)):
        if 0.8 < factor < 1.25 and open_entries(log, [entry]):
            return in_radians(log, [entry], f"only then does it agree with '{other}'")
    if not 0.7 < ratio < 1.4:
        note = f"'{velocity_name}' is {ratio:.3g} times the rate at which '{position_name}' changes. Check logs.units."
        return replace(log, notes=(*log.notes, f"{log.path.name}: {note}"))
    return log
