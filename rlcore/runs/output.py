"""Checks and prepares an output folder before a command writes to it."""

import os
from pathlib import Path

from rlcore.errors import InputError
from rlcore.runs.manifests import KINDS, kind_of, run_around
from rlcore.runs.migrate.adoption import adopt
from rlcore.support.written import Note, begin_record, require_replaceable

_STATE = {"run", "study", "refit"}  # kinds whose manifest is read back, and so may be edited


def require_room(folder: Path, kind: str, *more: str) -> None:
    """Raise InputError if writing output of this `kind` to `folder` would overwrite other output or a user's file.

    `more` names further files that the work will write. Every write checks again, so this only lets a command fail
    before it has done its work.
    """
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file. Choose another --out.")
    if (other := kind_of(folder)) not in (None, kind):
        raise InputError(f"{folder} holds other work ({other}), which this would overwrite. Choose another --out.")
    adopt(run_around(folder) or folder if kind == "evaluation" else folder)
    adopt(folder)
    manifest = () if other and kind in _STATE else (KINDS[kind].manifest,)
    for name in (*manifest, *KINDS[kind].files, *more):
        require_replaceable(folder / name)


def open_output(folder: Path, kind: str, *more: str) -> None:
    """Check `folder` as `require_room` does, and then create it with the record of which files rlcore writes there."""
    require_room(folder, kind, *more)
    has_a_record = kind_of(folder) and Note.of(folder / KINDS[kind].manifest)
    is_a_part = kind == "evaluation" and (run_around(folder) or Note.of(folder))  # of a run, or of a comparison
    if not (has_a_record or is_a_part):
        begin_record(folder)
