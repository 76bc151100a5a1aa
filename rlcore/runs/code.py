"""A run's record of the code that made it: one version from its beginning, and another from each change."""

import json
import logging
import os
import shutil
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rlcore.runs.survey import (
    Survey,
    changed_files,
    changed_packages,
    fingerprint,
    git_state,
    installed_packages,
    listed,
)
from rlcore.support.files import write_atomically, write_json
from rlcore.support.tensor_file import DamagedFileError

MAX_COPIED_BYTES = 50_000_000
MAX_DIFF_BYTES = 1_000_000

log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Version:
    """The content of a code.json."""

    number: int
    iteration: int
    """The first that it trained."""
    files: dict[str, str]
    not_copied: list[str]
    root: str
    """Where among the copies the files' names begin. Some may climb out of it."""
    arguments: dict[str, str]
    commit: str | None
    uncommitted: bool
    packages: dict[str, str]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.files)


class Change(NamedTuple):
    """From the run's newest version to now."""

    files: list[str]
    packages: list[str]


class CodeRecord:
    def __init__(self, run: Path) -> None:
        self.path = run / "inputs" / "code"

    def versions(self) -> list[Version]:
        """Oldest first. A run of version 0.1.0 has none."""
        versions: list[Version] = []
        while (path := self.path / str(len(versions) + 1) / "code.json").exists():
            try:
                versions.append(Version(**json.loads(path.read_bytes())))
            except (ValueError, TypeError) as error:
                raise DamagedFileError(f"{path} is damaged. Restore it, or delete its folder.") from error
        return versions

    def newest(self) -> Version | None:
        return next(reversed(self.versions()), None)

    def changed_to(self) -> str | None:
        """The newest version's fingerprint, unless that is the first."""
        versions = self.versions()
        return versions[-1].fingerprint if len(versions) > 1 else None

    def root(self, version: Version) -> Path:
        return self.path / str(version.number) / version.root

    def change(self, now: Survey) -> Change:
        if (newest := self.newest()) is None:
            return Change([], [])
        return Change(changed_files(newest.files, now.hashes), changed_packages(newest.packages, now.files.libraries))

    def policy_before(self, iterations: int) -> Path | None:
        """The run's policy when its code last changed, if it has trained since."""
        newest = self.newest()
        path = self.path / str(newest and newest.number) / "policy-before.safetensors"
        return path if newest and iterations > newest.iteration and path.exists() else None

    def record(self, now: Survey, folder: str, iteration: int, policy: Path | None = None) -> None:
        """Make `now` the newest version. One that never trained an iteration gives way. `folder` is the config's."""
        versions = self.versions()
        if versions and versions[-1].iteration >= iteration and (len(versions) > 1 or not iteration):
            if not changed_files(versions[-1].files, now.hashes):
                return
            (self.path / str(versions.pop().number) / "code.json").unlink()
        place = self.path / str(len(versions) + 1)
        shutil.rmtree(place, ignore_errors=True)
        if versions and not changed_files(versions[-1].files, now.hashes):
            return
        root = Path("files", *["_"] * max((Path(name).parts.count("..") for name in now.hashes), default=0))
        (place / root).mkdir(parents=True)
        not_copied = _copy(now, place / root)
        modules = [*now.files.modules.values()]
        commit, diff = git_state(modules[0].parent if modules else Path(folder))
        if diff:
            write_atomically(place / "git.diff", diff[:MAX_DIFF_BYTES] + b"\n[cut]\n" * (len(diff) > MAX_DIFF_BYTES))
        if policy and versions:
            write_atomically(place / "policy-before.safetensors", policy.read_bytes())
        copies = now.hashes, not_copied, str(root), now.files.arguments
        version = Version(len(versions) + 1, iteration, *copies, commit, bool(diff), installed_packages())
        write_json(place / "code.json", asdict(version))

    def story(self) -> list[str]:
        """A sentence for each change."""
        versions = self.versions()
        return [
            f"{listed(changed_files(before.files, after.files))} changed before iteration {after.iteration}."
            for before, after in pairwise(versions)
        ]


def _copy(now: Survey, root: Path) -> list[str]:
    """The smallest first. Gives those for which there was no room."""
    room, left_out = MAX_COPIED_BYTES, []
    for name, path in sorted(now.files.paths.items(), key=lambda item: item[1].stat().st_size):
        if (room := room - path.stat().st_size) < 0:
            left_out.append(name)
        else:
            (copy := Path(os.path.normpath(root / name))).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    if left_out:
        log.warning(
            "The run keeps %d MB of your files, and only a hash of %s.", MAX_COPIED_BYTES / 1e6, listed(left_out)
        )
    return left_out
