"""What all tasks share: when to retry, and a count of the task runs that a flow has started."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from prefect import Task, runtime
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun

from rlcore.support.secrets import errors_without_secrets
from rlcore_tasks.retry_policy import RETRY_DELAYS, will_retry

started_task_runs: ContextVar[set[Any]] = ContextVar("started_task_runs")
"""Prefect records tasks late; a flow collects their ids here so that it can wait for them."""


def _is_crash(task: Task, task_run: TaskRun, state: State) -> bool:
    return not isinstance(state.data, BaseException) or will_retry(task_run.name, state.data, task_run.run_count)


def _note_start() -> None:
    started_task_runs.get(set()).add(str(runtime.task_run.id))


def rlcore_task(name: str, run_name: Any = None) -> Callable[[Callable[..., Any]], Task]:
    def decorate(body: Callable[..., Any]) -> Task:
        @wraps(body)
        def noted(*args: Any, **kwargs: Any) -> Any:
            _note_start()
            with errors_without_secrets():
                return body(*args, **kwargs)

        return Task(
            noted,
            name=name,
            task_run_name=run_name,
            retries=len(RETRY_DELAYS),
            retry_delay_seconds=RETRY_DELAYS,
            retry_condition_fn=_is_crash,
            cache_policy=NO_CACHE,  # the run folder is the cache
            persist_result=False,
        )

    return decorate


def unwrap(result: Any) -> Any:
    """A task that names its own final state hands that state back, with the result inside."""
    return result.result() if isinstance(result, State) else result
