"""The command `rlcore schedule`, which runs a flow at set times."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import rlcore
from rlcore.runs.labels import Labels
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import Note, Overrides, Promote, RequireSuccess, Tags, refuse_given
from rlcore_flows.commands.studies import CURRICULA, Curricula, Seeds
from rlcore_flows.servers.choice import prefect_server


class Job(StrEnum):
    """The flows that `rlcore schedule --flow` can run."""

    TRAIN = "train"
    COMPARE = "compare"
    VALIDATE = "validate"
    REFIT = "refit"


def schedule(
    context: typer.Context,
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG]", help="A preset's name or a YAML file.")] = None,
    cron: Annotated[
        str | None, typer.Option(metavar="FIELDS", help="When to run, as a cron line such as '0 2 * * *'.")
    ] = None,
    every: Annotated[
        str | None, typer.Option(metavar="PERIOD", help="How often to run, such as 30m, 6h or 1d.")
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The time zone, such as Europe/Berlin. Default: this machine's.")
    ] = None,
    job: Annotated[Job, typer.Option("--flow", case_sensitive=False, help="The flow to run.")] = Job.TRAIN,
    name: Annotated[
        str | None, typer.Option(help="The schedule's name. Default: the config's name and the flow.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Each run gets a new folder here.")] = Path("runs"),
    overrides: Overrides = None,
    curricula: Curricula = CURRICULA,
    seeds: Seeds = 5,
    net: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A reward network to validate, or a folder of them.")
    ] = None,
    logs: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder of logs to refit to.")] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run whose policy is in use before the first refit.")
    ] = None,
    require_success: RequireSuccess = None,
    promote: Promote = None,
    bound: Annotated[
        float | None,
        typer.Option(help="The return below which an episode fails, or the mean return below which a refit retrains."),
    ] = None,
    latest: Annotated[int | None, typer.Option(min=1, metavar="N", help="Refit to the last N logs by name.")] = None,
    note: Note = None,
    tags: Tags = None,
    work_pool: Annotated[
        str | None, typer.Option(metavar="POOL", help="Store the schedule for this Prefect work pool, and exit.")
    ] = None,
    show: Annotated[bool, typer.Option("--list", help="List the schedules.")] = False,
    cancel: Annotated[str | None, typer.Option(metavar="NAME", help="Stop a schedule's current run.")] = None,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="Delete a schedule.")] = None,
) -> None:
    """Run training or another flow on a schedule.

    The command stays up and runs the flow until Ctrl-C, which cancels the current run and pauses the schedule. With
    --work-pool it only stores the schedule, and a Prefect worker runs the flow.
    """
    if sum(map(bool, (config, show, cancel, remove))) != 1:
        raise rlcore.InputError("Give a CONFIG to schedule, or one of --list, --cancel and --remove.")
    _refuse_idle_options(context, config, job)
    Labels.typed(note, tags)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "INFO")  # the only sign of life here
    os.environ.setdefault("PREFECT_RUNNER_POLL_FREQUENCY", "3")
    with prefect_server() as server:
        from rlcore_flows import deployments

        if not config:
            server.wait()
            _manage(cancel, remove)
            return
        timing = deployments.make_schedule(cron, every, timezone)
        file = Path(config).expanduser()
        config = str(file.resolve()) if file.is_file() else config
        if job == Job.REFIT:
            flow, own = _prepare_refit(config, overrides or [], logs, policy, bound, latest)
        else:
            flow, own = _prepare(job, config, overrides or [], curricula.split(","), seeds, net or [])
            own |= _gate(require_success, bound, promote)
            own |= {"note": note, "tags": tags} if note or tags else {}
        parameters = own | {"config": config, "overrides": overrides, "root": str(out.resolve())}
        name = name or f"{Path(config).stem}-{job}"
        server.wait()
        deployment = deployments.make_deployment(flow, name, timing, parameters, work_pool)
        deployment_id, times = deployments.apply(deployment)
        terminal.out.print(f"Scheduled '{name}'. Its runs go to {out.resolve()}, and show at {server.ui_url}")
        terminal.out.print(f"The next three times ({timing.timezone}):")
        for time in times:
            terminal.out.print(f"  {time:%a} {time.isoformat(' ', 'seconds')}")
        if work_pool:
            terminal.out.print(f"A worker runs them: prefect worker start --pool {work_pool}")
        else:
            from rlcore_flows.scheduling.runner import Runner

            terminal.out.print("This command runs them. Ctrl-C stops it and pauses the schedule.")
            Runner(server, deployment, deployment_id).serve()


def _refuse_idle_options(context: typer.Context, config: str | None, job: Job) -> None:
    if not config:
        scheduling = context.params.keys() - {"config", "show", "cancel", "remove"}
        refuse_given(context, scheduling, "with --list, --cancel or --remove. It is for scheduling a CONFIG")
    if job != Job.COMPARE:
        refuse_given(context, ("curricula", "seeds"), f"with --flow {job}. It is for --flow compare")
    if job != Job.VALIDATE:
        refuse_given(context, ("net",), f"with --flow {job}. It is for --flow validate")
    if job != Job.REFIT:
        refuse_given(context, ("logs", "policy", "latest"), f"with --flow {job}. It is for --flow refit")
    if job not in (Job.TRAIN, Job.COMPARE):
        refuse_given(context, ("note", "tags"), f"with --flow {job}. It is for --flow train and compare")
    if job != Job.TRAIN:
        gate = "require_success", "promote", *["bound"] * (job != Job.REFIT)
        refuse_given(context, gate, f"with --flow {job}. It is for --flow train")


def _gate(require_success: float | None, bound: float | None, promote: str | None) -> dict[str, Any]:
    from rlcore_flows.training import gate_request

    if gate_request(require_success, bound, promote) is None:
        return {}
    return {"require_success": require_success, "bound": bound, "promote": promote}


def _prepare_refit(
    config: str, overrides: list[str], logs: Path | None, policy: Path | None, bound: float | None, latest: int | None
) -> tuple[Any, dict[str, Any]]:
    from rlcore.jobs.refit import require_refittable
    from rlcore.training.checks.check import check
    from rlcore_flows.fits import refit

    if logs is None:
        raise rlcore.InputError("--flow refit needs --logs, the folder to watch.")
    require_refittable(rlcore.load_config(config, overrides), logs, policy, bound)
    first = policy and str(policy.resolve())
    check(rlcore.load_config(rlcore.load_config(config, overrides), {"warm_start": first} if first else {}))
    return refit, {"logs": str(logs.resolve()), "policy": first, "bound": bound, "latest": latest}


def _prepare(
    job: Job, config: str, overrides: list[str], curricula: list[str], seeds: int, nets: list[Path]
) -> tuple[Any, dict[str, Any]]:
    """Return the flow for `job` and the parameters that only it takes.

    The config is checked now, so that a mistake does not wait for the first scheduled run to show.
    """
    from rlcore.training.checks.check import check

    if job == Job.VALIDATE:
        from rlcore.jobs.rewards import configs_to_validate
        from rlcore_flows.rewards import validate_rewards

        paths = [str(net.resolve()) for net in nets]
        configs_to_validate(config, paths, overrides)
        return validate_rewards, {"nets": paths}
    if job == Job.COMPARE:
        from rlcore.jobs.studies.plan import plan_comparison
        from rlcore_flows.studies import compare

        for variant in plan_comparison(config, curricula, seeds, Path(), overrides).variants.values():
            check(variant)
        return compare, {"curricula": curricula, "seeds": seeds}
    from rlcore_flows.training import train

    check(rlcore.load_config(config, overrides))
    return train, {}


def _manage(cancel: str | None, remove: str | None) -> None:
    from rlcore_flows import deployments

    if cancel:
        terminal.out.print(f"Cancelling {deployments.cancel(cancel)} runs. Retrying one from Prefect's UI resumes it.")
    elif remove:
        deployments.remove(remove)
        terminal.out.print(f"Removed '{remove}'. Its run folders are kept.")
    elif rows := deployments.list_deployments():
        terminal.show_table(rows)
    else:
        terminal.out.print("There are no schedules.")
