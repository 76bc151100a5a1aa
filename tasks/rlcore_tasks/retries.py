"""The decorator that makes rlcore's Prefect tasks, with the retry policy that they all share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from prefect import Task, runtime
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from rlcore.errors import InputError, NonFiniteError, describe, keeping_interrupts
from rlcore.redaction import redact
from rlcore.runs.crashes import record_crash
from rlcore.runs.folder import RunFolder
from rlcore.support.secrets import errors_without_secrets

RETRY_DELAYS = [1.0, 5.0]
"""The seconds to wait before each retry of a task that crashed."""

started_task_runs: ContextVar[set[Any]] = ContextVar("started_task_runs")
"""The ids of the task runs that the current flow has started.

Prefect records task runs with a delay, and the flow waits for these before it ends.
"""


def _is_retried(error: BaseException, run_count: int) -> bool:
    """Return whether a task is retried after its try number `run_count` has raised `error`.

    Every crash is retried except bad input, which stays bad, and a NaN, which the same seed would produce again.
    """
    return not isinstance(error, InputError | NonFiniteError) and run_count <= len(RETRY_DELAYS)


def _will_retry(task: Task, task_run: TaskRun, state: State) -> bool:
    """Return whether a failed task is retried, and log a warning if so."""
    if not isinstance(error := state.data, BaseException):
        return True
    if not _is_retried(error, task_run.run_count):
        return False
    logging.getLogger("rlcore").warning(
        "%s crashed, and is retried from its checkpoint. %s", task_run.name, redact(describe(error))
    )
    return True


@contextmanager
def recording_crash(folder: RunFolder, unless: Callable[[], object] = lambda: False) -> Iterator[None]:
    """Within a task that trains the run in `folder`, record a crash of the `with` block there if it will be retried.

    `unless` is asked after the crash, and leaves it out if something else is going to record it.
    """
    try:
        with keeping_interrupts():
            yield
    except Exception as error:
        if _is_retried(error, runtime.task_run.run_count) and not unless():
            record_crash(folder, runtime.task_run.task_name, describe(error))
        raise


def _note_start() -> None:
    started_task_runs.get(set()).add(str(runtime.task_run.id))


def rlcore_task(name: str, run_name: Any = None) -> Callable[[Callable[..., Any]], Task]:
    """Return a decorator that turns a function into a Prefect task called `name`.

    The task is retried after each of `RETRY_DELAYS`, is never cached, and keeps secrets out of the errors that Prefect
    stores. `run_name` is Prefect's `task_run_name`: a format string over the arguments, or a function.
    """

    def decorate(body: Callable[..., Any]) -> Task:
        @wraps(body)
        def noted(*args: Any, **kwargs: Any) -> Any:
            _note_start()
            with errors_without_secrets(), keeping_interrupts():
                return body(*args, **kwargs)

        return Task(
            noted,
            name=name,
            task_run_name=run_name,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_will_retry,
            cache_policy=NO_CACHE,  # the run folder is the cache
            persist_result=False,
        )

    return decorate


def unwrap(result: Any) -> Any:
    """Return a task's result, taking it out of the Prefect `State` if the task returned a state with its own name."""
    return result.result() if isinstance(result, State) else result
