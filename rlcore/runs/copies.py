"""Copies the user's files into a run folder. People share run folders, so files that may be private are left out."""

import logging
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from rlcore.redaction import is_secret_name, secrets_in
from rlcore.runs.code_snapshot import CodeSnapshot, listed
from rlcore.runs.hashes import file_hash
from rlcore.runs.migrate.folders import input_hashes
from rlcore.runs.own_files import LIVE_SOURCE
from rlcore.support.files import write_atomically
from rlcore.support.tensor_file import DamagedFileError

MAX_COPIED_BYTES = 50_000_000
SEARCHED_BYTES = 1_000_000
_READABLE = stat.S_IRGRP | stat.S_IROTH

log = logging.getLogger("rlcore")


class InputFile(NamedTuple):
    """The content of a file that is about to be copied into a run folder, and the permissions for the copy."""

    content: bytes
    mode: int = 0o666

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file, with permissions that let nobody read the copy who cannot read the original."""
        return cls(path.read_bytes(), stat.S_IRUSR | stat.S_IWUSR | (path.stat().st_mode & 0o066))


def copy_simulator(now: CodeSnapshot, names: Iterable[str], root: Path) -> list[str]:
    """Copy the simulator's files among `names` into `root`, and return the names of the files that were not copied.

    The smallest files are copied first, up to `MAX_COPIED_BYTES` in all. Hidden files, files that only their owner may
    read and files that seem to hold a secret are left out with a warning.
    """
    paths, bytes_left = {name: now.files.paths[name] for name in names}, MAX_COPIED_BYTES
    not_copied = [name for name, path in paths.items() if path not in now.files.simulator]
    withheld: dict[str, list[str]] = {}
    for name in sorted(paths.keys() - {*not_copied}, key=lambda name: (paths[name].stat().st_size, name)):
        path = paths[name]
        too_large = f"it keeps at most {MAX_COPIED_BYTES // 10**6} MB" * (path.stat().st_size > bytes_left)
        if reason := too_large or _reason_to_withhold(name, path, root):
            withheld.setdefault(reason, []).append(name)
        else:
            bytes_left -= path.stat().st_size
            content, mode = InputFile.read(path)
            write_atomically(Path(os.path.normpath(root / name)), content, durable=False, mode=mode)
    for reason, group in withheld.items():
        log.warning("The run has only a hash of %s, since %s.", listed(group), reason)
    return sorted([*not_copied, *(name for group in withheld.values() for name in group)])


def _reason_to_withhold(name: str, path: Path, root: Path) -> str | None:
    if any(part.startswith(".") and part != ".." for part in Path(name).parts):
        return "it copies no hidden file"
    if root.stat().st_mode & _READABLE and not path.stat().st_mode & _READABLE:  # a strict umask marks nothing
        return "it copies no file that only its owner may read"
    with path.open("rb") as file:
        text = file.read(SEARCHED_BYTES).decode(errors="ignore")
    is_data = name != LIVE_SOURCE and path.suffix != ".py"
    if secrets_in(text, is_program=True) or (is_data and (secrets_in(text) or is_secret_name(path.stem))):
        return "it copies no file that seems to hold a secret"
    return None


def require_intact_inputs(run: Path, manifest: Mapping[str, Any]) -> None:
    """Raise DamagedFileError if a run's copy of its target samples, failures, reward net or warm start was edited."""
    for name, digest in input_hashes(manifest).items():
        if (copy := run / "inputs" / name).is_file() and file_hash(copy) != digest:
            raise DamagedFileError(
                f"{copy} has changed since the run began, and the run's results are of the earlier file. "
                "Restore it, or start a new run from the new one with warm_start."
            )
