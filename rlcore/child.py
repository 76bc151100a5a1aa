"""Child processes that answer over a connection and die with their parent.

They are plain subprocesses: `multiprocessing` would run the user's main script again, and
cannot start inside a Dask worker.
"""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Child:
    def __init__(self, module: str, *descriptors: int, environment: Mapping[str, str] | None = None) -> None:
        """Run `module`, which calls `connect_to_parent`. `descriptors` stay open, and follow in its argv."""
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = theirs.fileno(), *descriptors
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.PIPE,
                env={**_ONE_THREAD, **(environment or os.environ)},
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        self.connection = Connection(ours.detach())
        self.send(*sys.path)

    def send(self, *message: Any) -> None:
        with suppress(OSError):  # a dead child shows when its answer is read
            self.connection.send(message)

    def close(self) -> None:
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        self.process.communicate()


def connect_to_parent() -> Connection:
    def die_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    sys.path[:] = connection.recv()
    return connection
