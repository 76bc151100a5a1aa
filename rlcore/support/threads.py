"""Small matrices run fastest on one thread, and a fixed thread count keeps results repeatable."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import scipy.linalg  # noqa: F401  (loads the BLAS that compiled code calls, so that it is limited too)
from threadpoolctl import threadpool_limits

CORES = "RLCORE_CORES"
"""The variable by which a study shares the machine between its runs."""

allowed_threads = ContextVar("allowed_threads", default=1)


def cores() -> int:
    """Those that this process may use."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get(CORES) or allowed)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        restore.callback(allowed_threads.reset, allowed_threads.set(count))
        restore.enter_context(threadpool_limits(count))
        yield
