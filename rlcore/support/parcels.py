"""Files on their way to a process that cannot see this machine's folders."""

from collections.abc import Iterable
from pathlib import Path

from rlcore.errors import RunError
from rlcore.support.files import write_atomically
from rlcore.support.written import begin_record, remove_written

Parcel = dict[str, bytes | None]
"""The content of each file by its path within a folder, in the order of writing. None stands for a removed file."""


def pack(folder: Path, files: Iterable[Path]) -> Parcel:
    """Return those of `files` that exist. All must lie within `folder`."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files if path.is_file()}


def unpack(parcel: Parcel, folder: Path, *, durable: bool = False) -> None:
    """Write and remove the parcel's files in `folder`, under the rules of `write_atomically`."""
    begin_record(folder)
    for name, content in parcel.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise RunError(f"Another process sent the file {name}, which lies outside {folder}.")
        if content is None:
            remove_written(folder / name)
        else:
            write_atomically(folder / name, content, durable=durable, is_state=True)
