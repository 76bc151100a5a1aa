"""Reads a log from JSON: a list of rows, an object that holds one, an object of columns, or one row on each line."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError
from rlcore.fitting.logs.columns import Columns, columns_of_arrays, require_small
from rlcore.fitting.logs.records import flattened, with_arrays
from rlcore.support.text import decode


def read_json(path: Path, config: LogsConfig) -> Columns:
    """Return the columns that `config` names. A value beside the rows is a column that has it in every row."""
    require_small(path, path.stat().st_size)
    rows, shared = _rows_in(_parsed(decode(path.read_bytes()).strip()), path)
    flat = [shared | flattened(row) for row in rows]
    entries = with_arrays(dict.fromkeys(title for row in flat for title in row))

    def read(title: str) -> np.ndarray:
        cells = [[row.get(entry) for entry in entries[title]] for row in flat]
        if len(entries[title]) == 1 and any(isinstance(x, str) for (x,) in cells):
            return np.array(["" if x is None else str(x) for (x,) in cells])
        return np.array(cells, float)

    return columns_of_arrays(path, list(entries), read, config)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    lines = [line for line in text.splitlines() if line.strip()]
    is_cut = not lines[-1].rstrip().endswith("}")  # the logger was stopped within its last line
    return [json.loads(line) for line in lines[: len(lines) - is_cut]]


def _rows_in(content: Any, path: Path) -> tuple[list[dict], dict[str, Any]]:
    """Return the rows, and the values beside them by title."""
    fields = content if isinstance(content, dict) else {"": content}
    lists = {key: x for key, x in fields.items() if isinstance(x, list) and x}
    tables = [key for key, x in lists.items() if all(isinstance(row, dict) for row in x)]
    if len(tables) > 1:
        raise InputError(f"{path} has several lists of rows ({', '.join(tables)}). Keep one.")
    if tables:
        return lists[tables[0]], flattened({key: x for key, x in fields.items() if key != tables[0]})
    if not lists or content is not fields:
        raise InputError(f"{path} holds neither a list of objects, one for each row, nor an object of columns.")
    length = max(map(len, lists.values()))
    columns = {key: x for key, x in lists.items() if len(x) == length}
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return rows, flattened({key: x for key, x in fields.items() if key not in columns})
