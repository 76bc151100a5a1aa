"""Finds log files, and picks the reader for each by its suffix.

To support another format, write its reader in a new file of this package and add one line to `READERS`. A reader is a
function `read(path, config) -> Columns`. If its format holds named arrays, `columns.columns_of_arrays` does the rest,
as in npz_reader.py. `log.read_log` then converts units and checks times in the same way for every format.
"""

from collections.abc import Sequence
from pathlib import Path

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError, describe
from rlcore.fitting.logs.columns import Columns, MissingColumn, require_small
from rlcore.support.plugins import import_object

READERS = {
    ".csv": ("CSV text", "rlcore.fitting.logs.csv_reader:read_csv"),
    ".tsv": ("CSV text", "rlcore.fitting.logs.csv_reader:read_csv"),
    ".parquet": ("Parquet", "rlcore.fitting.logs.parquet_reader:read_parquet"),
    ".npz": ("NPZ", "rlcore.fitting.logs.npz_reader:read_npz"),
}
"""Maps a file suffix to the format's name in error messages, and to its reader, which is imported on first use."""


def logs_in(folder: Path) -> list[Path]:
    """Return the log files directly in `folder`, sorted by name, without hidden files and spreadsheets' lock files."""
    return sorted(x for x in folder.iterdir() if x.suffix.lower() in READERS and x.is_file() and x.name[0] not in ".~")


def log_files(paths: Sequence[str | Path]) -> list[Path]:
    """Return the log files that `paths` name, replacing each folder by the logs in it.

    Raises `InputError` for a path that does not exist, or a folder without logs.
    """
    files = []
    for path in (Path(path).expanduser() for path in paths):
        if not (found := logs_in(path) if path.is_dir() else [path] * path.is_file()):
            raise InputError(f"{path} is neither a file nor a folder with {', '.join(READERS)} files.")
        files += found
    return files


def titles_in(path: Path, likely: str) -> list[str]:
    """Return the titles of a log's columns. `likely` is one that it probably has, which marks a CSV file's header."""
    try:
        read_columns(path, LogsConfig(time=likely, state=("\0",)))  # which no column is called
    except MissingColumn as error:
        return error.titles
    raise InputError(f"{path} has a column without a name.")


def read_columns(path: Path, config: LogsConfig) -> Columns:
    """Read the columns that `config` names from a log file, with the reader that `READERS` gives for its suffix.

    A file with any other suffix is read as CSV text. Raises `InputError` if the file cannot be read.
    """
    name, reference = READERS.get(path.suffix.lower(), READERS[".csv"])
    read = import_object(reference)
    try:
        require_small(path, path.stat().st_size)
        return read(path, config)
    except InputError:
        raise
    except Exception as error:  # each format's library has its own exceptions for a damaged file
        raise InputError(f"Cannot read {path} as {name} ({describe(error)}).") from error
