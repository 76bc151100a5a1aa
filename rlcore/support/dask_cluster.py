"""The connection to a Dask cluster. Its workers need rlcore, but no folder, server or credential of the client's."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from rlcore.errors import InputError, describe
from rlcore.support.plugins import import_extra
from rlcore.support.process_pool import call_isolated
from rlcore.support.threads import CORES

CONNECT_SECONDS = 15


@contextmanager
def connected(address: str, variables: Iterable[str]) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at `address`, or raise InputError if one of its workers is unfit.

    `variables` are the names of the environment variables that the work needs. Their values are never sent.
    """
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--dask: no scheduler answers at {address} ({describe(error)}).") from error
    with client:
        answers = client.run(find_obstacle, version("rlcore"), sorted(variables), on_error="return")
        if not answers:
            raise InputError(f"--dask: the scheduler at {address} has no workers. Wait until one has started.")
        for worker, answer in answers.items():
            if isinstance(answer, Exception):
                answer = f"cannot run rlcore ({describe(answer)}). Install the same rlcore there"
            if answer:
                raise InputError(f"--dask: the worker {worker} {answer}.")
        yield client


def find_obstacle(rlcore_version: str, variables: Iterable[str]) -> str | None:
    """On a worker, return why it cannot do the client's work, or None if it can."""
    if version("rlcore") != rlcore_version:
        return f"has rlcore {version('rlcore')}, not {rlcore_version}"
    if missing := [name for name in variables if name not in os.environ]:
        return f"lacks {', '.join(missing)}. rlcore sends no secret to a worker, so set that where the worker starts"
    return None


def count_threads(client: Any) -> int:
    """Return the number of tasks that the cluster's workers can do at once, or 1 while it has none."""
    return max(sum(client.nthreads().values()), 1)


def call_on_this_worker(
    key: str, rlcore_version: str, function: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    """In a Dask task, do `call_isolated` in a process with one core, whose files lie in the worker's own folder."""
    from distributed import get_worker

    worker = get_worker()
    if obstacle := find_obstacle(rlcore_version, ()):  # it may have joined since the work began
        raise InputError(f"--dask: the worker {worker.address} {obstacle}.")
    scratch = str(worker.local_directory)
    environment = {CORES: "1", "TMPDIR": scratch, "RLCORE_HOME": os.path.join(scratch, "rlcore")}  # noqa: PTH118
    return call_isolated(f"{key} on a worker", environment, function, *arguments, **options)
