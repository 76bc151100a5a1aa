"""Local servers that live exactly as long as some rlcore command is using them.

Each user holds a shared lock on `<name>.users` in RLCORE_HOME. The first starts the server and
the last stops it. The system drops a dead process's locks, so a server whose users were all
killed sees that and stops itself. This module is also what the server's process runs.
"""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Self

from rlcore.errors import RunError
from rlcore.support.files import write_atomically
from rlcore.support.folder_lock import try_lock
from rlcore.support.home import home

HOST = "127.0.0.1"
START_SECONDS = 300
STOP_SECONDS = 5
LINGER_SECONDS = 2  # lets a server whose users were killed record what they last sent


def _open(name: str, role: str) -> IO:
    return (home() / f"{name}.{role}").open("a")


def _listen(port: int) -> socket.socket:
    """On `port` or, if that is taken, on any."""
    try:
        return socket.create_server((HOST, port))
    except OSError:
        return socket.create_server((HOST, 0))


class LocalServer:
    """Entering joins the server, starting it if need be, and does not wait for it to answer."""

    def __init__(self, name: str, module: str, port: int, health_path: str) -> None:
        self._name, self._module, self._port = name, module, port
        self._health_path = health_path
        self._process: subprocess.Popen | None = None

    def __enter__(self) -> Self:
        self._users = _open(self._name, "users")
        fcntl.flock(self._users, fcntl.LOCK_SH)
        address_file = home() / f"{self._name}.json"
        with _open(self._name, "starting") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            if not self.alive():
                write_atomically(address_file, json.dumps(self._start()), durable=False)
            address = json.loads(address_file.read_text())
        self.url: str = address["url"]
        return self

    def _start(self) -> dict[str, object]:
        log = home() / f"{self._name}.log"
        with _open(self._name, "alive") as alive, _listen(self._port) as listener, log.open("w") as output:
            fcntl.flock(alive, fcntl.LOCK_EX)  # the server inherits this lock and holds it for life
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", self._module, str(listener.fileno())],
                pass_fds=(listener.fileno(), alive.fileno()),
                env={**os.environ, "RLCORE_HOME": str(home())},
                cwd=home(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C must not reach it before the last states are recorded
            )
            return {"url": f"http://{HOST}:{listener.getsockname()[1]}", "pid": self._process.pid}

    def alive(self) -> bool:
        with _open(self._name, "alive") as alive:
            return not try_lock(alive, fcntl.LOCK_SH)

    def wait(self) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + START_SECONDS
        while self.alive() and time.monotonic() < deadline:
            with suppress(OSError), direct.open(self.url + self._health_path, timeout=5):
                return
            time.sleep(0.1)
        raise RunError(f"The local {self._name} server did not start. {home() / self._name}.log says why.")

    def __exit__(self, *_: object) -> None:
        with self._users:
            if try_lock(self._users, fcntl.LOCK_EX):
                self._stop(signal.SIGTERM)
                self._stop(signal.SIGKILL)
                if self._process:
                    with suppress(subprocess.TimeoutExpired):
                        self._process.wait(1)

    def _stop(self, how: signal.Signals) -> None:
        if self.alive():
            with suppress(ProcessLookupError):
                os.killpg(json.loads((home() / f"{self._name}.json").read_text())["pid"], how)
        deadline = time.monotonic() + STOP_SECONDS
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.02)


def serve_while_used(name: str, serve: Callable[[socket.socket], None]) -> None:
    """The main function of a server's process."""

    def watch() -> None:
        with _open(name, "users") as users:
            while not try_lock(users, fcntl.LOCK_EX):
                time.sleep(0.5)
            time.sleep(LINGER_SECONDS)
            os.killpg(0, signal.SIGTERM)
            time.sleep(1)
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    serve(socket.socket(fileno=int(sys.argv[1])))
