"""Calls functions in child processes, which are reused because starting one takes seconds.

A process of its own keeps a crash from ending other work. It also gives the function a main thread, and its own
modules and global random generators, even when the caller is one thread of many, as on a Dask worker.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any

from rlcore.errors import InputError, LostProcess
from rlcore.support.child import Child, Notice, serve_parent

IDLE_SECONDS = 20

until_exit = ExitStack()
"""Holds what a pool's process keeps from one call to the next."""


class Stopped(InputError):
    """Raised for a call whose command is being stopped. It is an InputError, so that nothing retries the call."""


_idle: dict[str, list[tuple[Child, float]]] = {}
"""The processes that wait for another call, by their pool's key, each with the time when it became idle."""
_busy: dict[Child, str] = {}
"""Each working process, with the key of its pool."""
_stopped: set[str] = set()
_changing = threading.Lock()  # so that no process slips past `stop_processes` on its way to or from work


def call_isolated(
    key: str,
    environment: Mapping[str, str],
    function: Callable[..., Any],
    *arguments: Any,
    on_notice: Callable[[Any], Any] = lambda _: None,
) -> Any:
    """Return `function(*arguments)` from a process of the pool `key`, or raise its error.

    A new process gets the variables in `environment`. `on_notice` answers the function's calls of `tell_parent`. This
    raises LostProcess if the process dies.
    """
    child, reusable = _take_child(key, environment), False
    try:
        child.send(function, *arguments)
        while isinstance(reply := _next_message(child, key), Notice):
            child.send(on_notice(reply.content))
        reusable = True
    finally:
        _release(child, reusable)
    if isinstance(reply, Exception):
        raise reply
    return reply


def _next_message(child: Child, key: str) -> Any:
    try:
        return child.connection.recv()
    except (EOFError, OSError):
        child.close()
        refuse_if_stopped(key)
        raise LostProcess(f"The run's process died (exit code {child.process.returncode}).") from None


def refuse_if_stopped(key: str) -> None:
    """Raise `Stopped` if `stop_processes` has been called for this pool."""
    if key in _stopped:
        raise Stopped("The command was stopped.") from None


def _take_child(key: str, environment: Mapping[str, str]) -> Child:
    with _changing:
        refuse_if_stopped(key)
        child = _recent_child(key) or Child(__name__, environment=os.environ | environment)
        _busy[child] = key
        return child


def _recent_child(key: str) -> Child | None:
    """Return an idle process of this pool, if it has one. Close any process that may be about to exit, or has."""
    for idle in _idle.values():
        while idle and time.monotonic() - idle[0][1] > IDLE_SECONDS / 2:
            idle.pop(0)[0].close()
    return _idle[key].pop()[0] if _idle.get(key) else None


def _release(child: Child, reusable: bool) -> None:
    with _changing:
        key = _busy.pop(child)
        if reusable and key not in _stopped:
            _idle.setdefault(key, []).append((child, time.monotonic()))
            return
    if not child.connection.closed:
        child.close()


def stop_processes(key: str) -> None:
    """Stop the pool with this key. Its running calls are interrupted as by Ctrl-C, and no more start."""
    with _changing:
        _stopped.add(key)
        for child, owner in _busy.items():
            if owner == key:
                child.process.terminate()
        idle = _idle.pop(key, [])
    for child, _ in idle:
        child.close()


if __name__ == "__main__":
    from rlcore.support import process_pool  # the module that the functions see

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), process_pool.until_exit:
        serve_parent(lambda function, *arguments: function(*arguments), IDLE_SECONDS)
    os._exit(0)  # nothing is left to write, and unloading the libraries takes a second
