"""Reads a log from a Parquet file, whose columns may hold numbers, timestamps or lists of numbers."""

from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import compute, parquet

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError
from rlcore.fitting.logs.columns import Columns, columns_of_arrays, require_small


def read_parquet(path: Path, config: LogsConfig) -> Columns:
    """Return the columns that `config` names from a Parquet file."""
    with parquet.ParquetFile(path) as file:
        require_small(path, 8 * file.metadata.num_rows * len(config.columns))
        return columns_of_arrays(
            path, file.schema_arrow.names, lambda x: array_of(file.read([x]).column(0), path, x), config
        )


def array_of(column: Any, path: Path, title: str) -> np.ndarray:
    """Return an Arrow column as a NumPy array. In a column of lists, a null or an empty list becomes a row of NaN."""
    if not hasattr(column.type, "value_field"):
        return np.asarray(column.to_numpy())
    lengths = compute.list_value_length(column).fill_null(0).to_numpy()
    width = max(int(np.bincount(lengths[lengths > 0], minlength=1).argmax()), 1)
    if (odd := (lengths > 0) & (lengths != width)).any():
        row = int(odd.argmax())
        raise InputError(f"{path}, row {row + 1}, column '{title}': its list has {lengths[row]} entries, not {width}.")
    array = np.full((len(lengths), width), np.nan)
    array[lengths > 0] = compute.list_flatten(column).to_numpy().reshape(-1, width)
    return array
