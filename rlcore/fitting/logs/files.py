"""From a CSV, Parquet or NPZ file to the named columns, as numbers."""

import csv
import re
import unicodedata
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlcore.config.log_units import NamedUnit, factor_of, unit_in_title, without_unit
from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError, suggest
from rlcore.fitting.logs.clock import seconds_of_dates
from rlcore.support.csv_table import marks_by_column, number, read_table

MAX_BYTES = 128 * 2**20
SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}
_EPISODE = "episode_index"  # as LeRobot names it


class Columns(NamedTuple):
    """By the config's names."""

    values: dict[str, np.ndarray]
    """(rows, entries), with NaN where a cell is empty."""
    units: dict[str, NamedUnit | None]
    """As far as the file says."""
    has_dates: bool
    """Whether the time column holds dates, which are given as seconds whatever its title says."""
    episodes: np.ndarray | None
    """(rows,): each row's label, if the file has a column of episodes."""
    where: Callable[[int], str]
    """How to find a row in the file."""


def logs_in(folder: Path) -> list[Path]:
    """By name, without hidden files and spreadsheets' locks."""
    return sorted(x for x in folder.iterdir() if x.suffix.lower() in SUFFIXES and x.is_file() and x.name[0] not in ".~")


def log_files(paths: Sequence[str | Path]) -> list[Path]:
    """A folder stands for the logs in it."""
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not (found := logs_in(path) if path.is_dir() else [path] * path.is_file()):
            raise InputError(f"{path} is neither a file nor a folder with {', '.join(SUFFIXES)} files.")
        files += found
    return files


def read_columns(path: Path, config: LogsConfig) -> Columns:
    suffix = path.suffix.lower()
    kind, read = {".npz": ("NPZ", _npz), ".parquet": ("Parquet", _parquet)}.get(suffix, ("CSV text", _csv))
    try:
        _require_small(path, path.stat().st_size)
        return read(path, config)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path} as {kind} ({error}).") from error


