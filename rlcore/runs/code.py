"""A run's record of the user's code, kept in `inputs/code/`.

The record has one numbered version from the start of the run, and another for each time that the run was resumed with
changed code. A version holds a hash of every file, copies of the simulator's files, the git commit and the installed
packages.
"""

import json
import time
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from rlcore.config.run_config import RunConfig
from rlcore.redaction import redact
from rlcore.runs.code_snapshot import (
    CodeSnapshot,
    changed_packages,
    git_state,
    installed_packages,
    listed,
    snapshot_running_code,
)
from rlcore.runs.copies import copy_simulator
from rlcore.runs.hashes import changed_files, fingerprint
from rlcore.runs.own_files import MAX_FILES
from rlcore.support.files import write_atomically, write_json
from rlcore.support.opened_files import count_of_files
from rlcore.support.tensor_file import DamagedFileError
from rlcore.support.written import make_folders, remove_written

MAX_DIFF_BYTES = 1_000_000


@dataclass(frozen=True)
class Version:
    """One version of the user's code that a run trained with, as stored in `inputs/code/<number>/code.json`."""

    number: int
    iteration: int
    """The first iteration that was trained with this version, counted from 0."""
    files: dict[str, str]
    """The SHA-256 of each file, by the file's name relative to the folder that it is imported from."""
    not_copied: list[str]
    """The names of the files of which the run keeps only a hash."""
    root: str
    """The subfolder that the copies' names are relative to. It is nested deep enough for names that begin with `..`."""
    arguments: dict[str, str]
    """For each string in the environment's arguments that is a path to one of the files, that file's name."""
    commit: str | None
    uncommitted: bool
    """Whether any file tracked by git differed from `commit`."""
    packages: dict[str, str]
    places: dict[str, str] = field(default_factory=dict)
    """The path of each original file. It is relative if the code opens the file from the working folder."""
    found_later: list[str] = field(default_factory=list)
    """The names of the files that the code first read after this version was recorded."""
    outputs: list[str] = field(default_factory=list)
    """The paths that the code was seen to write. They do not count as its inputs."""
    changed: list[str] | None = None
    """The names of the files that differ from the previous version."""
    recorded: float | None = None
    """The time at which the version was recorded, in seconds since 1970."""

    @property
    def fingerprint(self) -> str:
        """A short hash of the files that were known when this version was recorded."""
        return fingerprint({name: digest for name, digest in self.files.items() if name not in self.found_later})

    def changes(self, now: CodeSnapshot) -> list[str]:
        """Return the names of the files that differ between this version and the code as it is `now`.

        A file that this version does not list counts only if it was modified after the version was recorded.
        """
        now = now.without(self.outputs)
        opened = [name for name in now.added_to(self.files) if name in now.files.opened]
        newer = [name for name in opened if self.recorded and now.files.paths[name].stat().st_mtime > self.recorded]
        return sorted({*now.changes_since(self.files, self.places), *newer})

    def changes_from(self, before: "Version") -> list[str]:
        """Return the names of the files that differ between the version `before` and this one."""
        return self.changed or changed_files(before.files, self.files)


class Change(NamedTuple):
    """What differs between a run's newest version of the code and the code as it is now."""

    files: list[str]
    packages: list[str]
    """A description of each relevant package whose version differs, such as `numpy (2.1.0 then, 2.2.0 now)`."""


