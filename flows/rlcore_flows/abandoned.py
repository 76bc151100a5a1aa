"""Gives a final state to flow runs that Prefect still shows as running although their process has ended.

That happens when the process is killed, or when the Prefect server is down at the moment the flow ends. In the second
case the outcome is saved in `RLCORE_HOME`, and the next command that reaches the server reports it.
"""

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
    """Save a flow run's outcome on disk, for the next command that reaches the Prefect server to report.

    `outcome` is what the flow returned, or the exception that it raised.
    """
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
    """Return the final state that `remember_end` saved for this flow run, or None if it saved none."""
    with suppress(OSError, ValueError):
        return State(**json.loads(_end_file(flow_run_id).read_bytes()))
    return None


def forget_end(flow_run_id: UUID | str) -> None:
    """Delete the outcome that `remember_end` saved for this flow run, if there is one."""
    with suppress(OSError):
        _end_file(flow_run_id).unlink()


def close_abandoned_runs(client: SyncPrefectClient) -> None:
    """Give a final state to every running flow run whose process on this machine no longer exists.

    A run gets the outcome that its process saved, or else `Crashed`. Runs of other machines are left alone.
    """
    begun = filters.FlowRunFilterStateType(any_=[StateType.RUNNING, StateType.CANCELLING])
    crashed: State = Crashed(message="Its process was killed. Resuming the run folder loses nothing.")
    for run in client.read_flow_runs(
        flow_run_filter=filters.FlowRunFilter(state=filters.FlowRunFilterState(type=begun))
    ):
        if has_died(run.labels):
            close_run(client, run.id, remembered_end(run.id) or crashed)


def close_run(client: SyncPrefectClient, flow_run_id: UUID, end: State) -> None:
    """Force a flow run, and its unfinished task runs, into the final state `end`."""
    close_task_runs(client, flow_run_id, end)  # first, so that a close that is cut short is done again
    client.set_flow_run_state(flow_run_id, end, force=True)
    forget_end(flow_run_id)


def close_task_runs(client: SyncPrefectClient, flow_run_id: UUID, end: State) -> None:
    """Force the unfinished task runs of a flow run into the final state `end`."""
    unfinished = filters.TaskRunFilter(
        flow_run_id=filters.TaskRunFilterFlowRunId(any_=[flow_run_id]),
        state=filters.TaskRunFilterState(type=filters.TaskRunFilterStateType(any_=UNFINISHED)),
    )
    for task_run in client.read_task_runs(task_run_filter=unfinished):
        state: Any = State(type=end.type, message=end.message)
        client.set_task_run_state(task_run.id, state, force=True)