def _require_small(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than the limit of {MAX_BYTES // 2**20} MiB. Split it, or drop columns.")


def _places(name: str, titles: Sequence[str]) -> list[int]:
    """Of the titles that are `name`: exactly, or else in another case, or else with a unit in brackets."""
    wanted, *folded = (unicodedata.normalize("NFKC", text).lower() for text in (name, *titles))
    tries = (name, titles), (wanted, folded), (wanted, map(without_unit, folded))
    matches = ([place for place, title in enumerate(forms) if title == wanted] for wanted, forms in tries)
    return next(filter(None, matches), [])


def _place(path: Path, titles: Sequence[str], name: str, cure: str = "") -> int:
    if not (places := _places(name, titles)):
        raise InputError(f"{path} has no column '{name}' in its header row. {suggest(name, titles)}{cure}")
    if len(places) > 1:
        raise InputError(f"{path} has the column '{name}' twice. Keep one.")
    return places[0]


def _find(path: Path, titles: Sequence[str], config: LogsConfig) -> tuple[dict[str, int], int | None]:
    """Return the places of the columns of numbers, and that of the episodes."""
    cure = " If its rows are evenly spaced, give logs.rate, or logs.time: null for one row in each step."
    places = {name: _place(path, titles, name, cure * (name == config.clock)) for name in config.columns}
    episode = config.episode or (_EPISODE if _EPISODE in titles else None)
    return places, _place(path, titles, episode) if episode else None


def _units(titles: Sequence[str], places: Mapping[str, int], config: LogsConfig) -> dict[str, NamedUnit | None]:
    return {name: unit_in_title(titles[place], name, name == config.clock) for name, place in places.items()}


def _csv(path: Path, config: LogsConfig) -> Columns:
    header, rows, delimiter = read_table(
        path.read_bytes(), lambda titles: sum(bool(_places(name, titles)) for name in config.columns)
    )
    if not header:
        raise InputError(f"{path} is empty.")
    places, episode = _find(path, header, config)
    lines: list[int] = []
    labels: list[str] = []
    cells: dict[str, list[str]] = {name: [] for name in places}
    units, widths = _units(header, places, config), (0, 0)
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(f"{path}, row {line}: it has {len(row)} cells, but the header {len(header)}.")
        widths, row = (widths[1], len(row)), row + [""] * (len(header) - len(row))
        if not lines and not any(re.match(r"[^a-zA-Z]*\d", row[place]) for place in places.values()):  # of units
            for name, place in places.items():
                if (unit := row[place].strip("()[]-")).lower() not in _MISSING:
                    units[name] = NamedUnit(unit, factor_of(unit, name == config.clock))
            continue
        lines.append(line)
        if episode is not None:
            labels.append(row[episode])
        for name, place in places.items():
            cells[name].append(row[place])
    if widths[1] < min(widths[0], len(header)):  # the logger was stopped within its last line
        for column in (labels, *cells.values()):
            del column[-1:]

    def where(row: int) -> str:
        return f"{path}, row {lines[row]}"

    values, has_dates = _parsed(cells, config.clock, delimiter, where)
    return Columns(values, units, has_dates, None if episode is None else np.array(labels), where)


def _parsed(
    columns: Mapping[str, list[str]], clock: str | None, delimiter: str, where: Callable[[int], str]
) -> tuple[dict[str, np.ndarray], bool]:
    """Return columns of text as numbers, and whether the time column holds dates."""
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
        cells = ["" if cell.lower() in _MISSING else cell for cell in cells]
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


def _npz(path: Path, config: LogsConfig) -> Columns:
    with zipfile.ZipFile(path) as archive:
        _require_small(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        return _binary(path, arrays.files, arrays.__getitem__, config)


def _parquet(path: Path, config: LogsConfig) -> Columns:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        _require_small(path, 8 * file.metadata.num_rows * len(config.columns))
        return _binary(path, file.schema_arrow.names, lambda x: _array(file.read([x]).column(0), path, x), config)


def _array(column: Any, path: Path, title: str) -> np.ndarray:
    """Return a column of Arrow as an array. In a column of lists, a null or an empty one is a row of NaN."""
    from pyarrow import compute

    if not hasattr(column.type, "value_field"):
        return np.asarray(column.to_numpy())
    lengths = compute.list_value_length(column).fill_null(0).to_numpy()
    width = max(int(np.bincount(lengths[lengths > 0], minlength=1).argmax()), 1)
    if (odd := (lengths > 0) & (lengths != width)).any():
        row = int(odd.argmax())
        raise InputError(f"{path}, row {row + 1}, column '{title}': its list has {lengths[row]} entries, not {width}.")
    array = np.full((len(lengths), width), np.nan)
    array[lengths > 0] = compute.list_flatten(column).to_numpy().reshape(-1, width)
    return array


def _binary(path: Path, titles: list[str], read: Callable[[str], np.ndarray], config: LogsConfig) -> Columns:
    def where(row: int) -> str:
        return f"{path}, row {row + 1}"

    (places, episode), values, has_dates = _find(path, titles, config), {}, False
    for name, place in places.items():
        array = read(titles[place])
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(f"{path}: '{name}' must have a row for each moment, but has the shape {array.shape}.")
        if array.dtype.kind in "mM":
            array, has_dates = (array - array[np.isnat(array).argmin()]) / np.timedelta64(1, "s"), True
        elif array.dtype.kind not in "fiub":
            parsed, are_dates = _parsed({name: list(map(str, array))}, config.clock, ",", where)
            array, has_dates = parsed[name], has_dates or are_dates
        values[name] = array.astype(float).reshape(len(array), -1)
    episodes, lengths = None, {len(array): name for name, array in values.items()}
    if episode is not None:
        episodes = read(titles[episode]).astype(str).ravel()
        lengths[len(episodes)] = lengths.get(len(episodes), titles[episode])
    if len(lengths) > 1:
        counts = " and ".join(f"{length:,} in '{name}'" for length, name in lengths.items())
        raise InputError(f"{path}: its columns must have the same number of rows, but it has {counts}.")
    return Columns(values, _units(titles, places, config), has_dates, episodes, where)
