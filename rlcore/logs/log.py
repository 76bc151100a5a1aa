"""One log, in seconds from its start and in the simulator's units as far as the file and the config tell them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlcore.errors import InputError
from rlcore.logs.config import TIME_UNITS, LogsConfig
from rlcore.logs.files import read_columns


@dataclass(frozen=True)
class Log:
    path: Path
    time: np.ndarray
    """(rows,), never falling."""
    states: np.ndarray
    """(rows, entries), NaN where nothing was measured."""
    actions: np.ndarray
    """(rows, entries), NaN likewise."""
    state_names: list[str | None]
    action_names: list[str]
    with_units: frozenset[str]
    """The names whose unit is settled."""
    where: Callable[[int], str]
    notes: tuple[str, ...]


def read_log(path: Path, config: LogsConfig, step_seconds: float) -> Log:
    values, units, where = read_columns(path, config)
    rows, notes, with_units = len(next(iter(values.values()))), [], set()
    unconverted = []
    for name, column in values.items():
        if np.isinf(column).any():
            raise InputError(f"{where(int(np.isinf(column).any(1).argmax()))}, column '{name}': it is infinite.")
        if np.isnan(column).all():
            raise InputError(f"{path} has no numbers in the column '{name}'.")
        if factor := config.factor(name, units[name]):
            values[name] = column * factor
            with_units |= {name, *_entries(name, column)}
            if factor != 1 and name not in config.units:
                notes.append(f"'{name}' is converted from {units[name]}, as its header says.")
        elif units[name] and (name == config.time or units[name] not in TIME_UNITS):  # `torque_min` has no unit
            unconverted.append(f"'{name}' in {units[name]}")
    if unconverted:
        notes.append(f"Taken as the simulator's own units: {', '.join(unconverted)}. If not, give logs.units a factor.")

    def side_by_side(names: Sequence[str | None]) -> tuple[np.ndarray, list]:
        columns = [values[name] if name else np.full((rows, 1), np.nan) for name in names]
        titles = [_entries(name, column) if name else [None] for name, column in zip(names, columns, strict=True)]
        return np.hstack([np.zeros((rows, 0)), *columns]), [title for each in titles for title in each]

    time = _seconds(values[config.time][:, 0], config.time, where) if config.time else np.arange(rows) * step_seconds
    (states, state_names), (actions, action_names) = side_by_side(config.state), side_by_side(config.actions)
    return Log(path, time, states, actions, state_names, action_names, frozenset(with_units), where, tuple(notes))


def _entries(name: str, column: np.ndarray) -> list[str]:
    return [name] if column.shape[1] == 1 else [f"{name}[{place}]" for place in range(column.shape[1])]


def _seconds(time: np.ndarray, name: str, where: Callable[[int], str]) -> np.ndarray:
    if np.isnan(time).any():
        raise InputError(f"{where(int(np.isnan(time).argmax()))}, column '{name}': it is empty.")
    if len(backward := np.flatnonzero(np.diff(time) < 0)):
        row = int(backward[0]) + 1
        raise InputError(
            f"{where(row)}: time runs backward, from {time[row - 1]:.12g} to {time[row]:.12g}. "
            "Sort the rows or, if the clock was restarted, split the file there."
        )
    return np.asarray(time - time[0])
