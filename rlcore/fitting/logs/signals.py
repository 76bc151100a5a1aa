"""Lays signals with their own clocks and rates into one table, with a row for each moment at which any has a value."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError
from rlcore.fitting.logs.columns import Columns, find_columns, require_small, units_in_titles
from rlcore.fitting.logs.records import with_arrays

TIME = "time"
"""The title of the table's times."""
MOST_REPEATS = 0.05  # the share of a signal's values that may have the same stamp as another


class Signal(NamedTuple):
    """One number's values, and their times in seconds. A constant has one value, and None for its times."""

    seconds: np.ndarray | None
    values: np.ndarray


def wanted_signals(path: Path, titles: Sequence[str], config: LogsConfig) -> list[str]:
    """Return those `titles` that `config` names, singly or as an array. Raise `InputError` if the log lacks one."""
    entries = with_arrays([TIME, *titles])
    places, episode = find_columns(path, known := list(entries), config)
    chosen = [*places.values(), *([] if episode is None else [episode])]
    return [entry for place in chosen for entry in entries[known[place]] if entry != TIME]


def columns_of_signals(path: Path, signals: Mapping[str, Signal], config: LogsConfig, notes: Sequence[str]) -> Columns:
    """Return the columns that `config` names, from the `wanted_signals`. A cell is NaN where a signal has no value."""
    time = np.unique(np.concatenate([np.zeros(0), *(x.seconds for x in signals.values() if x.seconds is not None)]))
    require_small(path, 4 * len(time) * len(signals))
    entries = with_arrays([TIME, *signals])
    places, episode = find_columns(path, titles := list(entries), config)

    def column(title: str) -> np.ndarray:
        seconds, values = Signal(time, time) if title == TIME else signals[title]
        if seconds is None:
            return np.full(len(time), values[0], float)
        cells, rows = np.full(len(time), np.nan), time.searchsorted(seconds)
        cells[rows] = values
        if (lost := int(np.sum(cells[rows] != values))) > MOST_REPEATS * len(values):
            raise InputError(
                f"{path}: {lost:,} of the {len(values):,} values of '{title}' have the same stamp as another value. "
                "Its sender's clock is too coarse, or two senders share the topic."
            )
        return cells

    def where(row: int) -> str:
        return f"{path}, at {time[row] - time[0]:.3f} s"

    values = {name: np.column_stack([*map(column, entries[titles[place]])]) for name, place in places.items()}
    episodes = None
    if episode is not None:
        seconds, labels = signals[titles[episode]]
        episodes = labels[np.maximum(np.searchsorted(time[:1] if seconds is None else seconds, time, "right") - 1, 0)]
    has_seconds = config.clock is not None and titles[places[config.clock]] == TIME
    return Columns(values, units_in_titles(titles, places, config), has_seconds, episodes, where, tuple(notes))
