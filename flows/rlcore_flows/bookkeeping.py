"""What every flow does around its work, so that Prefect's record of it is whole and true."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow, flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.exceptions import PrefectException
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.states import Crashed

from rlcore.errors import RunError, describe
from rlcore.support.home import has_died, redact, this_process
from rlcore_tasks.retries import started_task_runs

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

SERVER_ERRORS = (httpx.HTTPError, PrefectException, OSError)
STALLED_SECONDS = 15

_outcomes: ContextVar[list[Any]] = ContextVar("outcomes")
log = logging.getLogger("rlcore")


class PartlyFailed(RunError):
    """Fails a flow run that still has results to show."""

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


def rlcore_flow(name: str, **options: Any) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    def decorate(body: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
        @wraps(body)
        def accounted(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            return _run_accounted(lambda: body(*args, **kwargs))  # Dask pickles this, so it holds no state

        return flow(name=name, persist_result=False, **options)(accounted)

    return decorate


def _run_accounted(body: Callable[[], Result]) -> Result:
    outcomes = _outcomes.get([])
    started: set[Any] = set()
    token = started_task_runs.set(started)
    with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
        client.update_flow_run_labels(flow_run.id, dict(this_process()))
        close_abandoned_runs(client)
    try:
        outcomes.append(result := body())
    except BaseException as error:
        outcomes.append(error)
        raise
    finally:
        started_task_runs.reset(token)
        with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
            _wait_until_recorded(client, started)
    return result


def call(chosen: Flow, **parameters: Any) -> Any:
    """Run a flow, and give its own result or error, even if Prefect has gone away meanwhile."""
    outcomes: list[Any] = []
    token = _outcomes.set(outcomes)
    try:
        state = chosen(**parameters, return_state=True)
        if not outcomes:
            return state.result()
    except Exception as error:
        if not outcomes:
            raise
        log.warning("Prefect could not record the end of this flow (%s). No work is lost.", describe(error))
    finally:
        _outcomes.reset(token)
    if isinstance(outcome := outcomes[-1], PartlyFailed):
        return outcome.results
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def default_folder(root: str) -> str:
    """Named after the flow run, so that a retry of it finds the same one."""
    name = re.sub(r"\W+", "-", str(flow_run.name))
    return f"{root}/{name}-{str(flow_run.id)[:8]}"


def prefect_tags() -> dict[str, str]:
    """How an MLflow run names the flow run that it came from."""
    tags = {"prefect.flow_run_id": str(flow_run.id), "prefect.flow_run_name": str(flow_run.name)}
    return tags | ({"prefect.url": redact(flow_run.ui_url)} if flow_run.ui_url else {})


def name_mlflow_run(run_id: str | None, url: str | None) -> None:
    """The other direction: labels for programs, and a link for people."""
    from prefect.artifacts import create_link_artifact

    if run_id and url:
        with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
            client.update_flow_run_labels(flow_run.id, {"mlflow.run_id": run_id})
            tags = client.read_flow_run(flow_run.id).tags
            client.update_flow_run(flow_run.id, tags={*tags, f"mlflow:{run_id}"})
            create_link_artifact(url, f"MLflow run {run_id}", key="mlflow-run", description="Metrics and artifacts")


def close_abandoned_runs(client: SyncPrefectClient) -> None:
    """Mark as crashed the runs whose process, on this machine, was killed before it could say so."""
    unfinished = [StateType.PENDING, StateType.RUNNING]
    flow_state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=unfinished))
    task_state = filters.TaskRunFilterState(type=filters.TaskRunFilterStateType(any_=unfinished))
    crashed: Any = Crashed(message="Its process was killed. Resuming the run folder loses nothing.")
    for run in client.read_flow_runs(flow_run_filter=filters.FlowRunFilter(state=flow_state)):
        if run.state_type == StateType.RUNNING and has_died(run.labels):
            client.set_flow_run_state(run.id, crashed, force=True)
            within = filters.TaskRunFilter(flow_run_id=filters.TaskRunFilterFlowRunId(any_=[run.id]), state=task_state)
            for task_run in client.read_task_runs(task_run_filter=within):
                client.set_task_run_state(task_run.id, crashed, force=True)


def _wait_until_recorded(client: SyncPrefectClient, task_run_ids: set[Any]) -> None:
    """Task states travel as events. Those still queued when the client or the server stops are lost."""
    this_flow = {"flow_run_id": {"any_": [str(flow_run.id)]}}

    def count(*states: str) -> int:
        query = {"task_runs": this_flow | {"state": {"type": {"any_": states}}}}
        return int(client.request("POST", "/task_runs/count", json=query).json())

    last_seen, deadline = -1, 0.0
    while (ended := count("COMPLETED", "FAILED", "CRASHED")) < len(task_run_ids) or count("PENDING", "RUNNING"):
        if ended > last_seen:
            last_seen, deadline = ended, time.monotonic() + STALLED_SECONDS
        if time.monotonic() > deadline:
            break
        time.sleep(0.15)
    APILogHandler().flush()
