"""Records the crashes that a run went on from, because a task was retried or the run was resumed.

A run that goes on repeats the lost work exactly, so nothing else in its folder shows that it crashed. Training never
reads this record.
"""

from contextlib import suppress
from typing import NamedTuple

from rlcore.errors import InputError
from rlcore.redaction import redact
from rlcore.runs.folder import RunFolder
from rlcore.support.files import read_object, write_json
from rlcore.support.written import begin_record

FILE = "crashes.json"
LONGEST_CAUSE = 1000
KILLED = "Its process ended without a chance to say why, as after SIGKILL, a lack of memory or a power cut."


class Crash(NamedTuple):
    """One crash that a run went on from."""

    task: str
    """The name of the Prefect task that was retried, or `training` if the whole run stopped and was resumed."""
    iteration: int
    """The number of iterations that were done by then, which is the index of the one that was under way."""
    cause: str
    """The error's message, without secrets."""


def read_crashes(folder: RunFolder) -> list[Crash]:
    """Return the crashes that the run went on from, oldest first. A missing or damaged record has none."""
    with suppress(KeyError, TypeError, ValueError):
        stored = read_object(folder.path / FILE)["crashes"]
        return [Crash(str(each["task"]), int(each["iteration"]), str(each["cause"])) for each in stored]
    return []


def record_crash(folder: RunFolder, task: str, cause: str) -> None:
    """Record that `task` has crashed in the run's current iteration, and is going to be run again.

    If the record cannot be written, as on a full disk, the run goes on without it.
    """
    summary = folder.read_summary()
    crashes = [*read_crashes(folder), Crash(task, summary.get("iterations", 0), redact(cause)[:LONGEST_CAUSE])]
    with suppress(OSError, InputError):
        begin_record(folder.path)  # a study's trial may crash before its run exists
        write_json(folder.path / FILE, {"crashes": [each._asdict() for each in crashes]}, is_state=True)


def why_it_crashed(folder: RunFolder) -> str | None:
    """Return the cause of the crash that ended the run's last process, or None if that finished or was interrupted.

    Only ask while no process is training the run, since a run that still says `running` counts as killed.
    """
    summary = folder.read_summary()
    if summary.get("killed"):  # `rlcore runs --catch-up` has since marked it as interrupted
        return KILLED
    return {"running": KILLED, "failed": summary.get("error") or "It failed."}.get(summary.get("status", ""))
