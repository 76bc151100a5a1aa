"""The decorator that makes rlcore's flows, and helpers that keep Prefect's record of a flow run complete.

Prefect records task states with a delay, stores parameters as they are given, and fails a flow whose server goes down.
The code here waits for the records, hides secrets, and preserves a flow's result through an outage.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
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
from rlcore_flows.going_on import stopping_when_asked
from rlcore_tasks.retries import started_task_runs

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

SERVER_ERRORS = (httpx.HTTPError, PrefectException, OSError)
STALLED_SECONDS = 15
_ENDED = ("COMPLETED", "FAILED", "CRASHED")

log = logging.getLogger("rlcore")


@dataclass
class _Account:
    """What a flow's body did, kept in this process so that it does not depend on the Prefect server."""

    flow_run_id: str = ""
    outcomes: list[Any] = field(default_factory=list)
    """The value that the flow's body returned, or the exception that it raised, for each try."""


_account: ContextVar[_Account] = ContextVar("account")


class NotBegun(RunError):
    """Raised when the Prefect server was unreachable as a flow started, so that the flow did none of its work."""


class Cancellation(KeyboardInterrupt):
    """Raised inside a flow to stop it without setting a final state. The scheduler then marks the run `Cancelled`."""


class PartlyFailed(RunError):
    """Raised by a flow to fail its flow run although it has `results`, as a study with one crashed run does.

    `call` returns the results instead of raising this error, so that the command can still print them.
    """

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


class _Flow(Flow):
    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters for Prefect to store, with any secrets hidden.

        Prefect stores them before the flow's body runs, and so before the body can refuse a secret.
        """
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
    """Return a decorator that turns a function into a Prefect flow called `name`. `options` go to `prefect.Flow`.

    Unlike a plain Prefect flow, this one labels its flow run with the host and process id, closes abandoned flow runs,
    keeps secrets out of stored parameters and errors, stops when it is cancelled even if it has no deployment, and
    returns only when the server has recorded all of its task runs.
    """

    def decorate(body: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
        @wraps(body)
        def accounted(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            with errors_without_secrets():
                return _run_accounted(lambda: body(*args, **kwargs))

        return _Flow(accounted, name=name, persist_result=False, **options)

    return decorate


def _run_accounted(body: Callable[[], Result]) -> Result:
    account = _account.get(_Account())
    account.flow_run_id = str(flow_run.id)
    forget_end(account.flow_run_id)  # of an earlier try
    started: set[Any] = set()
    token, earlier = started_task_runs.set(started), 0
    try:
        with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
            client.update_flow_run_labels(flow_run.id, dict(this_process()))
            close_abandoned_runs(client)
            earlier = _count_task_runs(client, *_ENDED)
        with stopping_when_asked():
            account.outcomes.append(result := body())
    except BaseException as error:
        account.outcomes.append(error)
        if isinstance(error, Cancellation):
            raise Abort("Cancelled.") from error  # or else Prefect would record a crash
        raise
    finally:
        started_task_runs.reset(token)
        with suppress(*SERVER_ERRORS), get_client(sync_client=True) as client:
            _wait_until_recorded(client, earlier + len(started))
    return result


def call(chosen: Flow, **parameters: Any) -> Any:
    """Run the flow `chosen` and return its result or raise its error, even if Prefect went down meanwhile."""
    return own_outcome(lambda: chosen(**parameters, return_state=True))


def own_outcome(run: Callable[[], Any]) -> Any:
    """Call `run`, and return the result of the flow's body or raise the body's error.

    `run` must run one flow made by `rlcore_flow` and return its Prefect state. If Prefect cannot record the end of the
    flow, the outcome is saved for a later command to report, and the caller still gets it. Raises `NotBegun` if the
    server was unreachable before the body started.
    """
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
    """Return whether `error` shows that a server was unreachable or answered 5xx, so that a later try may work."""
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error
    return isinstance(error, httpx.TransportError)


def prefect_tags() -> dict[str, str]:
    """Return MLflow tags with the id, name and URL of the current Prefect flow run."""
    tags = {"prefect.flow_run_id": str(flow_run.id), "prefect.flow_run_name": str(flow_run.name)}
    return tags | ({"prefect.url": redact(flow_run.ui_url)} if flow_run.ui_url else {})


def _count_task_runs(client: SyncPrefectClient, *states: str) -> int:
    query = {"task_runs": {"flow_run_id": {"any_": [str(flow_run.id)]}, "state": {"type": {"any_": states}}}}
    return int(client.request("POST", "/task_runs/count", json=query).json())


def _wait_until_recorded(client: SyncPrefectClient, expected: int) -> None:
    """Wait until the server shows `expected` task runs as ended, or has made no progress for `STALLED_SECONDS`.

    Task states are sent as queued events, and those still in a queue are lost when the client or the server stops.
    """
    last_seen, deadline = -1, 0.0
    while (ended := _count_task_runs(client, *_ENDED)) < expected or _count_task_runs(client, "PENDING", "RUNNING"):
        if ended > last_seen:
            last_seen, deadline = ended, time.monotonic() + STALLED_SECONDS
        if time.monotonic() > deadline:
            break
        time.sleep(0.15)
    APILogHandler().flush()
