"""The flows that compare curricula and sweep settings."""

import uuid
from pathlib import Path
from typing import Any

from prefect.futures import as_completed
from prefect.task_runners import ThreadPoolTaskRunner

from rlcore.errors import describe
from rlcore.studies.plan import Study, Trial, plan_comparison, plan_sweep
from rlcore.studies.results import conclude, open_parent_run
from rlcore.studies.trial import Surroundings, finished_result, stop_processes, tracking_variables
from rlcore.support.home import redact
from rlcore.support.threads import CORES, cores
from rlcore_flows.bookkeeping import PartlyFailed, default_folder, name_mlflow_run, prefect_tags, rlcore_flow
from rlcore_flows.cluster import dask_runner
from rlcore_flows.commands.studies import require_usable_workers
from rlcore_flows.commands.terminal import err
from rlcore_tasks.retries import started_task_runs
from rlcore_tasks.runs import train_run


@rlcore_flow("compare")
def compare(
    config: str,
    curricula: tuple[str, ...] = ("spdr", "uniform", "nominal"),
    seeds: int = 5,
    out: str | None = None,
    overrides: list[str] | None = None,
    workers: int | None = None,
    dask: str | None = None,
    root: str = "runs",
) -> dict[str, Any]:
    """Train under each curriculum with equal steps, and say whether the first beat the others.

    Args:
        config: A preset's name or a YAML file.
        curricula: The first is compared with each of the rest.
        seeds: Runs of each.
        out: The study's folder; what it already holds is not run again. The default is a new one under `root`.
        overrides: Settings such as `max_steps=1e5`, or `adr.step=0.1` for one curriculum.
        workers: Runs at a time on this machine. The default is one for each core.
        dask: A Dask scheduler's address, to run there instead.
        root: Where new folders are made.
    """
    folder = Path(out or default_folder(root)).expanduser().resolve()
    return _carry_out(plan_comparison(config, curricula, seeds, folder, overrides or ()), workers, dask)


@rlcore_flow("sweep")
def sweep(
    config: str,
    grid: list[str],
    seeds: int = 3,
    out: str | None = None,
    overrides: list[str] | None = None,
    workers: int | None = None,
    dask: str | None = None,
    root: str = "runs",
) -> dict[str, Any]:
    """Train every combination in `grid`, whose entries read `key=value,value`, and rank them. See `compare`."""
    folder = Path(out or default_folder(root)).expanduser().resolve()
    return _carry_out(plan_sweep(config, grid, seeds, folder, overrides or ()), workers, dask)


def _carry_out(study: Study, workers: int | None, dask: str | None) -> dict[str, Any]:
    require_usable_workers(workers, dask)
    key, trials = study.open()
    workers = workers or cores()
    # Threads suffice, since each trial has a process of its own.
    runner = dask_runner(dask, study.out, study.base.folder) if dask else ThreadPoolTaskRunner(workers)
    tags = prefect_tags()
    parent = open_parent_run(study, key, tags)
    name_mlflow_run(parent["mlflow_run_id"], parent["mlflow_url"])
    if parent["mlflow_run_id"]:
        tags["mlflow.parentRunId"] = parent["mlflow_run_id"]
    share = {CORES: str(1 if dask else max(cores() // workers, 1))}
    surroundings = Surroundings(uuid.uuid4().hex, tags, tracking_variables() | share)
    results = conclude(study, key, trials, _run_missing(trials, runner, surroundings))
    if any("error" in run for run in results["runs"]):
        raise PartlyFailed(results["verdict"][-1], results)
    return results


def _run_missing(trials: list[Trial], runner: Any, surroundings: Surroundings) -> list[Any]:
    """Each trial's result, or why it has none."""
    outcomes: list[Any] = [finished_result(trial) for trial in trials]
    err.print(f"{outcomes.count(None)} of {len(trials)} runs to do.")
    with runner:
        try:
            futures = {
                runner.submit(train_run, {"trial": trial, "surroundings": surroundings}): index
                for index, trial in enumerate(trials)
                if outcomes[index] is None
            }
            for future in as_completed(list(futures)):
                index = futures[future]
                started_task_runs.get().add(str(future.task_run_id))  # it may have run in another process
                try:
                    outcomes[index] = future.result()
                    news = f"held-out return {outcomes[index]['mean']:.4g}"
                except Exception as error:
                    outcomes[index] = redact(describe(error))
                    news = f"failed. {outcomes[index]}"
                err.print(f"[{len(trials) - outcomes.count(None)}/{len(trials)}] {trials[index].folder.name}: {news}")
        finally:
            stop_processes(surroundings.key)
    return outcomes
