"""Reads a log from CSV text, with any common delimiter and encoding."""

import re
from pathlib import Path

import numpy as np

from rlcore.config.log_units import NamedUnit, factor_of
from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError
from rlcore.fitting.logs.columns import (
    MISSING,
    Columns,
    find_columns,
    matching_titles,
    parse_cells,
    require_small,
    units_in_titles,
)
from rlcore.support.csv_table import read_table


def read_csv(path: Path, config: LogsConfig) -> Columns:
    """Return the columns that `config` names from a CSV file.

    A row of units below the header is read as such. A last line that the logger left incomplete is dropped.
    """
    require_small(path, path.stat().st_size)
    header, rows, delimiter = read_table(
        path.read_bytes(), lambda titles: sum(bool(matching_titles(name, titles)) for name in config.columns)
    )
    if not header:
        raise InputError(f"{path} is empty.")
    places, episode = find_columns(path, header, config)
    lines: list[int] = []
    labels: list[str] = []
    cells: dict[str, list[str]] = {name: [] for name in places}
    units, widths = units_in_titles(header, places, config), (0, 0)
    for line, row in rows:
        if any(row[len(header) :]):
            raise InputError(f"{path}, row {line}: it has {len(row)} cells, but the header {len(header)}.")
        widths, row = (widths[1], len(row)), row + [""] * (len(header) - len(row))
        if not lines and not any(re.match(r"[^a-zA-Z]*\d", row[place]) for place in places.values()):  # a row of units
            for name, place in places.items():
                if (unit := row[place].strip("()[]-")).lower() not in MISSING:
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

    values, has_dates = parse_cells(cells, config.clock, delimiter, where)
    return Columns(values, units, has_dates, None if episode is None else np.array(labels), where)
