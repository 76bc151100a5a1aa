"""The `Log` record, and `read_log`, which converts a log file of any format to seconds and the simulator's units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from rlcore.config.log_units import NamedUnit, converted_unit, factor_of
from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError
from rlcore.fitting.logs.clock import spacing, unit_of_bare_numbers
from rlcore.fitting.logs.columns import Columns
from rlcore.fitting.logs.files import read_columns


@dataclass(frozen=True)
class Log:
    """One recording of a real machine's states and actions, in the simulator's units as far as the units are known."""

    path: Path
    time: np.ndarray
    """Seconds since the first row, never decreasing, with shape (rows,). Episodes are laid end to end."""
    states: np.ndarray
    """The measured states, with shape (rows, state entries), and NaN where nothing was measured."""
    actions: np.ndarray
    """The logged actions, with shape (rows, action entries), and NaN where none was logged."""
    episode: np.ndarray
    """The index of each row's episode, counted from 0, with shape (rows,)."""
    state_names: list[str | None]
    """The name of each column of `states`, or None for an entry that is not logged."""
    action_names: list[str]
    stated: frozenset[str]
    """The names of the columns whose unit the config gives."""
    header_factors: Mapping[str, float]
    """The conversion factor that was applied to each state or action column whose unit only the file gives."""
    units: Mapping[str, str]
    """The unit of each column after its conversion, where that follows from one that the config or the file names."""
    where: Callable[[int], str]
    """Describes a row index for error messages, as in `log.csv, row 12`."""
    notes: tuple[str, ...]
    """Sentences for the report on how the file was interpreted."""
    values: np.ndarray
    """The parameters' values that the log itself gives, in the order of `logs.values`, with shape (rows, values)."""
    powered: np.ndarray
    """Whether the motors were on, with shape (rows,)."""

    def only(self, rows: slice) -> "Log":
        """Return the log of these consecutive rows."""
        arrays = {name: getattr(self, name)[rows] for name in ("states", "actions", "values", "powered")}
        time, episode = self.time[rows], self.episode[rows]
        return replace(self, time=time - time[0], episode=episode - episode[0], **arrays)

    def episodes(self) -> list[slice]:
        """Return a slice of the rows for each episode."""
        edges = [0, *(np.flatnonzero(np.diff(self.episode)) + 1).tolist(), len(self.episode)]
        return [slice(first, end) for first, end in pairwise(edges)]


def read_log(path: Path, config: LogsConfig, step_seconds: float) -> Log:
    """Read the columns that `config` names from a log file, and convert them to seconds and the simulator's units.

    `step_seconds` is the duration of a simulator step, which spaces the rows of a log that has neither times nor a
    rate. Raises an `InputError` that names the file, and the row if there is one, for bad data.
    """
    columns, episode = _by_episode(read_columns(path, config))
    values, where, rows = dict(columns.values), columns.where, len(episode)
    notes, stated = list(columns.notes), set()
    header_factors: dict[str, float] = {}
    for name, column in columns.values.items():
        if np.isinf(column).any():
            raise InputError(f"{where(int(np.isinf(column).any(1).argmax()))}, column '{name}': it is infinite.")
        if np.isnan(column).all():
            raise InputError(f"{path} has no numbers in the column '{name}'.")
        if name == config.clock and columns.has_dates:
            continue
        if factor := config.factor(name):
            values[name] = column * factor
            stated.update(_entries(name, column))
        elif unit := columns.units[name]:
            if not unit.factor:
                raise InputError(
                    f"{path} gives the column '{name}' in '{unit.text}', which only you can convert. In logs.units, "
                    f"give '{name}' its unit or its factor to the simulator's unit, or 1 to take it as it is."
                )
            values[name] = column * unit.factor
            header_factors |= {} if name == config.clock else dict.fromkeys(_entries(name, column), unit.factor)
            notes += [f"'{name}' is converted from {unit.text}, as its header says."] * (unit.factor != 1)
        elif name == config.clock:
            _require_rising(column[:, 0], episode, name, where)
            bare = unit_of_bare_numbers(column[:, 0], step_seconds, f"{path}, column '{name}'")
            values[name] = (column - column[0]) * (factor_of(bare, True) or 1)
            notes += [f"'{name}' is read as Unix time in {bare}, which is all that it can be."] * (bare != "s")

    units = {
        entry: converted
        for name, column in columns.values.items()
        if (converted := _unit_as_read(config.units.get(name), columns.units.get(name)))
        for entry in _entries(name, column)
    }

    def side_by_side(names: Sequence[str | None]) -> tuple[np.ndarray, list]:
        columns = [values[name] if name else np.full((rows, 1), np.nan) for name in names]
        titles = [_entries(name, column) if name else [None] for name, column in zip(names, columns, strict=True)]
        return np.hstack([np.zeros((rows, 0)), *columns]), [title for each in titles for title in each]

    if config.clock:
        _require_rising(values[config.clock][:, 0], episode, config.clock, where)
        time = _end_to_end(values[config.clock][:, 0], episode)
    else:
        time = np.arange(rows) * (1 / config.rate if config.rate else step_seconds)
    (states, state_names), (actions, action_names) = side_by_side(config.state), side_by_side(config.actions)
    if config.actions_on_change:
        actions = _held(actions, episode)
    names = state_names, action_names, frozenset(stated)
    given, titles = side_by_side([*config.values.values(), *filter(None, [config.enabled])])
    if len(titles) != len(config.values) + bool(config.enabled):
        raise InputError(f"{path}: a column of logs.values or logs.enabled must have one number in each row.")
    whole = np.zeros(rows, int)
    given = _held(_held(given, whole)[::-1], whole)[::-1]  # the first value also holds before it was logged
    powered = given[:, -1] != 0 if config.enabled else np.ones(rows, bool)
    own = given[:, : len(config.values)]
    return Log(path, time, states, actions, episode, *names, header_factors, units, where, tuple(notes), own, powered)


