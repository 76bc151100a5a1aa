"""Reads CSV files as people really save them: with any common delimiter, a title, comments or decimal commas."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rlcore.support.text import decode

HEADER_WITHIN = 50  # rows
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<group>[., '])\d{3}((?P=group)\d{3})*((?!(?P=group))[.,]\d+)?")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


class Table(NamedTuple):
    """The header and the data rows of a CSV file, as text, and the delimiter that was found."""

    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    """Pairs of a line number, counted from 1, and that row's cells. They can be iterated over once."""
    delimiter: str


def read_table(content: bytes, wanted_in: Callable[[list[str]], int]) -> Table:
    """Find the header and the delimiter of a CSV file, and return its table without blank lines and comments.

    `wanted_in(titles)` must count how many of the caller's columns a candidate header has. The header is the earliest
    of the first `HEADER_WITHIN` rows with the highest count. Raises UnicodeDecodeError or csv.Error if `content` is not
    CSV text.
    """
    text = decode(content)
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
    return ((reader.line_num, [cell.strip() for cell in row]) for row in reader if not _is_blank("".join(row)))


def _is_blank(line: str) -> bool:
    """Return whether a line is empty, is a Markdown code fence, or has only the NULs that a power cut leaves."""
    return not line.replace("\0", "").strip() or line.startswith("```")


def _is_comment(cells: list[str], header: list[str]) -> bool:
    """Return whether a row is a `#` comment. A full row that begins with a spreadsheet error such as #N/A is data."""
    return cells[0].startswith("#") and not (
        len(cells) >= len(header) and re.fullmatch(r"#[^\sa-z\d.+-][^\sa-z]*", cells[0])
    )


def _ungrouped(cell: str) -> str:
    """Return a number's text without its thousands separators, unless the separator could be a decimal mark."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped["group"], "") if grouped and not _EITHER_MARK.fullmatch(text) else text


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that some cell proves to be decimal ones, as 0,5 does and 1,500 does not."""
    texts = (text for text in map(_ungrouped, cells) if _NUMBER.fullmatch(text) and not _EITHER_MARK.fullmatch(text))
    return {mark for text in texts for mark in ".," if mark in text}


def marks_by_column(columns: Mapping[str, Sequence[str]], delimiter: str) -> dict[str, set[str]]:
    """Return the characters, among `.` and `,`, that each column uses as its decimal mark.

    A column whose own cells do not settle that takes the mark of the rest of the table.
    """
    own = {name: _decimal_marks(cells) for name, cells in columns.items()}
    shared = set().union(*own.values()) or ({".", ","} if delimiter == ";" else {"."})
    return {name: marks or (shared if delimiter == ";" or "." not in shared else {"."}) for name, marks in own.items()}


def number(cell: str, marks: set[str]) -> float:
    """Return the finite number in a cell, given its column's decimal `marks` from `marks_by_column`.

    Raises ValueError if the cell is no finite number or is ambiguous. The message is a clause for the caller to
    complete.
    """
    text = _ungrouped(cell)
    if (either := _EITHER_MARK.fullmatch(text)) and either[1] not in marks:
        mark = "comma" if either[1] == "," else "point"
        raise ValueError(f"the {mark} in {cell} could mark thousands or decimals. Write every number in one way")
    if not _NUMBER.fullmatch(text) or abs(value := float(text.replace(",", "."))) == float("inf"):
        raise ValueError(f"'{cell}' is not a finite number, such as -1.5")
    return value
