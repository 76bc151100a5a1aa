"""CSV as people save it: any common delimiter, a title above the header, comments, and decimal commas."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

HEADER_WITHIN = 50  # rows


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    """With their line numbers."""
    delimiter: str


def read_table(content: bytes, wanted_in: Callable[[list[str]], int]) -> Table:
    """The header is the first row that `wanted_in` finds most titles in. Raises UnicodeDecodeError or csv.Error."""
    text = content.decode(json.detect_encoding(content))
    candidates = []
    for delimiter in ",;\t ":
        for index, (_, cells) in enumerate(itertools.islice(_rows(text[: 2**20], delimiter), HEADER_WITHIN)):
            titles = [cells[0].removeprefix("#").strip(), *cells[1:]]  # NumPy writes its header as a comment
            titles = titles[1:] if delimiter == " " and not titles[0] else titles
            rank = wanted_in(titles), delimiter != " ", len(titles) > 1 and not wanted_in(titles), -index
            candidates.append((rank, titles, index, delimiter))
    _, header, index, delimiter = max(candidates, key=lambda found: found[0], default=((), [], 0, ","))
    below = itertools.islice(_rows(text, delimiter), index + 1, None)
    return Table(header, (row for row in below if row[1] != header and not _is_comment(row[1], header)), delimiter)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip())


def _is_comment(cells: list[str], header: list[str]) -> bool:
    """A spreadsheet's errors, such as #N/A and #DIV/0!, begin with the same sign."""
    return cells[0].startswith("#") and not (
        len(cells) >= len(header) and re.fullmatch(r"#[^\sa-z\d.+-][^\sa-z]*", cells[0])
    )


def number(cell: str, delimiter: str) -> float:
    """Raises ValueError, with a clause that says what is wrong."""
    text = cell.replace("\N{MINUS SIGN}", "-")
    if delimiter != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {cell} could mark thousands or decimals. Write it with a point or without")
    plain = text.replace(",", ".")
    if not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", plain) or abs(float(plain)) == float("inf"):
        raise ValueError(f"'{text}' is not a finite number")
    return float(plain)
