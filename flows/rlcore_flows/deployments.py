"""rlcore's flows as Prefect deployments: making, listing, cancelling and removing them."""

import re
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from prefect import Flow, get_client, schedules
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling
from tzlocal import get_localzone_name

from rlcore.errors import InputError, suggest
from rlcore_flows.bookkeeping import close_abandoned_runs

TAG = "rlcore"
SHORTEST_SECONDS = 5
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def make_schedule(cron: str | None, every: str | None, timezone: str | None) -> schedules.Schedule:
    if (cron is None) == (every is None):
        raise InputError("Give either --cron '0 2 * * *' or --every 6h.")
    timezone = timezone or get_localzone_name() or "UTC"
    try:
        ZoneInfo(timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"--timezone: '{timezone}' is unknown. Use a name such as Europe/Berlin or UTC.") from None
    if cron is not None:
        try:
            return schedules.Cron(cron, timezone=timezone)
        except ValueError:
            raise InputError(f"--cron: '{cron}' is not five fields such as '0 2 * * *'.") from None
    parts = re.fullmatch(
        r"(\d{1,8}(?:\.\d+)?) ?([smhdw]?|(?:sec|second|min|minute|hr|hour|day|week)s?)", str(every).strip().lower()
    )
    if not parts or (seconds := float(parts[1]) * _UNITS[parts[2][:1] or "s"]) < SHORTEST_SECONDS:
        raise InputError(f"--every: '{every}' is not a period of at least {SHORTEST_SECONDS}s, such as 30m, 6h or 1d.")
    return schedules.Interval(timedelta(seconds=seconds), timezone=timezone)


def make_deployment(
    flow: Flow, name: str, schedule: schedules.Schedule, parameters: dict[str, Any], work_pool: str | None
) -> RunnerDeployment:
    if not re.fullmatch(r"[^/%&><]+", name):
        raise InputError(f"--name: '{name}' may not be empty or have any of / % & > <.")
    with get_client(sync_client=True) as client:
        close_abandoned_runs(client)  # frees the slot of a run that was killed
        try:
            if work_pool:
                client.read_work_pool(work_pool)
        except ObjectNotFound:
            raise InputError(
                f"--work-pool: make it first, with `prefect work-pool create {work_pool} --type process`."
            ) from None
    return RunnerDeployment.from_flow(
        flow,
        name,
        schedule=schedule,
        parameters=parameters,
        tags=[TAG],
        work_pool_name=work_pool,
        paused=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
        # A run that falls due while the last one is still going is dropped, not queued.
        concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW),
    )


def list_deployments() -> list[dict[str, Any]]:
    def when(entry: Any) -> str:
        rule = entry.schedule
        return f"{getattr(rule, 'cron', None) or f'every {rule.interval}'} ({rule.timezone})"

    with get_client(sync_client=True) as client:
        return [
            {
                "name": deployment.name,
                "flow": client.read_flow(deployment.flow_id).name,
                "config": deployment.parameters.get("config"),
                "when": ", ".join(map(when, deployment.schedules)),
                "state": "paused" if deployment.paused else "active",
            }
            for deployment in _ours(client)
        ]


def cancel(name: str) -> int:
    """Ask the deployment's unfinished runs to stop; returns how many."""
    with get_client(sync_client=True) as client:
        active = filters.FlowRunFilterState(
            type=filters.FlowRunFilterStateType(any_=[StateType.RUNNING, StateType.PENDING])
        )
        of_it = filters.FlowRunFilterDeploymentId(any_=[deployment.id for deployment in _named(client, name)])
        runs = client.read_flow_runs(flow_run_filter=filters.FlowRunFilter(state=active, deployment_id=of_it))
        for run in runs:
            client.set_flow_run_state(run.id, Cancelling())
    return len(runs)


def remove(name: str) -> None:
    with get_client(sync_client=True) as client:
        for deployment in _named(client, name):
            client.delete_deployment(deployment.id)


def _ours(client: SyncPrefectClient) -> list[DeploymentResponse]:
    return client.read_deployments(
        deployment_filter=filters.DeploymentFilter(tags=filters.DeploymentFilterTags(all_=[TAG]))
    )


def _named(client: SyncPrefectClient, name: str) -> list[DeploymentResponse]:
    ours = _ours(client)
    if not (found := [deployment for deployment in ours if deployment.name == name]):
        raise InputError(f"There is no schedule '{name}'. {suggest(name, [deployment.name for deployment in ours])}")
    return found
