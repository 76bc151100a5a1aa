"""Lets a flow run go on from where it stopped, when it is resumed or retried in Prefect.

Prefect's Pause ends the flow run's process, and both Resume and Retry call the flow again from the top. The work is
saved in the output folder, so going on only takes finding that folder again.
"""

import logging
import re
import shlex
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from prefect import get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.context import get_run_context
from prefect.exceptions import Abort
from prefect.states import Cancelled

from rlcore.redaction import redact
from rlcore.runs.migrate.folders import earlier_folder_name
from rlcore.support.folder_lock import is_locked
from rlcore_flows.abandoned import close_run

POLL_SECONDS = 2
_STOPS = (StateType.PAUSED, StateType.CANCELLING, StateType.CANCELLED)
_STOPPED = "It was stopped in Prefect, which cannot resume a flow run that has no deployment."


def _current() -> FlowRun:
    return get_run_context().flow_run  # type: ignore[union-attr, return-value]


def _belongs_to_a_command(run: FlowRun) -> bool:
    """Return whether a command or a script started this flow run, so that Prefect has no way to start it again."""
    return not (run.deployment_id or run.parent_task_run_id)


def has_run_before() -> bool:
    """Return whether the current flow run is being resumed or retried.

    Prefect's `run_count` does not tell, since a resume leaves it as it was.
    """
    return bool(_current().total_run_time)


def own_folder(out: str | None, root: str, again: str = "the same command with --out {}") -> Path:
    """Return the current flow run's output folder, without making it. That is `out`, or else a folder under `root`.

    Each flow run gets another folder under `root`, and gets the same one again when it is resumed or retried. If
    Prefect cannot do either, the flow run's log tells the user to go on with `again`, in which `{}` is the folder.
    """
    folder, log = Path(out or _default_folder(Path(root).expanduser())).expanduser().resolve(), get_run_logger()
    if _belongs_to_a_command(_current()):
        log.info(
            "Prefect cannot pause or retry this flow run, since it has no deployment. Ctrl-C stops it. "
            "To go on, run %s",
            redact(again.format(shlex.quote(str(folder)))),
        )
    elif has_run_before():
        news = "It goes on in %s." if folder.exists() else "It begins anew, since nothing of an earlier try is in %s."
        log.info(news, redact(str(folder)))
    wait_for_earlier_try(folder)
    return folder


def _default_folder(root: Path) -> Path:
    """Return the path under `root` that consists of the flow run's name, the time of its first try and its id's end."""
    run = _current()
    name = re.sub(r"\W+", "-", run.name)
    # The start of an id is a timestamp, which runs that were scheduled together share. Its end is random.
    end = str(run.id)[-8:]
    for pattern in (f"*-{end}", earlier_folder_name(name, str(run.id))) if has_run_before() else ():
        for found in root.glob(pattern):
            return found
    return root / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{end}"


def wait_for_earlier_try(folder: Path) -> None:
    """If the current flow run has run before, wait until no other process works on `folder`.

    A paused flow run first finishes the task that is under way, and a worker may start it again before then.
    """
    if has_run_before() and is_locked(folder):
        get_run_logger().info("Waiting for the process that still works on %s.", redact(str(folder)))
        while is_locked(folder):
            time.sleep(0.2)


@contextmanager
def stopping_when_asked() -> Iterator[None]:
    """Interrupt the `with` block, as Ctrl-C would, if its flow run is paused or cancelled and has no deployment.

    Prefect's API accepts both for such a flow run, but nothing else would stop its process. It ends as `Cancelled`.
    """
    run, asked, ended = _current(), threading.Event(), threading.Event()

    def watch(client: SyncPrefectClient) -> None:
        while not ended.wait(POLL_SECONDS):
            with suppress(Exception):  # the flow goes on through an outage
                if client.read_flow_run(run.id).state_type in _STOPS and not ended.is_set():
                    asked.set()
                    signal.pthread_kill(main, signal.SIGINT)
                    return

    main = threading.get_ident()
    if not _belongs_to_a_command(run) or main != threading.main_thread().ident:
        yield
        return
    with get_client(sync_client=True) as client:
        threading.Thread(target=watch, args=[client], name="prefect-stop", daemon=True).start()
        try:
            yield
        except KeyboardInterrupt as interrupt:
            if not asked.is_set():
                raise
            logging.getLogger("rlcore").warning(_STOPPED)
            close_run(client, run.id, Cancelled(message=f"{_STOPPED} Its log says how to go on."))
            raise Abort(_STOPPED) from interrupt  # or else Prefect would record a crash
        finally:
            ended.set()
