"""Creates, lists, cancels and removes the Prefect deployments behind `rlcore schedule`.

A deployment is Prefect's stored record of a flow, its parameters and its schedule.
"""

import os
import re
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import Flow, get_client, schedules
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import DeploymentSort, FlowRunSort
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelling

from rlcore.config.run_config import parse_overrides
from rlcore.errors import InputError, suggest
from rlcore.support.secrets import texts_in
from rlcore_flows.abandoned import close_abandoned_runs
from rlcore_flows.paging import every_page
from rlcore_flows.scheduling.timing import cron_schedule, interval_schedule, known_timezone, next_times

TAG = "rlcore"


def make_schedule(cron: str | None, every: str | None, timezone: str | None) -> schedules.Schedule:
    """Return the Prefect schedule for either a `cron` line or a period such as `6h` in `every`.

    `timezone` is a name such as `Europe/Berlin`, and defaults to this machine's.
    """
    if (cron is None) == (every is None):
        raise InputError("Give either --cron '0 2 * * *' or --every 6h.")
    zone = known_timezone(timezone)
    return interval_schedule(str(every), zone) if cron is None else cron_schedule(cron, zone)


def make_deployment(
    flow: Flow, name: str, schedule: schedules.Schedule, parameters: dict[str, Any], work_pool: str | None
) -> RunnerDeployment:
    """Return a deployment that runs `flow` with these parameters on a schedule. `apply` stores it.

    With a `work_pool`, that pool's workers run the flow. Without one, `rlcore_flows.scheduling.runner` does.
    """
    if not re.fullmatch(r"[^/%&><]+", name):
        raise InputError(f"--name: '{name}' may not be empty or have any of / % & > <.")
    with get_client(sync_client=True) as client:
        close_abandoned_runs(client)  # frees the slot of a run that was killed
        try:
            template = client.read_work_pool(work_pool).base_job_template if work_pool else None
        except ObjectNotFound:
            raise InputError(
                f"--work-pool: make it first, with `prefect work-pool create {work_pool} --type process`."
            ) from None
    # A run that falls due while the last one is still going is dropped, not queued. Without a pool our own
    # runner sees to that, because Prefect ends a run whose lease on the limit it cannot renew.
    one_at_a_time = ConcurrencyLimitConfig(limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW)
    return RunnerDeployment.from_flow(
        flow,
        name,
        schedule=schedule,
        parameters=parameters,
        tags=[TAG],
        work_pool_name=work_pool,
        job_variables=None if template is None else _working_folder(template, parameters),
        paused=False,
        entrypoint_type=EntrypointType.MODULE_PATH,
        concurrency_limit=one_at_a_time if work_pool else None,
    )


def _working_folder(template: dict[str, Any], parameters: dict[str, Any]) -> dict[str, str]:
    """Return the job variables that make a pool's worker resolve relative paths from this working folder.

    If the pool has no `working_dir` variable, an override that holds a relative path is refused.
    """
    if "working_dir" in template.get("variables", {}).get("properties", {}):
        return {"working_dir": str(Path.cwd())}
    for key, value in parse_overrides(parameters.get("overrides") or ()).items():
        for text in texts_in(value):
            if text and not Path(text).is_absolute() and os.path.exists(text):  # noqa: PTH110 - it may be long
                raise InputError(f"--set {key}: this pool's jobs do not run here. Write {Path(text).resolve()}.")
    return {}


def apply(deployment: RunnerDeployment) -> tuple[UUID, list[datetime]]:
    """Store the deployment, replacing one of the same name, and return its id and its next three times."""
    deployment_id = cast(UUID, deployment.apply())
    now = datetime.now(UTC)
    with get_client(sync_client=True) as client:
        # The scheduler makes its round only every few seconds, and would miss a time before that.
        client.request(
            "POST",
            "/deployments/{id}/schedule",
            path_params={"id": deployment_id},
            json={"start_time": now.isoformat()},
        )
        (stored,) = client.read_deployment_schedules(deployment_id)
        # A round that overlaps the change plans runs of the old schedule, with its times and parameters.
        for run in client.get_scheduled_flow_runs_for_deployments([deployment_id]):
            by = run.created_by
            if by and by.type == "SCHEDULE" and by.id != stored.id and not run.run_count:
                client.delete_flow_run(run.id)
    return deployment_id, next_times(stored.schedule, now)


def list_deployments() -> list[dict[str, Any]]:
    """Return the name, flow, config, schedule and state of each of rlcore's deployments, sorted by name."""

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
    """Ask the pending and running flow runs of the deployment `name` to stop, and return how many there were."""
    with get_client(sync_client=True) as client:
        active = filters.FlowRunFilterState(
            type=filters.FlowRunFilterStateType(any_=[StateType.RUNNING, StateType.PENDING])
        )
        of_it = filters.FlowRunFilterDeploymentId(any_=[deployment.id for deployment in _named(client, name)])
        wanted = filters.FlowRunFilter(state=active, deployment_id=of_it)
        runs = every_page(partial(client.read_flow_runs, flow_run_filter=wanted, sort=FlowRunSort.ID_DESC))
        for run in runs:
            client.set_flow_run_state(run.id, Cancelling())
    return len(runs)


def remove(name: str) -> None:
    """Delete the deployment `name` from the server. The folders of its runs are kept."""
    with get_client(sync_client=True) as client:
        for deployment in _named(client, name):
            client.delete_deployment(deployment.id)


def _ours(client: SyncPrefectClient) -> list[DeploymentResponse]:
    tagged = filters.DeploymentFilter(tags=filters.DeploymentFilterTags(all_=[TAG]))
    found = every_page(partial(client.read_deployments, deployment_filter=tagged, sort=DeploymentSort.CREATED_DESC))
    return sorted(found, key=lambda deployment: deployment.name)


def _named(client: SyncPrefectClient, name: str) -> list[DeploymentResponse]:
    ours = _ours(client)
    if not (found := [deployment for deployment in ours if deployment.name == name]):
        raise InputError(f"There is no schedule '{name}'. {suggest(name, [deployment.name for deployment in ours])}")
    return found
