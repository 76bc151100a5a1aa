"""Child processes that answer messages from their parent, and exit when the parent dies.

They are plain subprocesses, because `multiprocessing` would run the user's main script again and cannot start a process
inside a Dask worker.
"""

import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from rlcore.errors import InputError, RunError, describe
from rlcore.support.opened_files import report_to, reports_file

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Child:
    """A child process that runs `python -m module`, where that module calls `serve_parent`.

    Call `send` with a message, and read the reply from `connection.recv()`. The child inherits the open file
    `descriptors`, whose numbers are its arguments from `sys.argv[2]` on. Its numerical libraries use one thread unless
    its `environment` says otherwise.
    """

    def __init__(self, module: str, *descriptors: int, environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = theirs.fileno(), *descriptors
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, descriptors)],
                pass_fds=(*descriptors, reports_file().fileno()),
                stdin=subprocess.PIPE,
                env={**_ONE_THREAD, **(environment or os.environ)},
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        self.connection = Connection(ours.detach())
        self.send(reports_file().fileno(), *sys.path)

    def send(self, *message: Any) -> None:
        """Send the arguments for one call of the child's `answer` function. If the child has died, reading the reply
        fails.
        """
        with suppress(OSError):  # a dead child shows when its answer is read
            self.connection.send(message)

    def close(self) -> None:
        """Ask the child to exit by closing the connection, and kill it if it has not done so within two seconds."""
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        self.process.communicate()


class Notice(NamedTuple):
    """What a child sends in the midst of answering a message. It then waits for the parent's reply."""

    content: Any


@cache
def _parent() -> Connection:
    return Connection(int(sys.argv[1]))


def tell_parent(content: Any) -> tuple:
    """In a `Child`'s process, send the parent a `Notice`, and return the arguments with which it calls `send`."""
    _parent().send(Notice(content))
    return _parent().recv()


def sendable(error: Exception) -> Exception:
    """Return the error that is being handled in a form that survives pickling, with its traceback as a note."""
    copy = error if isinstance(error, InputError | RunError) else RunError(describe(error))
    copy.add_note("In the worker:\n" + traceback.format_exc())
    return copy


def serve_parent(answer: Callable[..., Any], idle_seconds: float | None = None) -> None:
    """In a `Child`'s process, reply to each message with `answer(*message)`, or with the exception that it raises.

    This returns when the parent closes the connection, or sends nothing for `idle_seconds`.
    """

    def die_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    connection = _parent()
    with suppress(EOFError, OSError):
        reports, *sys.path[:] = connection.recv()
        report_to(reports)
        while connection.poll(idle_seconds):
            message = connection.recv()
            try:
                reply = answer(*message)
            except Exception as error:
                reply = sendable(error)
            connection.send(reply)
