"""Writes files into output folders without ever overwriting one that belongs to the user.

`rlcore.support.written` keeps the record of which files rlcore wrote.
"""

import csv
import io
import itertools
import json
import logging
import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rlcore.errors import InputError
from rlcore.support.atomic import replace_file
from rlcore.support.written import (
    RECORD,
    Digest,
    Note,
    begin_record,
    is_unproven,
    is_written,
    make_folders,
    remove_written,
    require_replaceable,
)


def write_atomically(
    path: Path, content: bytes | str, *, durable: bool = True, is_state: bool = False, mode: int = 0o666
) -> None:
    """Write a file in an output folder, or raise InputError if that would overwrite a file of the user's.

    A file is the user's if rlcore did not write it, or if it was edited since. `is_state` marks a file that rlcore
    reads back, such as config.yaml. The user cannot move such a file away, so an edited one is copied aside and then
    replaced. `durable=False` skips waiting for the disk, which suits files that can be made again.
    """
    content = content.encode() if isinstance(content, str) else content
    make_folders(path.parent)
    before = path.read_bytes() if path.is_file() and not path.is_symlink() else None
    if before is not None and Note.of(path) and (is_state or before == content or is_unproven(path)):
        if before != content and not is_written(path):
            _keep_copy(path, before)
    else:
        require_replaceable(path)
    Note([Digest().extended(x) for x in (before, content) if x is not None]).save(path, durable=durable)
    replace_file(path, content, durable=durable, mode=mode)


def _keep_copy(path: Path, content: bytes) -> None:
    copies = (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
    replace_file(copy := next(copy for copy in copies if not os.path.lexists(copy)), content)
    logging.getLogger("rlcore").warning("%s may hold edits of yours, so it is kept as %s.", path, copy.name)


def append(path: Path, text: str, *, durable: bool = True) -> None:
    """Append text to a file that `write_atomically` wrote, in a time that does not grow with the file.

    Raises InputError if something else has changed the file's size since.
    """
    note, content = Note.of(path), text.encode()
    if not (note and note.contents and path.is_file() and path.stat().st_size == note.contents[-1].size):
        raise InputError(f"{path} was changed while rlcore was writing it. Run the same work again to go on.")
    Note([note.contents[-1], note.contents[-1].extended(content)], appended=True).save(path, durable=durable)
    with path.open("ab") as file:
        file.write(content)
        file.flush()
        if durable:
            os.fsync(file.fileno())


def require_new(path: Path) -> None:
    """Raise InputError if anything, even a broken link, exists at `path`."""
    if os.path.lexists(path):
        raise InputError(f"{path} already exists. Choose another --out.")


def write_new(path: Path, content: bytes | str) -> None:
    """Write a new file that then belongs to the user, such as an export. rlcore never replaces or removes it."""
    require_new(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Choose another --out.") from error


def json_text(data: Any) -> str:
    """Return `data` as indented, strict JSON, in which NaN and infinity become null."""
    return json.dumps(_finite(data), indent=2, ensure_ascii=False) + "\n"


def write_json(path: Path, data: Any, *, is_state: bool = False) -> None:
    """Write `data` as strict JSON in an output folder, under the rules of `write_atomically`."""
    write_atomically(path, json_text(data), is_state=is_state)


def read_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty dict if the file is missing or holds anything else."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return data if isinstance(data, dict) else {}


def _finite(data: Any) -> Any:
    """Return `data` with None in place of NaN and infinity, which strict JSON lacks."""
    if isinstance(data, Mapping):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Return rows as CSV text, escaping any string that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """Put an apostrophe before a string that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def table_of(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> list[list[Any]]:
    """Return dicts as a list of lists, whose first is the header: `columns`, and then any further keys of the dicts."""
    header = list(dict.fromkeys([*columns, *(key for row in rows for key in row)]))
    return [header, *([row.get(key) for key in header] for row in rows)]


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> list[str]:
    """Write dicts as a CSV file in an output folder, and return its header, which begins with `columns`."""
    write_atomically(path, csv_text(table := table_of(rows, columns)), durable=False)
    return table[0]


def picture_name(heading: str) -> str:
    """Return the path, relative to a report's folder, at which the picture under this heading is saved."""
    return "plots/" + re.sub(r"[^\w-]", "-", heading.lower())[:100] + ".png"


def dated_folder(name: str, root: str | Path = "runs") -> Path:
    """Create and return a new output folder `root/NAME-YYYYMMDD-HHMMSS`, with a number added if that name is taken."""
    stem = re.sub(r"[^\w-]+", "-", name).strip("-") + time.strftime("-%Y%m%d-%H%M%S")
    try:
        Path(root).mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            folder = Path(root, stem if number == 1 else f"{stem}-{number}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot make a folder in {root} ({error.strerror}). Choose another --out.") from error
    begin_record(folder)
    Note(is_folder=True).save(folder)
    return folder


def dated_name(folder: Path, began: float | None = None) -> str:
    """Return a folder's name for display, adding the time `began` (by default, now) unless the name has a date."""
    if re.search(r"\d{8}-\d{6}", folder.name):
        return folder.name
    return f"{folder.name} {time.strftime('%Y-%m-%d %H:%M', time.localtime(began))}"


@contextmanager
def new_folder(name: str, chosen: str | Path | None) -> Iterator[Path]:
    """Yield the output folder that the user has `chosen` or, if that is None, a new `dated_folder` for `name`.

    A dated folder is removed again if the block raises an error and leaves it empty.
    """
    folder = dated_folder(name) if chosen is None else Path(chosen)
    try:
        yield folder
    except BaseException:
        if chosen is None and folder.exists() and {path.name for path in folder.iterdir()} <= {RECORD}:
            remove_written(folder)
        raise
