"""Records which files rlcore wrote into an output folder, so that it never replaces or removes any others.

The record is the hidden folder `.written` at the top of the output folder. It has one small note for each file, so
processes need no lock to share it. A note is saved before its file is written, and accepts both the old content and the
new. A crash in between therefore never makes rlcore's own file look like the user's.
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
    """The size and CRC-32 of a file's content. Unlike a hash, it can be updated after an append without reading the
    file.
    """

    size: int = 0
    crc: int = 0

    def extended(self, content: bytes) -> "Digest":
        """Return the digest that the file has after `content` is appended to it."""
        return Digest(self.size + len(content), zlib.crc32(content, self.crc))


class Note(NamedTuple):
    """The entry in the `.written` record for one file or folder."""

    contents: Sequence[Digest] = ()
    """The digests of the file before rlcore's last write, if it existed then, and after that write."""
    appended: bool = False
    """Whether the last write was an append, which a crash may have cut short."""
    is_folder: bool = False
    unproven: bool = False
    """Whether the file is older than the record, so that the user may have edited it before it was noted."""

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """Return the note for `path`, or None if the record has no readable one."""
        with suppress(OSError, ValueError, TypeError, KeyError):
            note = json.loads(_note_file(path).read_bytes())
            return cls(**note | {"contents": [Digest(*pair) for pair in note["contents"]]})
        return None

    def save(self, path: Path, *, durable: bool = False) -> None:
        """Store this as the note for `path`. `durable` waits until it is on the disk."""
        (file := _note_file(path)).parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # another process has just written the same note
            replace_file(file, json.dumps(self._asdict()), durable=durable)

    def accepts(self, content: bytes) -> bool:
        """Return whether rlcore's last write, even if interrupted, could have left the file with this content."""
        if self.appended and self.contents[0].size <= len(content) < self.contents[-1].size:
            content = content[: self.contents[0].size]
        # A power cut may leave a file empty.
        return bool(self.contents) and Digest().extended(content) in (Digest(), *self.contents)


def _absolute(path: Path) -> Path:
    """Return an absolute path without resolving links, since a user may have moved a subfolder to another disk."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _note_file(path: Path) -> Path:
    """Return the file for the note on `path`, which lies in the nearest `.written` folder at or above `path`."""
    path = _absolute(path)
    top = next((folder for folder in (path, *path.parents) if (folder / RECORD).is_dir()), path.parent)
    return top / RECORD / hashlib.sha256(os.fsencode(path.relative_to(top))).hexdigest()[:24]


def begin_record(folder: Path) -> None:
    """Create `folder` if need be, and an empty `.written` record in it.

    rlcore may later remove the folder itself only if this call created it.
    """
    try:
        is_new = not folder.exists()
        make_folders(folder.absolute().parent)
        (folder / RECORD).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Choose another --out.") from error
    if is_new:
        Note(is_folder=True).save(folder)


def make_folders(folder: Path) -> None:
    """Create a folder and its missing parents, noting those inside an output folder as rlcore's own."""
    if not folder.is_dir():
        make_folders(folder.parent)
        if folder.exists() or folder.is_symlink():
            raise InputError(f"{folder} is in the way of a folder that rlcore needs. Move it away.")
        if any((above / RECORD).is_dir() for above in _absolute(folder).parents):
            Note(is_folder=True).save(folder)
        folder.mkdir(exist_ok=True)


def note_lock(path: Path) -> None:
    """Note the empty lock file at `path` as rlcore's own. Call this before the lock creates the file."""
    if not os.path.lexists(path):
        Note([Digest()]).save(path)


def is_written(path: Path) -> bool:
    """Return whether rlcore wrote this file, and nobody has changed it since."""
    note = Note.of(path)
    return bool(
        note and not note.unproven and path.is_file() and not path.is_symlink() and note.accepts(path.read_bytes())
    )


def is_unproven(path: Path) -> bool:
    """Return whether this file is older than the record, and may have been edited before it was noted but not since."""
    note = Note.of(path)
    return bool(note and note.unproven and path.is_file() and note.accepts(path.read_bytes()))


def is_replaceable(path: Path) -> bool:
    """Return whether rlcore may write to `path`: nothing is there, or the file is its own or an unproven one."""
    return not os.path.lexists(path) or is_written(path) or is_unproven(path)


def require_replaceable(path: Path) -> None:
    """Raise InputError if writing to `path` would overwrite a file that the user made or edited."""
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
    """Move a whole folder, or one of rlcore's unchanged files, to `to`, and update the record.

    If `path` is a file that the user made or edited, it stays where it is.
    """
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
    """Return whether `path` is a temporary file left by a process that was killed while rlcore was writing."""
    whole = path.parent / path.stem.removeprefix(".")
    return path.parent != whole and partial_of(whole) == path and bool(Note.of(whole))


def _forget(path: Path) -> None:
    if Note.of(path):
        _note_file(path).unlink(missing_ok=True)