def _unit_as_read(stated: float | str | None, in_file: NamedUnit | None) -> str | None:
    """Return a column's unit after its conversion, given its entry in `logs.units` and the unit that its file names."""
    if isinstance(stated, str):
        return converted_unit(stated)
    if in_file and stated is None:
        return converted_unit(in_file.text)
    return in_file.text if in_file and stated in (1, -1) else None


def _entries(name: str, column: np.ndarray) -> list[str]:
    return [name] if column.shape[1] == 1 else [f"{name}[{place}]" for place in range(column.shape[1])]


def _by_episode(columns: Columns) -> tuple[Columns, np.ndarray]:
    """Reorder the rows so that each episode's are contiguous. Return those columns and each row's episode index."""
    if columns.episodes is None:
        return columns, np.zeros(len(next(iter(columns.values.values()))), int)
    _, firsts, labels = np.unique(columns.episodes, return_index=True, return_inverse=True)
    episode = firsts.argsort().argsort()[labels]
    order = episode.argsort(kind="stable")
    values = {name: column[order] for name, column in columns.values.items()}
    return columns._replace(values=values, where=lambda row: columns.where(int(order[row]))), episode[order]


def _require_rising(time: np.ndarray, episode: np.ndarray, name: str, where: Callable[[int], str]) -> None:
    if np.isnan(time).any():
        raise InputError(f"{where(int(np.isnan(time).argmax()))}, column '{name}': it is empty.")
    if len(backward := np.flatnonzero((np.diff(time) < 0) & (np.diff(episode) == 0))):
        row = int(backward[0]) + 1
        raise InputError(
            f"{where(row)}: time runs backward, from {time[row - 1]:.12g} to {time[row]:.12g}. If a new episode "
            "begins there, name the column that counts them in logs.episode, or split the file. Or else sort the rows."
        )


def _end_to_end(time: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return the seconds from the first row, with each episode beginning one row after the last has ended."""
    firsts = np.flatnonzero(np.diff(episode, prepend=-1))
    lengths = time[np.r_[firsts[1:] - 1, -1]] - time[firsts] + spacing(time)
    return np.asarray(time - time[firsts][episode] + np.r_[0, np.cumsum(lengths)][episode])


def _held(actions: np.ndarray, episode: np.ndarray) -> np.ndarray:
    """Return `actions`, of shape (rows, actions), with each NaN replaced by the last earlier value in its column.

    `episode` numbers each row's episode. No value is held into the next episode, so a NaN at an episode's start stays.
    """
    is_source = ~np.isnan(actions) | (np.diff(episode, prepend=-1) > 0)[:, None]
    latest = np.maximum.accumulate(np.where(is_source, np.arange(len(actions))[:, None], 0))
    return np.take_along_axis(actions, latest, 0)
