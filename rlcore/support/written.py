"""The record of what rlcore wrote into an output folder. Nothing else is ever replaced or removed.

The record is the hidden folder `.written`, at the top of the output folder. It has one small note for each file, so
that processes need no lock to share it. A note is written before its file, and so accepts both the old content and
the new: a crash in between never makes rlcore's own file look like somebody else's.
"""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from rlcore.errors import InputError
from rlcore.support.atomic import partial_of, replace_file

RECORD = ".written"


class Digest(NamedTuple):
    """The size and CRC-32 of a file's content. Unlike a hash, it can be extended without reading the file again."""

    size: int = 0
    crc: int = 0

    def extended(self, content: bytes) -> "Digest":
        return Digest(self.size + len(content), zlib.crc32(content, self.crc))


class Note(NamedTuple):
    """What rlcore knows about one path."""

    contents: Sequence[Digest] = ()
    """The content before the last write, if there was any, and the content after it."""
    appended: bool = False
    """Whether the last write was an append, which a crash may have cut short."""
    is_folder: bool = False
    unproven: bool = False
    """Whether the file is from before there was a record, and may have been edited."""

    @classmethod
    def of(cls, path: Path) -> Self | None:
        with suppress(OSError, ValueError, TypeError, KeyError):
            note = json.loads(_note_file(path).read_bytes())
            return cls(**note | {"contents": [Digest(*pair) for pair in note["contents"]]})
        return None

    def save(self, path: Path, *, durable: bool = False) -> None:
        (file := _note_file(path)).parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # another process has just written the same note
            replace_file(file, json.dumps(self._asdict()), durable=durable)

    def accepts(self, content: bytes) -> bool:
        if self.appended and self.contents[0].size <= len(content) < self.contents[-1].size:
            content = content[: self.contents[0].size]
        # A power cut may leave a file empty.
        return bool(self.contents) and Digest().extended(content) in (Digest(), *self.contents)


def _absolute(path: Path) -> Path:
    """Links stay as they are, since a user may have moved a part of an output folder to another disk."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _note_file(path: Path) -> Path:
    """The nearest record above a path is the one that holds its note."""
    path = _absolute(path)
    top = next((folder for folder in (path, *path.parents) if (folder / RECORD).is_dir()), path.parent)
    return top / RECORD / hashlib.sha256(os.fsencode(path.relative_to(top))).hexdigest()[:24]


def begin_record(folder: Path) -> None:
    """Make `folder` an output folder. It counts as rlcore's own only if it did not exist."""
    try:
        is_new = not folder.exists()
        make_folders(folder.absolute().parent)
        (folder / RECORD).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Choose another --out.") from error
    if is_new:
        Note(is_folder=True).save(folder)


def make_folders(folder: Path) -> None:
    """Make a folder inside an output folder, and any that are missing above it."""
    if not folder.is_dir():
        make_folders(folder.parent)
        if folder.exists() or folder.is_symlink():
            raise InputError(f"{folder} is in the way of a folder that rlcore needs. Move it away.")
        if any((above / RECORD).is_dir() for above in _absolute(folder).parents):
            Note(is_folder=True).save(folder)
        folder.mkdir(exist_ok=True)


def note_lock(path: Path) -> None:
    """Call this before a lock makes its empty file."""
    if not os.path.lexists(path):
        Note([Digest()]).save(path)


def is_written(path: Path) -> bool:
    """Return whether rlcore wrote this file, and nobody has changed it since."""
    note = Note.of(path)
    return bool(
        note and not note.unproven and path.is_file() and not path.is_symlink() and note.accepts(path.read_bytes())
    )


def is_unproven(path: Path) -> bool:
    """Return whether this is an earlier release's file, of which nothing shows whether it was edited."""
    note = Note.of(path)
    return bool(note and note.unproven and path.is_file() and note.accepts(path.read_bytes()))


def is_replaceable(path: Path) -> bool:
    return not os.path.lexists(path) or is_written(path) or is_unproven(path)


def require_replaceable(path: Path) -> None:
    if not is_replaceable(path):
        cause = "has been changed since rlcore wrote it" if Note.of(path) else "was not written by rlcore"
        raise InputError(f"{path} {cause}, and would be overwritten. Move it away, or choose another --out.")


def written_files(path: Path) -> list[Path]:
    """Return rlcore's unchanged files at or below `path`, leaving out other output folders that lie there."""
    return [each for each in _below(path) if is_written(each)]


def remove_written(path: Path) -> None:
    """Remove rlcore's unchanged files at or below `path`, and then those of its folders that are empty."""
    for each in _below(path):
        if each.is_dir() and not each.is_symlink():
            _remove_folder(each)
        elif is_written(each) or _is_cut_short(each) or not os.path.lexists(each):
            each.unlink(missing_ok=True)
            _forget(each)


def move_written(path: Path, to: Path) -> None:
    """Move one of rlcore's unchanged files, or a whole folder. Any other file stays where it is."""
    if path.is_dir() or is_written(path) or is_unproven(path):
        require_replaceable(to)
        make_folders(to.parent)
        moved = [] if (path / RECORD).is_dir() else [*_below(path)]
        for each in moved:
            if note := Note.of(each):
                note.save(to / each.relative_to(path))
        path.replace(to)
        for each in moved:
            _forget(each)


def _below(path: Path) -> Iterator[Path]:
    """Yield everything down to the next output folders, each folder after its content. Links are not followed."""
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            if child.name != RECORD and not (child / RECORD).is_dir():
                yield from _below(child)
    yield path


def _remove_folder(folder: Path) -> None:
    is_ours, record = (note := Note.of(folder)) and note.is_folder, folder / RECORD
    content = [path for path in folder.iterdir() if path != record]
    if record.is_dir() and not any(Note.of(path) for path in _below(folder) if path != folder and path.is_file()):
        for file in record.iterdir():
            if re.fullmatch(r"[0-9a-f]{24}|\.[0-9a-f]{24}\.rlcore-partial", file.name):
                file.unlink()
        with suppress(OSError):
            record.rmdir()
    if is_ours and not content:
        with suppress(OSError):
            folder.rmdir()
            _forget(folder)


def _is_cut_short(path: Path) -> bool:
    """Return whether a kill left this behind, in the middle of writing one of rlcore's files."""
    whole = path.parent / path.stem.removeprefix(".")
    return path.parent != whole and partial_of(whole) == path and bool(Note.of(whole))


def _forget(path: Path) -> None:
    if Note.of(path):
        _note_file(path).unlink(missing_ok=True)
