"""The process in which one scheduled flow run executes.

Its arguments are the flow's entrypoint, the flow run's id and the entries of `sys.path`. It replaces `python -m
prefect.engine`, which loses the outcome if the server is down when the flow ends, and then waits for seconds on each
unsent event.
"""

import logging
import os
import pkgutil
import signal
import sys
from contextlib import suppress
from types import FrameType
from uuid import UUID

from rlcore.errors import describe
from rlcore.redaction import redact

PREFECT_AWAY = os.EX_TEMPFAIL
"""The exit code of a flow run that could not begin because the server was down. It may be started again."""

_STOP_SIGNALS = (signal.SIGINT, signal.SIGHUP)


def _stop_once_with(error: type[BaseException]) -> None:
    """Make the first SIGINT or SIGHUP raise `error`, and ignore later ones.

    Ctrl-C arrives once from the terminal and again from the runner, and the second must not interrupt the clean-up.
    """

    def stop(_number: int, _frame: FrameType | None) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        raise error

    for number in _STOP_SIGNALS:
        if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # keep nohup working
            signal.signal(number, stop)


def _quieten_outages() -> None:
    """Keep Prefect's clients from logging an outage every few seconds. The runner reports it once."""
    from rlcore_flows.bookkeeping import is_outage

    said: set[str] = set()

    def is_news(record: logging.LogRecord) -> bool:
        if record.exc_info and is_outage(record.exc_info[1]):
            return False
        if record.name.endswith(("events.clients", "Observer")):
            if str(record.msg) in said:
                return False
            said.add(str(record.msg))
            record.exc_info = None
        return True

    logging.raiseExceptions = False
    for console in logging.getLogger().handlers:
        console.addFilter(is_news)


def _run(entrypoint: str, flow_run_id: UUID) -> int:
    from prefect import get_client
    from prefect.flow_engine import run_flow

    from rlcore_flows.bookkeeping import Cancellation, NotBegun, own_outcome

    def run() -> object:
        chosen = pkgutil.resolve_name(entrypoint)
        with get_client(sync_client=True) as client:
            flow_run = client.read_flow_run(flow_run_id)
        return run_flow(chosen, flow_run=flow_run, return_type="state")

    _quieten_outages()
    _stop_once_with(Cancellation)
    try:
        own_outcome(run)
    except NotBegun:
        return PREFECT_AWAY
    return 0


def main() -> None:
    """Execute the flow run that `sys.argv` names, and exit with 0, 1 after an error, or `PREFECT_AWAY`."""
    _stop_once_with(KeyboardInterrupt)
    entrypoint, flow_run_id, *sys.path[:] = sys.argv[1:]
    code = 1
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
        code = _run(entrypoint, UUID(flow_run_id))
    except Exception as error:
        print(f"Error: {redact(describe(error))}", file=sys.stderr)
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


if __name__ == "__main__":
    main()
