"""Reads and writes CSV files of parameter samples, which the config's `target:` and `failures:` sections name.

Such a file has a column for each parameter and a row for each sample, in the simulator's physical units.
"""

import csv
import hashlib
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import Field

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError, suggest
from rlcore.support.csv_table import marks_by_column, number, read_table
from rlcore.support.files import csv_text
from rlcore.support.settings import FilePath, Settings

MAX_BYTES = 32 * 2**20
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?")


class TargetConfig(Settings):
    """The config's `target:` section, which defines the target distribution by a file of samples."""

    samples: FilePath
    """The path of a CSV file with one sample of physical values per row, under a header that names the parameters. The
    run keeps its own copy.
    """
    sha256: str | None = None
    """The checksum of the samples file. rlcore fills it in, so that runs on different samples are never mistaken for
    the same.
    """


class FailuresConfig(TargetConfig):
    """The config's `failures:` section, which makes training revisit contexts in which a policy failed."""

    samples: FilePath
    """The path of a failure search's failures.csv, or of any CSV file in the format of `target.samples`. The run keeps
    its own copy.
    """
    share: float = Field(0.3, gt=0, le=1)
    """The fraction of training episodes whose context is drawn from the file. The curriculum chooses the rest."""


def read_bytes(path: str | Path, section: str) -> bytes:
    """Return the content of a samples file, or raise an `InputError` that names the config's `section`."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{section}.samples: cannot read {path} ({error.strerror}).") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{section}.samples: {path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return content


def checksum(path: str | Path, section: str) -> str:
    """Return the SHA-256 of a samples file, in hexadecimal. `section` names the config section in errors."""
    return hashlib.sha256(read_bytes(path, section)).hexdigest()


def read_samples(
    path: str | Path, parameters: Mapping[str, ParameterConfig], section: str = "target"
) -> dict[str, np.ndarray]:
    """Read a samples file, and return each parameter's physical values, with shape (samples,), by parameter name.

    `section` is `target` or `failures`. A target's file may omit a parameter that has its own `target` or `values`, and
    a failures file may omit any. Raises `InputError` for a malformed file or a value out of bounds.
    """
    content = read_bytes(path, section)
    try:
        table = read_table(content, lambda titles: sum(bool(_places(name, titles)) for name in parameters))
        header, rows, delimiter = table.header, list(table.rows), table.delimiter
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{section}.samples: {path} is not CSV text ({error}). Save it as CSV in UTF-8.") from error
    if not header:
        raise InputError(f"{section}.samples: {path} is empty.")
    texts = {}
    for name, parameter in parameters.items():
        places = _places(name, header)
        titles = [title for title in header if re.match(rf"{re.escape(_folded(name))}\s*\(", _folded(title))]
        if titles and not (places or parameter.target):
            raise InputError(
                f"{section}.samples: {path} has the column '{titles[0]}', but samples are in the simulator's own "
                f"units. If these are, name the column '{name}'."
            )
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
        texts[name] = [cells[places[0]] if places[0] < len(cells) else "" for _, cells in rows]
    if not (texts and rows):
        raise InputError(f"{section}.samples: {path} has no samples under a header that names a parameter.")
    _require_samples_only(rows, texts, parameters, f"{section}.samples: {path}")
    columns, marks = {name: np.empty(len(rows)) for name in texts}, marks_by_column(texts, delimiter)
    for name, column in columns.items():
        for row, (line, cells) in enumerate(rows):
            try:
                if any(cells[len(header) :]):
                    raise ValueError(f"it has {len(cells)} cells, but the header {len(header)}")
                column[row] = _value(texts[name][row], parameters[name], marks[name])
            except ValueError as error:
                raise InputError(f"{section}.samples: {path}, line {line}, column '{name}': {error}.") from None
    return columns


def _require_samples_only(
    rows: list[tuple[int, list[str]]],
    texts: Mapping[str, list[str]],
    parameters: Mapping[str, ParameterConfig],
    source: str,
) -> None:
    """Refuse a row of units above the samples, and a row of totals below them."""
    firsts = [cells[0] for name, cells in texts.items() if not parameters[name].labels]
    if len(firsts) > 1 and any(firsts) and not re.search(r"\d", "".join(firsts)):
        raise InputError(
            f"{source}, line {rows[0][0]}: it holds no numbers. If it gives units, remove it, and write the samples "
            "in the simulator's own units."
        )
    line, cells = rows[-1]
    labels = {_folded(str(label)) for parameter in parameters.values() for label in parameter.labels or ()}
    if _SUMMARY.fullmatch(title := _folded(next(filter(None, cells)))) and title not in labels:
        raise InputError(f"{source}, line {line}: it sums up the samples, and is not one of them. Remove it.")


def _places(name: str, header: list[str]) -> list[int]:
    """Return the indices of the columns titled `name`. Exact matches take precedence over those that ignore case."""
    exact = [place for place, title in enumerate(header) if title == name]
    return exact or [place for place, title in enumerate(header) if _folded(title) == _folded(name)]


def _folded(text: str) -> str:
    """Return `text` in lower case and in Unicode's NFKC form, for comparing names."""
    return unicodedata.normalize("NFKC", text).lower()


def _value(cell: str, parameter: ParameterConfig, marks: set[str]) -> float:
    if not cell:
        raise ValueError("it is empty")
    if (labels := list(map(str, parameter.labels or ()))) and cell not in labels:
        cell = next((label for label in labels if _folded(label) == _folded(cell)), cell)
    value, (low, high) = parameter.value_of(cell if labels else number(cell, marks)), parameter.limits
    if parameter.values and value not in parameter.choices:
        raise ValueError(f"{value:g} is not among the parameter's `values`")
    if not low <= value <= high:
        raise ValueError(f"{value:g} lies outside the parameter's bounds [{low:g}, {high:g}]")
    if value <= 0 and parameter.space != "linear" and (value < 0 or parameter.space == "log"):
        raise ValueError(f"{parameter.space} space cannot reach {value:g}")
    return value


def samples_text(parameters: Mapping[str, ParameterConfig], values: np.ndarray) -> str:
    """Return physical `values`, with shape (samples, parameters), as CSV text that `read_samples` reads back."""
    rows = (
        [str(p.setting(x)) if p.labels else p.setting(x) for p, x in zip(parameters.values(), row, strict=True)]
        for row in values.tolist()
    )
    return csv_text([list(parameters), *rows])
