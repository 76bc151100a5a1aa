"""Small matrices run fastest on one thread, and a fixed thread count keeps results repeatable."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401  (loads the BLAS that compiled code calls, so that it is limited too)
from threadpoolctl import threadpool_limits


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        restore.enter_context(threadpool_limits(count))
        yield
