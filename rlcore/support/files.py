"""Writing files so that a crash or a full disk leaves the old content or the new, never a mixture."""

import csv
import io
import itertools
import json
import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlcore.errors import InputError


def write_atomically(path: Path, content: bytes | str, *, durable: bool = True) -> None:
    """`durable=False` skips the wait for the disk, for files that can be made again."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def make_folder(path: Path) -> None:
    """For a folder that the user named."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot make the folder {path} ({error.strerror}). Choose another --out.") from error


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, json.dumps(_finite(data), indent=2, ensure_ascii=False) + "\n")


def _finite(data: Any) -> Any:
    """Strict JSON has no NaN or infinity; they become null."""
    if isinstance(data, Mapping):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> list[str]:
    """Write `rows` under `columns` and then any further keys they have; returns the header."""
    header = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
    table: list[list[Any]] = [header, *([row.get(key) for key in header] for row in rows)]
    write_atomically(path, csv_text(table), durable=False)
    return header


def dated_folder(name: str, root: str | Path = "runs") -> Path:
    """Make a folder that nothing else has taken."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-") + time.strftime("-%Y%m%d-%H%M%S")
    make_folder(Path(root))
    for number in itertools.count(1):
        folder = Path(root, stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def dated_name(folder: Path, began: float | None = None) -> str:
    """The folder's name, with the date unless it has one."""
    if re.search(r"\d{8}-\d{6}", folder.name):
        return folder.name
    return f"{folder.name} {time.strftime('%Y-%m-%d %H:%M', time.localtime(began))}"


@contextmanager
def new_folder(name: str, chosen: str | Path | None) -> Iterator[Path]:
    """The `chosen` one, or else a `dated_folder`, which is removed again if an error leaves it empty."""
    folder = dated_folder(name) if chosen is None else Path(chosen)
    try:
        yield folder
    except BaseException:
        if chosen is None and not any(folder.iterdir()):
            folder.rmdir()
        raise
