"""What every flow does around its work, so that Prefect's record of it is whole and true."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import httpx
from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import Abort, PrefectException
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from rlcore.errors import InputError, RunError, describe
from rlcore.redaction import HIDDEN, redact, secrets_in
from rlcore.support.home import this_process
from rlcore.support.secrets import errors_without_secrets, written_secrets
from rlcore.support.yaml_file import parse_yaml
from rlcore_flows.abandoned import close_abandoned_runs, forget_end, remember_end
from rlcore_tasks.retries import started_task_runs

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

SERVER_ERRORS = (httpx.HTTPError, PrefectException, OSError)
STALLED_SECONDS = 15

log = logging.getLogger("rlcore")


@dataclass
class _Account:
    flow_run_id: str = ""
    outcomes: list[Any] = field(default_factory=list)
    """What the flow's body returned or raised, at each try."""


_account: ContextVar[_Account] = ContextVar("account")


class NotBegun(RunError):
    """Prefect was away, so the flow did none of its work."""


class Cancellation(KeyboardInterrupt):
    """Stops a flow, and leaves its final state to whoever asked for that."""


class PartlyFailed(RunError):
    """Fails a flow run that still has results to show."""

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


class _Flow(Flow):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect stores a flow's parameters before the flow can refuse a secret among them."""
        return {name: _without_secrets(value) for name, value in super().serialize_parameters(parameters).items()}


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_secrets(item) for item in value]
    if not isinstance(value, str):
        return value
    key, equals, text = value.partition("=")
    with suppress(InputError):  # a setting, an axis of a grid or a tag
        if equals and written_secrets({key: parse_yaml(text, key).data}):
            return f"{redact(key)}={HIDDEN}"
    return redact(value) if secrets_in(value) else value


def rlcore_flow(name: str, **options: Any) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    def decorate(body: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
        @wraps(body)
        def accounted(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            with errors_without_secrets():
                return _run_accounted(lambda: body(*args, **kwargs))  # Dask pickles this, so it holds no state

        return _Flow(accounted, name=name, persist_result=False, **options)

    return decorate


def _run_accounted(body: Callable[[], Result]) -> Result:
    account = _account.get(_Account())
    account.flow_run_id = str(flow_run.id)
    forget_end(account.flow_run_id)  # of an earlier try
    started: set[Any] = set()
    token = started_task_runs.set(started)
    try:
        with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
            client.update_flow_run_labels(flow_run.id, dict(this_process()))
            close_abandoned_runs(client)
        account.outcomes.append(result := body())
    except BaseException as error:
        account.outcomes.append(error)
        if isinstance(error, Cancellation):
            raise Abort("Cancelled.") from error  # or else Prefect would record a crash
        raise
    finally:
        started_task_runs.reset(token)
        with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
            _wait_until_recorded(client, started)
    return result


def call(chosen: Flow, **parameters: Any) -> Any:
    """Run a flow, and give its own result or error, even if Prefect has gone away meanwhile."""
    return own_outcome(lambda: chosen(**parameters, return_state=True))


def own_outcome(run: Callable[[], Any]) -> Any:
    """The result or error of the flow that `run` runs and returns the state of, whatever Prefect made of it."""
    account = _Account()
    token = _account.set(account)
    try:
        state = run()
        if not account.outcomes:
            return state.result()
    except Exception as error:
        if not account.outcomes:
            if is_outage(error):
                raise NotBegun(f"Prefect went away as the flow began ({describe(error)}).") from error
            raise
        log.warning("Prefect could not record the end of this flow (%s). No work is lost.", describe(error))
        remember_end(account.flow_run_id, account.outcomes[-1])
    finally:
        _account.reset(token)
    if isinstance(outcome := account.outcomes[-1], PartlyFailed):
        return outcome.results
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def is_outage(error: BaseException | None) -> bool:
    """The server, or a proxy before it, did not answer; the same request may work later."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error
    return isinstance(error, httpx.TransportError)


def default_folder(root: str) -> str:
    """Named after the flow run and the time. A retry of it finds the same one."""
    name = re.sub(r"\W+", "-", str(flow_run.name))
    # An id begins with a time, which all runs planned together share. Older folders were named by that part.
    older, end = f"{name}-{str(flow_run.id)[:8]}", str(flow_run.id)[-8:]
    for pattern in (f"*-{end}", older) if flow_run.run_count > 1 else ():
        for found in Path(root).expanduser().glob(pattern):
            return f"{root}/{found.name}"
    return f"{root}/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{end}"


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
