"""`Columns`, the table that every log reader returns, and the helpers with which readers build it."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlcore.config.log_units import NamedUnit, unit_in_title, without_unit
from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError, suggest
from rlcore.fitting.logs.clock import seconds_of_dates
from rlcore.support.csv_table import marks_by_column, number

MAX_BYTES = 128 * 2**20
MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}
"""The texts, in lower case, that stand for a missing value in a cell."""
_TRUTHS = {"true": "1", "false": "0"}
_EPISODE = "episode_index"  # as LeRobot names it


class MissingColumn(InputError):
    """The error for a column that a log lacks."""

    def __init__(self, message: str, titles: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.titles = list(titles)
        """The titles that the log does have."""


class Columns(NamedTuple):
    """The columns that the config's `logs:` section names, as a reader found them in one file.

    The dictionaries are keyed by the config's column names. No unit has been converted yet.
    """

    values: dict[str, np.ndarray]
    """Each column's numbers, with shape (rows, entries), and NaN where a cell is empty."""
    units: dict[str, NamedUnit | None]
    """Each column's unit, or None if the file does not give one."""
    has_dates: bool
    """Whether the time column holds dates. Its values are then in seconds, whatever unit its title names."""
    episodes: np.ndarray | None
    """The label of each row's episode, with shape (rows,), or None if the file has no such column."""
    where: Callable[[int], str]
    """Describes a row index for error messages, as in `log.csv, row 12`."""
    notes: tuple[str, ...] = ()
    """Sentences for the report on how the file was read."""


def columns_of_arrays(path: Path, titles: list[str], read: Callable[[str], np.ndarray], config: LogsConfig) -> Columns:
    """Return the `Columns` of a log file whose format holds named arrays.

    `titles` lists the file's arrays, and `read(title)` returns one, with shape (rows,) or (rows, entries). It may hold
    numbers, NumPy datetimes or text. Only the arrays that `config` names are read.
    """

    def where(row: int) -> str:
        return f"{path}, row {row + 1}"

    (places, episode), values, has_dates = find_columns(path, titles, config), {}, False
    for name, place in places.items():
        array = read(titles[place])
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(f"{path}: '{name}' must have a row for each moment, but has the shape {array.shape}.")
        if array.dtype.kind in "mM":
            array, has_dates = (array - array[np.isnat(array).argmin()]) / np.timedelta64(1, "s"), True
        elif array.dtype.kind not in "fiub":
            parsed, are_dates = parse_cells({name: list(map(str, array))}, config.clock, ",", where)
            array, has_dates = parsed[name], has_dates or are_dates
        values[name] = array.astype(float).reshape(len(array), -1)
    episodes, lengths = None, {len(array): name for name, array in values.items()}
    if episode is not None:
        episodes = read(titles[episode]).astype(str).ravel()
        lengths[len(episodes)] = lengths.get(len(episodes), titles[episode])
    if len(lengths) > 1:
        counts = " and ".join(f"{length:,} in '{name}'" for length, name in lengths.items())
        raise InputError(f"{path}: its columns must have the same number of rows, but it has {counts}.")
    return Columns(values, units_in_titles(titles, places, config), has_dates, episodes, where)


def require_small(path: Path, size: int) -> None:
    """Raise `InputError` if the log in `path` takes `size` bytes and that is over the limit.

    A reader of a compressed format should call this with the uncompressed size.
    """
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES // 2**20} MiB. Split it, or drop columns.")


def matching_titles(name: str, titles: Sequence[str]) -> list[int]:
    """Return the indices of the column `titles` that match the config's column `name`.

    Exact matches take precedence, then matches that ignore case, and then those that also ignore a unit in brackets.
    """
    wanted, *folded = (unicodedata.normalize("NFKC", text).lower() for text in (name, *titles))
    tries = (name, titles), (wanted, folded), (wanted, map(without_unit, folded))
    matches = ([place for place, title in enumerate(forms) if title == wanted] for wanted, forms in tries)
    return next(filter(None, matches), [])


def _place(path: Path, titles: Sequence[str], name: str, cure: str = "") -> int:
    if not (places := matching_titles(name, titles)):
        raise MissingColumn(f"{path} has no column '{name}' in its header row. {suggest(name, titles)}{cure}", titles)
    if len(places) > 1:
        raise InputError(f"{path} has the column '{name}' twice. Keep one.")
    return places[0]


def find_columns(path: Path, titles: Sequence[str], config: LogsConfig) -> tuple[dict[str, int], int | None]:
    """Return the index among `titles` of each numeric column that `config` names, and that of the episode column.

    The latter is None if there is none. Raises `InputError` if a column is missing or appears twice.
    """
    cure = " If its rows are evenly spaced, give logs.rate, or logs.time: null for one row in each step."
    places = {name: _place(path, titles, name, cure * (name == config.clock)) for name in config.columns}
    episode = config.episode or (_EPISODE if _EPISODE in titles else None)
    return places, _place(path, titles, episode) if episode else None


def units_in_titles(
    titles: Sequence[str], places: Mapping[str, int], config: LogsConfig
) -> dict[str, NamedUnit | None]:
    """Return the unit that each column's title gives, by the config's name. `places` comes from `find_columns`."""
    return {name: unit_in_title(titles[place], name, name == config.clock) for name, place in places.items()}


def parse_cells(
    columns: Mapping[str, list[str]], clock: str | None, delimiter: str, where: Callable[[int], str]
) -> tuple[dict[str, np.ndarray], bool]:
    """Convert columns of text cells to arrays with shape (rows, 1), and also return whether the times were dates.

    `clock` is the name of the time column. The file's `delimiter` tells whether a comma may be a decimal mark. `where`
    describes a row index for error messages.
    """
    if not any("," in "".join(cells) for cells in columns.values()):
        marks = {name: {"."} for name in columns}
    else:
        marks = marks_by_column(columns, delimiter)
    values, has_dates = {}, False
    for name, cells in columns.items():
        with suppress(ValueError):
            if "." in marks[name]:
                values[name] = np.array(cells, float)[:, None]
                continue
        cells = ["" if cell.lower() in MISSING else _TRUTHS.get(cell.lower(), cell) for cell in cells]
        if name == clock and any(":" in cell for cell in cells):
            values[name] = seconds_of_dates(cells, lambda row: f"{where(row)}, column '{clock}'")[:, None]
            has_dates = True
            continue
        values[name] = np.empty((len(cells), 1))
        for row, cell in enumerate(cells):
            try:
                values[name][row] = number(cell, marks[name]) if cell else np.nan
            except ValueError as error:
                raise InputError(f"{where(row)}, column '{name}': {error}.") from None
    return values, has_dates