class CodeRecord:
    """Reads and extends the versions of the user's code that one run folder holds."""

    def __init__(self, run: Path) -> None:
        self.path = run / "inputs" / "code"
        self._files_seen = -1

    def versions(self) -> list[Version]:
        """Return the recorded versions, oldest first. The list is empty if the run has never recorded its code."""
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
        """Return the fingerprint of the newest version, or None if the code has never changed during the run."""
        versions = self.versions()
        return versions[-1].fingerprint if len(versions) > 1 else None

    def root(self, version: Version) -> Path:
        """Return the folder that holds the copies of a version's files."""
        return self.path / str(version.number) / version.root

    def change(self, now: CodeSnapshot) -> Change:
        """Return the files and packages that differ between the newest version and the code as it is `now`."""
        if (newest := self.newest()) is None:
            return Change([], [])
        return Change(newest.changes(now), changed_packages(newest.packages, now.files.libraries))

    def policy_before(self, iterations: int) -> Path | None:
        """Return the file with the policy that the run had when its code last changed.

        Return None if there is no such file, or if the run, which has done `iterations`, has not trained since the
        change.
        """
        newest = self.newest()
        path = self.path / str(newest and newest.number) / "policy-before.safetensors"
        return path if newest and iterations > newest.iteration and path.exists() else None

    def record(self, now: CodeSnapshot, folder: str, iteration: int, policy: Path | None = None) -> None:
        """Record `now` as the version that trains from `iteration` on, unless it equals the newest version.

        A newest version that never trained an iteration is replaced. `folder` is the config's folder, where git is
        asked if the user has no modules. `policy` is the run's current policy file, which is copied so that the report
        can compare the policies before and after the change.
        """
        versions = self.versions()
        if versions:
            if not versions[-1].changes(now):
                return
            now = now.without(versions[-1].outputs).including(versions[-1].files, versions[-1].places)
        if versions and versions[-1].iteration >= iteration and (len(versions) > 1 or not iteration):
            remove_written(self.path / str(versions.pop().number) / "code.json")
        remove_written(place := self.path / str(len(versions) + 1))
        if versions and not versions[-1].changes(now):
            return
        root = Path("files", *["_"] * max((Path(name).parts.count("..") for name in now.hashes), default=0))
        make_folders(place / root)
        not_copied = copy_simulator(now, now.hashes, place / root)
        modules = [*now.files.modules.values()]
        copied = [now.files.paths[name] for name in now.hashes.keys() - {*not_copied}]
        commit, uncommitted, diff = git_state(modules[0].parent if modules else Path(folder), copied)
        if diff:  # a line that was removed may be the one that held a secret
            text = redact(diff[:MAX_DIFF_BYTES].decode(errors="replace"), is_program=True)
            write_atomically(place / "git.diff", text + "\n[cut]\n" * (len(diff) > MAX_DIFF_BYTES))
        if policy and versions:
            write_atomically(place / "policy-before.safetensors", policy.read_bytes())
        version = Version(
            *(len(versions) + 1, iteration, now.hashes, not_copied, str(root), now.files.arguments),
            *(commit, uncommitted, installed_packages()),
            places={name: now.place(name) for name in now.hashes},
            outputs=sorted(map(str, now.files.written))[:MAX_FILES],
            changed=versions[-1].changes(now) if versions else None,
            recorded=time.time(),
        )
        self._write(version)

    def add_new_files(self, config: RunConfig) -> None:
        """Add to the newest version the files that the code has opened since that version was recorded.

        An environment may open some of its files only in a late episode.
        """
        if self._files_seen == (count := count_of_files()) or (newest := self.newest()) is None:
            return
        self._files_seen, now = count, snapshot_running_code(config).without(newest.outputs)
        added = [name for name in now.added_to(newest.files) if name not in now.files.declared]
        inside = [name for name in added if Path(name).parts.count("..") < len(Path(newest.root).parts)]
        not_copied = {*added} - {*inside} | {*copy_simulator(now, inside, self.root(newest))}
        amended = replace(
            newest,
            files=newest.files | {name: now.hashes[name] for name in added},
            not_copied=[*newest.not_copied, *sorted(not_copied)],
            arguments={text: name for text, name in now.files.arguments.items() if name in added} | newest.arguments,
            places={name: now.place(name) for name in (*added, *now.files.opened.keys() & now.hashes)} | newest.places,
            found_later=[*newest.found_later, *added],
            outputs=sorted({*newest.outputs, *map(str, now.files.written)})[:MAX_FILES],
        )
        if amended != newest:
            self._write(amended)

    def _write(self, version: Version) -> None:
        write_json(self.path / str(version.number) / "code.json", asdict(version), is_state=True)

    def story(self) -> list[str]:
        """Return one sentence for each change of code, which names the files and the iteration."""
        return [
            f"{listed(after.changes_from(before))} changed before iteration {after.iteration}."
            for before, after in pairwise(self.versions())
        ]
