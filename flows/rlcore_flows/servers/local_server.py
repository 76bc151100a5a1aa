"""Local servers that run for exactly as long as some rlcore command is using them.

Each command holds a shared lock on `<name>.users` in `RLCORE_HOME`. The first command starts the server, and the last
one stops it. The operating system releases a dead process's locks, so a server whose commands were all killed notices
that and stops itself.

A server that is shutting down still holds its `<name>.alive` lock, so that lock does not show that it is safe to use.
Whichever process decides to stop a server first creates `<name>.stopping`, and the next command then starts a new one.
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
from http.client import HTTPException
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import urlsplit

from rlcore.errors import RunError
from rlcore.support.atomic import replace_file
from rlcore.support.folder_lock import try_lock
from rlcore.support.home import collect_garbage_rarely, home

HOST = "127.0.0.1"
START_SECONDS = 300
STOP_SECONDS = 5
MOST_REPLACEMENTS = 2  # in one wait; a server that keeps dying has a reason
LINGER_SECONDS = 2  # lets a server whose users were killed record what they last sent


def _file(name: str, role: str) -> Path:
    return home() / f"{name}.{role}"


def _open(name: str, role: str) -> IO:
    return _file(name, role).open("a")


def _listen(port: int) -> socket.socket:
    """Return a socket that listens on `port` or, if that is taken, on any free port."""
    try:
        return socket.create_server((HOST, port))
    except OSError:
        return socket.create_server((HOST, 0))


class LocalServer:
    """A context manager that keeps a local server running, and shares it with other rlcore commands.

    Entering starts the server if it is not running, and sets `url`. It does not wait for the server to answer; `wait`
    does. `name` prefixes the server's files in `RLCORE_HOME`, `module` is run as its process and must call
    `serve_while_used`, and `health_path` is a URL path that answers once it is ready.
    """

    def __init__(self, name: str, module: str, port: int, health_path: str) -> None:
        self._name, self._module, self._port = name, module, port
        self._health_path = health_path
        self._process: subprocess.Popen | None = None

    def __enter__(self) -> Self:
        self._users = _open(self._name, "users")
        fcntl.flock(self._users, fcntl.LOCK_SH)
        self._join()
        return self

    def _join(self) -> None:
        with _open(self._name, "starting") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            if _file(self._name, "stopping").exists() or not self.alive():
                self._stop()
                self._start()
            self.url: str = self._address()["url"]
        self._port = urlsplit(self.url).port or self._port  # a replacement takes this port, where running flows look

    def _start(self) -> None:
        log = _file(self._name, "log")
        with _open(self._name, "alive") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)  # the server inherits this lock and holds it for life
            _file(self._name, "stopping").unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                log.replace(_file(self._name, "previous.log"))  # it may say why the last server died
            with _listen(self._port) as listener, log.open("w") as output:
                url = f"http://{HOST}:{listener.getsockname()[1]}"
                self._write_address(url, None)  # the server may outlive this process by the next line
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
                self._write_address(url, self._process.pid)

    def _address(self) -> dict[str, Any]:
        return json.loads(_file(self._name, "json").read_text())

    def _write_address(self, url: str, pid: int | None) -> None:
        replace_file(_file(self._name, "json"), json.dumps({"url": url, "pid": pid}), durable=False)

    def alive(self) -> bool:
        """Return whether the server's process exists. It may not answer yet."""
        with _open(self._name, "alive") as alive:
            return not try_lock(alive, fcntl.LOCK_SH)

    def answers(self, seconds: float) -> bool:
        """Return whether the server answers its health check within this many seconds."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError, HTTPException), direct.open(self.url + self._health_path, timeout=seconds):
            return True
        return False

    def wait(self) -> None:
        """Return once the server answers at `url`, or raise RunError if it does not start.

        A server that has died is replaced by a new one, which may change `url`.
        """
        deadline, replacements = time.monotonic() + START_SECONDS, 0
        while time.monotonic() < deadline:
            if not self.alive() and (replacements := replacements + 1) > MOST_REPLACEMENTS:
                break
            self._join()  # also follows another user who has replaced it
            if self.answers(5):
                return
            time.sleep(0.1)
        raise RunError(f"The local {self._name} server did not start. {_file(self._name, 'log')} says why.")

    def __exit__(self, *_: object) -> None:
        with self._users:
            if try_lock(self._users, fcntl.LOCK_EX):
                self._stop()

    def _stop(self) -> None:
        # Without its pid, it is left to stop itself.
        if self.alive() and (pid := self._address()["pid"]):
            _file(self._name, "stopping").touch()
            self._signal_and_wait(pid, signal.SIGTERM)
            self._signal_and_wait(pid, signal.SIGKILL)
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)

    def _signal_and_wait(self, pid: int, how: signal.Signals) -> None:
        if self.alive():
            with suppress(ProcessLookupError):
                os.killpg(pid, how)
        deadline = time.monotonic() + STOP_SECONDS
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.02)


def serve_while_used(name: str, serve: Callable[[socket.socket], None]) -> None:
    """Call `serve` with the listening socket from `LocalServer`, and end this process once no command is using it.

    This is the main function of a local server's process.
    """

    def watch() -> None:
        with _open(name, "users") as users:
            while not try_lock(users, fcntl.LOCK_EX):
                time.sleep(0.5)
            _file(name, "stopping").touch()
            time.sleep(LINGER_SECONDS)
            os.killpg(0, signal.SIGTERM)
            time.sleep(1)
            os.killpg(0, signal.SIGKILL)

    collect_garbage_rarely()
    threading.Thread(target=watch, daemon=True).start()
    serve(socket.socket(fileno=int(sys.argv[1])))
