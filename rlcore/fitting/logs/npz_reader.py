"""Reads a log from a NumPy NPZ archive, in which each array is a column."""

import zipfile
from pathlib import Path

import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.fitting.logs.columns import Columns, columns_of_arrays, require_small


def read_npz(path: Path, config: LogsConfig) -> Columns:
    """Return the columns that `config` names from an NPZ file. Pickled arrays are refused."""
    with zipfile.ZipFile(path) as archive:
        require_small(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        return columns_of_arrays(path, arrays.files, arrays.__getitem__, config)
