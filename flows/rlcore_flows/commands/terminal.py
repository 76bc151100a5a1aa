"""Printing, signal handling and exit codes for the command line."""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any

import typer
from rich.console import Console
from rich.table import Table

from rlcore.errors import InputError, describe
from rlcore.redaction import redact
from rlcore.support.home import home

# Without markup, so that users' text stays text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_signals_received: list[int] = []


def show_pairs(pairs: Mapping[str, Any]) -> None:
    """Print labels and values in two aligned columns, leaving out the values that are None."""
    width = max(map(len, pairs))
    for label, value in pairs.items():
        if value is not None:
            out.print(f"  {label:<{width}}  {value}")


def show_table(rows: Sequence[Mapping[str, Any]], cell: Callable[[Any], str] = str) -> None:
    """Print a table whose header is the keys of the first row. `cell` turns each value into text."""
    table = Table(*rows[0], box=None, header_style="bold")
    for row in rows:
        table.add_row(*map(cell, row.values()))
    Console(markup=False, highlight=False, emoji=False, width=None if out.is_terminal else 250).print(table)


def raise_if_stopped() -> None:
    """Raise KeyboardInterrupt if this process has received a signal to stop.

    Compiled code and libraries can swallow the exception that the signal raised at first.
    """
    if _signals_received:
        raise KeyboardInterrupt


def _on_signal(number: int, _: FrameType | None) -> None:
    _signals_received.append(number)
    if len(_signals_received) > 2:  # someone insists, and the run folder is safe at any point
        os._exit(128 + number)
    raise KeyboardInterrupt


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "rlcore.progress":
            err.print(redact(record.getMessage()), style="dim")
        else:
            err.print(f"Warning: {redact(record.getMessage())}", style="yellow")


def reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that it ends with a short message and an exit code, never with a traceback.

    The code is 2 for bad input, 1 for any other failure, and 128 + n after signal n. A failure's traceback goes to
    last-error.log in `RLCORE_HOME`.
    """

    @wraps(command)
    def guarded(**arguments: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # keep nohup working
                signal.signal(number, _on_signal)
        log = logging.getLogger("rlcore")
        log.handlers, log.propagate = [_Messages()], False
        log.getChild("progress").setLevel(logging.INFO)
        try:
            command(**arguments)
        except typer.Exit:
            raise
        except BaseException as error:
            raise typer.Exit(_report(error)) from None

    return guarded


def exit_after(app: typer.Typer) -> None:
    """Run the command line `app` and exit, skipping Python's exit handlers if Prefect was imported."""
    try:
        app(prog_name="rlcore")
    except SystemExit as leaving:
        if "prefect" not in sys.modules:
            raise
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(int(leaving.code or 0))  # Prefect's exit handlers would wait minutes for a server that has gone


def _report(error: BaseException) -> int:
    advice = [note for note in getattr(error, "__notes__", []) if "\n" not in note]
    if _signals_received or not isinstance(error, Exception):
        err.print("\n".join(["Stopped.", *advice]))
        return 128 + (_signals_received[0] if _signals_received else signal.SIGTERM)
    err.print(f"Error: {describe(error)}", style="red")
    if isinstance(error, InputError):
        return 2
    with suppress(OSError, InputError):
        details = home() / "last-error.log"
        details.write_text(redact("".join(traceback.format_exception(error))), encoding="utf-8")
        advice = [f"The traceback is in {details}.", *advice]
    err.print("\n".join(advice))
    return 1
