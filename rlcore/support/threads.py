"""Limiting the threads of BLAS and torch. Small matrices are fastest on one, and a fixed count is repeatable."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401  (loads the BLAS that compiled code calls, so that it is limited too)
from threadpoolctl import threadpool_limits

CORES = "RLCORE_CORES"
"""The environment variable through which a study tells each of its runs how many cores it may use."""


def cores() -> int:
    """Return the number of CPU cores that this process may use: `RLCORE_CORES` if set, or else its CPU affinity."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get(CORES) or allowed)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Return a context in which BLAS, OpenMP and torch use `count` threads.

    Only libraries that are already loaded are limited, so import torch first if it will be needed.
    """
    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(count)
        restore.enter_context(threadpool_limits(count))
        yield
