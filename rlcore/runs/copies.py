"""A run's copies of the user's files. A run folder gets handed on, so it only takes what is safe to share."""

import logging
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from rlcore.redaction import is_secret_name, secrets_in
from rlcore.runs.code_snapshot import CodeSnapshot, listed
from rlcore.runs.hashes import file_hash
from rlcore.runs.own_files import LIVE_SOURCE
from rlcore.support.files import write_atomically
from rlcore.support.tensor_file import DamagedFileError

MAX_COPIED_BYTES = 50_000_000
SEARCHED_BYTES = 1_000_000
_READABLE = stat.S_IRGRP | stat.S_IROTH

log = logging.getLogger("rlcore")


class InputFile(NamedTuple):
    content: bytes
    mode: int = 0o666

    @classmethod
    def read(cls, path: Path) -> Self:
        """Its mode lets nobody read the copy who cannot read the original."""
        return cls(path.read_bytes(), stat.S_IRUSR | stat.S_IWUSR | (path.stat().st_mode & 0o066))


def copy_simulator(now: CodeSnapshot, names: Iterable[str], root: Path) -> list[str]:
    """Copy those of these files that are part of the simulator, the smallest first. Return the names of the rest."""
    paths, room = {name: now.files.paths[name] for name in names}, MAX_COPIED_BYTES
    not_copied = [name for name, path in paths.items() if path not in now.files.simulator]
    withheld: dict[str, list[str]] = {}
    for name in sorted(paths.keys() - {*not_copied}, key=lambda name: (paths[name].stat().st_size, name)):
        path = paths[name]
        too_large = f"it keeps at most {MAX_COPIED_BYTES // 10**6} MB" * (path.stat().st_size > room)
        if reason := too_large or _reason_to_withhold(name, path, root):
            withheld.setdefault(reason, []).append(name)
        else:
            room -= path.stat().st_size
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
    """Refuse a run whose own copy of its target, failures, reward net or warm start has been edited."""
    # Before format 3, the config alone had checksums.
    sections = {f"{key}.csv": manifest["config"].get(key) or {} for key in ("target", "failures")}
    hashes = {name: section.get("sha256") for name, section in sections.items()} | manifest.get("inputs", {})
    for name, digest in hashes.items():
        if digest and (copy := run / "inputs" / name).is_file() and file_hash(copy) != digest:
            raise DamagedFileError(
                f"{copy} has changed since the run began, and the run's results are of the earlier file. "
                "Restore it, or start a new run from the new one with warm_start."
            )
