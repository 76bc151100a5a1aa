"""What every rank but the first does. `--processes` starts this module, and under torchrun the command calls it."""

import os
import pickle
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rlcore.runs.folder import RunFolder
from rlcore.support.child import serve_parent, tell_parent
from rlcore.support.own_modules import make_importable
from rlcore.support.parcels import unpack
from rlcore.support.threads import limited_threads
from rlcore.training.job import Job
from rlcore.training.ranks.group import Group


def follow(group: Group) -> None:
    """Do as rank 0 says until it has no more to do. This needs the user's code, but not the run folder."""
    if (opening := group.from_first()) is None:
        return
    code_folder, pickled_config, files, position = opening
    make_importable(code_folder)
    config = pickle.loads(pickled_config)  # only now, since its classes may be the user's
    with tempfile.TemporaryDirectory() as scratch, limited_threads(config.threads), config.simulator() as simulator:
        unpack(files, Path(scratch))
        job = Job(RunFolder(scratch), config, simulator, position, None, team=group)
        while order := group.from_first():
            function, stage, arguments = order
            try:
                group.call(partial(function, replace(job, **stage), *arguments))
            except Exception:
                if not group.is_sound:  # otherwise rank 0 has the error too, and decides what comes next
                    raise


def _follow_parent(arguments: tuple[float, int | None], meeting: dict[str, Any]) -> None:
    tell_parent("ready")
    follow(Group(*arguments, **meeting))


if __name__ == "__main__":
    serve_parent(_follow_parent)
    os._exit(0)  # unloading torch takes a second
