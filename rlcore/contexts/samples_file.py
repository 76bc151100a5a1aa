"""The `target:` section: a CSV file with a column for each parameter and a row for each sample."""

import csv
import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import Field

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError, suggest
from rlcore.support.csv_table import number, read_table
from rlcore.support.files import csv_text
from rlcore.support.settings import FilePath, Settings

MAX_BYTES = 32 * 2**20


class TargetConfig(Settings):
    samples: FilePath
    """A CSV file of physical values, whose header names the parameters. The run keeps its own copy."""
    sha256: str | None = None
    """Of that file. It is filled in, so that runs on different samples are never taken for the same."""


class FailuresConfig(TargetConfig):
    samples: FilePath
    """The failures.csv of a search, or any file like a target's. The run keeps its own copy."""
    share: float = Field(0.3, gt=0, le=1)
    """Of the training episodes, which are drawn from that file. The curriculum chooses the rest."""


def read_bytes(path: str | Path, section: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{section}.samples: cannot read {path} ({error.strerror}).") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{section}.samples: {path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return content


def checksum(path: str | Path, section: str) -> str:
    return hashlib.sha256(read_bytes(path, section)).hexdigest()


def read_samples(
    path: str | Path, parameters: Mapping[str, ParameterConfig], section: str = "target"
) -> dict[str, np.ndarray]:
    """The physical values in each parameter's column. One with its own `target` or `values` may have none."""
    content = read_bytes(path, section)
    try:
        table = read_table(content, lambda titles: sum(bool(_places(name, titles)) for name in parameters))
        header, rows, delimiter = table.header, list(table.rows), table.delimiter
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{section}.samples: {path} is not CSV text ({error}). Save it as CSV in UTF-8.") from error
    columns = {}
    for name, parameter in parameters.items():
        places = _places(name, header)
        if not places and (parameter.target or parameter.values or section != "target"):
            continue
        if not places:
            raise InputError(
                f"{section}.samples: {path} has no column '{name}'. {suggest(name, header)} "
                "A parameter that is not in the file needs its own `target`."
            )
        if len(places) > 1:
            raise InputError(f"{section}.samples: {path} has the column '{name}' twice. Keep one.")
        if parameter.target and section == "target":
            raise InputError(f"parameters.{name}: it has its own `target` and a column in {path}. Keep one.")
        values = []
        for line, cells in rows:
            try:
                if any(cells[len(header) :]):
                    raise ValueError(f"it has {len(cells)} cells, but the header {len(header)}")
                values.append(_value(cells[places[0]] if places[0] < len(cells) else "", parameter, delimiter))
            except ValueError as error:
                raise InputError(f"{section}.samples: {path}, line {line}, column '{name}': {error}.") from None
        columns[name] = np.array(values)
    if not (columns and rows):
        raise InputError(f"{section}.samples: {path} has no samples under a header that names a parameter.")
    return columns


def _places(name: str, header: list[str]) -> list[int]:
    exact = [place for place, title in enumerate(header) if title == name]
    return exact or [place for place, title in enumerate(header) if title.lower() == name.lower()]


def _value(cell: str, parameter: ParameterConfig, delimiter: str) -> float:
    if not cell:
        raise ValueError("it is empty")
    value, (low, high) = parameter.value_of(cell if parameter.labels else number(cell, delimiter)), parameter.limits
    if parameter.values and value not in parameter.choices:
        raise ValueError(f"{value:g} is not among the parameter's `values`")
    if not low <= value <= high:
        raise ValueError(f"{value:g} lies outside the parameter's bounds [{low:g}, {high:g}]")
    if value <= 0 and parameter.space != "linear" and (value < 0 or parameter.space == "log"):
        raise ValueError(f"{parameter.space} space cannot reach {value:g}")
    return value


def samples_text(parameters: Mapping[str, ParameterConfig], values: np.ndarray) -> str:
    """What `read_samples` reads back as `values` (samples, parameters)."""
    rows = (
        [str(p.setting(x)) if p.labels else p.setting(x) for p, x in zip(parameters.values(), row, strict=True)]
        for row in values.tolist()
    )
    return csv_text([list(parameters), *rows])
