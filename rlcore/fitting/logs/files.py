"""Finds log files, and picks the reader for each by its suffix.

To support another format, write its reader in a new file of this package and add one line to `READERS`. A reader is a
function `read(path, config) -> Columns`. If its format holds named arrays, `columns.columns_of_arrays` does the rest,
as in npz_reader.py. If its signals have their own clocks, `signals.py` does. `log.read_log` then converts units and
checks times in the same way for every format.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError, describe
from rlcore.fitting.logs.columns import Columns, MissingColumn
from rlcore.support.plugins import import_extra


class Reader(NamedTuple):
    """A format's name in error messages, and its reader as `module:function`, which is imported on first use."""

    name: str
    function: str


_BAG = "rlcore.fitting.logs.bag_reader:read_bag"
READERS = {
    **dict.fromkeys([".csv", ".tsv"], Reader("CSV text", "rlcore.fitting.logs.csv_reader:read_csv")),
    ".parquet": Reader("Parquet", "rlcore.fitting.logs.parquet_reader:read_parquet"),
    ".npz": Reader("NPZ", "rlcore.fitting.logs.npz_reader:read_npz"),
    **dict.fromkeys([".json", ".jsonl"], Reader("JSON", "rlcore.fitting.logs.json_reader:read_json")),
    ".mcap": Reader("MCAP", _BAG),
    ".bag": Reader("a ROS 1 bag", _BAG),
    ".db3": Reader("a ROS 2 bag", _BAG),
    ".ulg": Reader("ULog", "rlcore.fitting.logs.ulog_reader:read_ulog"),
}
"""The reader for each file suffix."""
FOLDER_READERS = {
    "metadata.yaml": Reader("a ROS 2 bag", _BAG),
    "meta/info.json": Reader("a LeRobot dataset", "rlcore.fitting.logs.lerobot_reader:read_lerobot"),
}
"""The reader for a folder that is one log, by the file that marks it."""


def _reader_of_folder(folder: Path) -> Reader | None:
    is_stray = not any(folder.glob("*.mcap*")) and not any(folder.glob("*.db3*"))  # others' files have that name too
    marks = (x for x in FOLDER_READERS if (folder / x).is_file() and not (x == "metadata.yaml" and is_stray))
    return FOLDER_READERS.get(next(marks, ""))


def logs_in(folder: Path) -> list[Path]:
    """Return the logs directly in `folder`, sorted by name, or else the folder itself if it is one log.

    Hidden files and spreadsheets' lock files are left out. So is JSON beside other logs, which mostly describes those.
    """
    if _reader_of_folder(folder):
        return [folder]
    shown = sorted(x for x in folder.iterdir() if x.name[0] not in ".~")
    logs = [x for x in shown if (x.suffix.lower() in READERS if x.is_file() else _reader_of_folder(x))]
    return [x for x in logs if x.suffix.lower() != ".json"] or logs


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
    name, function = _reader_of_folder(path) or READERS.get(path.suffix.lower(), READERS[".csv"])
    read = getattr(import_extra(function.partition(":")[0], "logs"), function.partition(":")[2])
    try:
        return read(path, config)
    except InputError:
        raise
    except Exception as error:  # each format's library has its own exceptions for a damaged file
        raise InputError(f"Cannot read {path} as {name} ({describe(error)}).") from error
