"""Flow runs whose end Prefect did not hear of: their process was killed, or the server was away."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import State, StateType
from prefect.states import Crashed

from rlcore.errors import describe
from rlcore.redaction import redact
from rlcore.support.atomic import replace_file
from rlcore.support.home import has_died, home

UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


def _end_file(flow_run_id: UUID | str) -> Path:
    return home() / "unrecorded" / f"{flow_run_id}.json"


def remember_end(flow_run_id: UUID | str, outcome: object) -> None:
    """Keep how a flow ended, by what it returned or raised, for whichever command next reaches the server."""
    if isinstance(outcome, Exception):
        end = {"type": "FAILED", "message": redact(describe(outcome))}
    elif isinstance(outcome, BaseException):
        end = {"type": "CRASHED", "message": "It was interrupted. Resuming the run folder loses nothing."}
    else:
        end = {"type": "COMPLETED", "message": "It finished while Prefect was away."}
    with suppress(OSError):  # a full disk must not hide the outcome itself
        _end_file(flow_run_id).parent.mkdir(exist_ok=True)
        replace_file(_end_file(flow_run_id), json.dumps(end))


def remembered_end(flow_run_id: UUID | str) -> State | None:
    with suppress(OSError, ValueError):
        return State(**json.loads(_end_file(flow_run_id).read_bytes()))
    return None


def forget_end(flow_run_id: UUID | str) -> None:
    with suppress(OSError):
        _end_file(flow_run_id).unlink()


def close_abandoned_runs(client: SyncPrefectClient) -> None:
    """Give their final state to the runs whose process, on this machine, went before it could say how they ended."""
    begun = filters.FlowRunFilterStateType(any_=[StateType.RUNNING, StateType.CANCELLING])
    crashed: State = Crashed(message="Its process was killed. Resuming the run folder loses nothing.")
    for run in client.read_flow_runs(
        flow_run_filter=filters.FlowRunFilter(state=filters.FlowRunFilterState(type=begun))
    ):
        if has_died(run.labels):
            close_run(client, run.id, remembered_end(run.id) or crashed)


def close_run(client: SyncPrefectClient, flow_run_id: UUID, end: State) -> None:
    close_task_runs(client, flow_run_id, end)  # first, so that a close that is cut short is done again
    client.set_flow_run_state(flow_run_id, end, force=True)
    forget_end(flow_run_id)


def close_task_runs(client: SyncPrefectClient, flow_run_id: UUID, end: State) -> None:
    """Those whose own end was lost share that of their flow run."""
    unfinished = filters.TaskRunFilter(
        flow_run_id=filters.TaskRunFilterFlowRunId(any_=[flow_run_id]),
        state=filters.TaskRunFilterState(type=filters.TaskRunFilterStateType(any_=UNFINISHED)),
    )
    for task_run in client.read_task_runs(task_run_filter=unfinished):
        state: Any = State(type=end.type, message=end.message)
        client.set_task_run_state(task_run.id, state, force=True)
