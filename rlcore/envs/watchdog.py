"""Ending a call into an environment that takes too long."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Hung(BaseException):
    """Not an Exception, so that an environment's own handlers let it through."""


def _raise_hung(*_: object) -> None:
    raise Hung


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], object]]:
    """Gives a function that starts the clock anew. Signals only reach the main thread, so elsewhere it does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield lambda: None
        return
    earlier_timer = signal.setitimer(signal.ITIMER_REAL, 0)
    earlier_handler = signal.signal(signal.SIGALRM, _raise_hung)
    try:
        yield lambda: signal.setitimer(signal.ITIMER_REAL, seconds)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier_handler)
        signal.setitimer(signal.ITIMER_REAL, *earlier_timer)
