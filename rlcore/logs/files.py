"""From a CSV, Parquet or NPZ file to the named columns, as numbers."""

import csv
import re
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlcore.errors import InputError, suggest
from rlcore.logs.config import ANGLE_UNITS, TIME_UNITS, LogsConfig
from rlcore.support.csv_table import number, read_table

MAX_BYTES = 128 * 2**20
SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}
_BRACKETED_UNIT = re.compile(r"(.+?)\s*[(\[]([^\d()\[\]][^()\[\]]*)[)\]]")


class Columns(NamedTuple):
    """By the config's names."""

    values: dict[str, np.ndarray]
    """(rows, entries), with NaN where a cell is empty."""
    units: dict[str, str | None]
    """As far as the file says."""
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
    kind, read = {".npz": ("NPZ", _npz), ".parquet": ("Parquet", _parquet)}.get(suffix, ("CSV text in UTF-8", _csv))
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
    plain = [found[1] if (found := _BRACKETED_UNIT.fullmatch(title)) else title for title in titles]
    tries = (name, titles), (name.lower(), map(str.lower, titles)), (name.lower(), map(str.lower, plain))
    matches = ([place for place, title in enumerate(forms) if title == wanted] for wanted, forms in tries)
    return next(filter(None, matches), [])


def _find(path: Path, titles: Sequence[str], config: LogsConfig) -> dict[str, int]:
    for name in config.columns:
        if not (places := _places(name, titles)):
            cure = " If its rows are one step apart, set logs.time: null." * (name == config.time)
            raise InputError(f"{path} has no column '{name}' in its header row. {suggest(name, titles)}{cure}")
        if len(places) > 1:
            raise InputError(f"{path} has the column '{name}' twice. Keep one.")
    return {name: _places(name, titles)[0] for name in config.columns}


def _unit(title: str) -> str | None:
    """As in `angle (deg)` or `time_ms`."""
    if bracketed := _BRACKETED_UNIT.fullmatch(title):
        return bracketed[2]
    ending = re.search(r"(?i)[_ ](deg[_/]s|[a-zµ]+)$", title)
    unit = ending[1].lower().replace("_", "/") if ending else None
    return unit if unit in TIME_UNITS | ANGLE_UNITS else None


def _csv(path: Path, config: LogsConfig) -> Columns:
    header, rows, delimiter = read_table(
        path.read_bytes(), lambda titles: sum(bool(_places(name, titles)) for name in config.columns)
    )
    places = _find(path, header, config)
    lines: list[int] = []
    cells: dict[str, list[str]] = {name: [] for name in places}
    units = {name: _unit(header[place]) for name, place in places.items()}
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(f"{path}, row {line}: it has {len(row)} cells, but the header {len(header)}.")
        picked = {name: row[place] if place < len(row) else "" for name, place in places.items()}
        if not lines and not any(re.match(r"[^a-zA-Z]*\d", cell) for cell in picked.values()):  # a row of units
            units = {name: units[name] or cell.strip("()[]") for name, cell in picked.items()}
            continue
        lines.append(line)
        for name, cell in picked.items():
            cells[name].append(cell)

    def where(row: int) -> str:
        return f"{path}, row {lines[row]}"

    values = {name: _parsed(texts, name, name == config.time, delimiter, where) for name, texts in cells.items()}
    return Columns(values, units, where)


def _parsed(cells: list[str], name: str, is_time: bool, delimiter: str, where: Callable[[int], str]) -> np.ndarray:
    with suppress(ValueError):
        return np.array(cells, float)[:, None]
    # One comma that can only be a decimal one settles it for the whole column.
    delimiter = ";" if any(re.search(r"^-?0,|,(\d\d?|\d{4,})$", cell) for cell in cells) else delimiter
    values = np.full((len(cells), 1), np.nan)
    for row, cell in enumerate(cells):
        try:
            if cell.lower() not in _MISSING:
                values[row] = _seconds(cell) if is_time and ":" in cell else number(cell, delimiter)
        except ValueError as error:
            raise InputError(f"{where(row)}, column '{name}': {error}.") from None
    return values


def _seconds(cell: str) -> float:
    if clock := re.fullmatch(r"(?:(\d+):)?(\d\d?):(\d\d(?:[.,]\d+)?)", cell):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        raise ValueError(f"'{cell}' is neither seconds nor a time such as 2024-05-31 14:30:05.25") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _npz(path: Path, config: LogsConfig) -> Columns:
    with zipfile.ZipFile(path) as archive:
        _require_small(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        return _binary(path, arrays.files, arrays.__getitem__, config)


def _parquet(path: Path, config: LogsConfig) -> Columns:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        _require_small(path, 8 * file.metadata.num_rows * len(config.columns))

        def read(title: str) -> np.ndarray:
            column: np.ndarray = file.read([title]).column(0).to_numpy()
            return np.stack(list(column)) if len(column) and isinstance(column[0], np.ndarray) else column

        return _binary(path, file.schema_arrow.names, read, config)


def _binary(path: Path, titles: list[str], read: Callable[[str], np.ndarray], config: LogsConfig) -> Columns:
    def where(row: int) -> str:
        return f"{path}, row {row + 1}"

    values, units = {}, {}
    for name, place in _find(path, titles, config).items():
        array, units[name] = read(titles[place]), _unit(titles[place])
        if array.ndim not in (1, 2) or not array.size:
            raise InputError(f"{path}: '{name}' must have a row for each moment, but has the shape {array.shape}.")
        if array.dtype.kind in "mM":
            array = (array - array[0]) / np.timedelta64(1, "s")
        elif array.dtype.kind not in "fiub":
            array = _parsed(list(map(str, array)), name, name == config.time, ",", where)
        values[name] = array.astype(float).reshape(len(array), -1)
    if len(lengths := {len(array): name for name, array in values.items()}) > 1:
        counts = " and ".join(f"{length:,} in '{name}'" for length, name in lengths.items())
        raise InputError(f"{path}: its columns must have the same number of rows, but it has {counts}.")
    return Columns(values, units, where)
