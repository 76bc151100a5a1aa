"""CSV as people save it: any common delimiter, a title above the header, comments, and decimal commas."""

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
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]
    """With their line numbers."""
    delimiter: str


def read_table(content: bytes, wanted_in: Callable[[list[str]], int]) -> Table:
    """The header is the first row that `wanted_in` finds most titles in. Raises UnicodeDecodeError or csv.Error."""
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
    """A card that lost its power leaves NULs, and a table that was copied from a page its code fence."""
    return not line.replace("\0", "").strip() or line.startswith("```")


def _is_comment(cells: list[str], header: list[str]) -> bool:
    """A spreadsheet's errors, such as #N/A and #DIV/0!, begin with the same sign."""
    return cells[0].startswith("#") and not (
        len(cells) >= len(header) and re.fullmatch(r"#[^\sa-z\d.+-][^\sa-z]*", cells[0])
    )


def _ungrouped(cell: str) -> str:
    """Return a number without the marks between its thousands, if they can be nothing else."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped["group"], "") if grouped and not _EITHER_MARK.fullmatch(text) else text


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return the marks that some cell proves to be decimal ones, as 0,5 does and 1,500 does not."""
    texts = (text for text in map(_ungrouped, cells) if _NUMBER.fullmatch(text) and not _EITHER_MARK.fullmatch(text))
    return {mark for text in texts for mark in ".," if mark in text}


def marks_by_column(columns: Mapping[str, Sequence[str]], delimiter: str) -> dict[str, set[str]]:
    """Return each column's decimal marks: those that it proves itself, or else those of the whole table."""
    own = {name: _decimal_marks(cells) for name, cells in columns.items()}
    shared = set().union(*own.values()) or ({".", ","} if delimiter == ";" else {"."})
    return {name: marks or (shared if delimiter == ";" or "." not in shared else {"."}) for name, marks in own.items()}


def number(cell: str, marks: set[str]) -> float:
    """Read a cell of a column with these decimal `marks`. Raise ValueError, with a clause that says what is wrong."""
    text = _ungrouped(cell)
    if (either := _EITHER_MARK.fullmatch(text)) and either[1] not in marks:
        mark = "comma" if either[1] == "," else "point"
        raise ValueError(f"the {mark} in {cell} could mark thousands or decimals. Write every number in one way")
    if not _NUMBER.fullmatch(text) or abs(value := float(text.replace(",", "."))) == float("inf"):
        raise ValueError(f"'{cell}' is not a finite number, such as -1.5")
    return value
