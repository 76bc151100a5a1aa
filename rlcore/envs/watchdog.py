"""Interrupt a call into an environment that takes too long."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Hung(BaseException):
    """The signal that a call has timed out. It is not an `Exception`, so an environment's handlers let it through."""


def _raise_hung(*_: object) -> None:
    raise Hung


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], object]]:
    """Raise `Hung` inside the `with` block when `seconds` have passed since the clock was last started.

    The block gets a function that starts the clock, or starts it again. The watchdog uses a signal, and signals only
    reach the main thread, so on other threads it does nothing.
    """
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
