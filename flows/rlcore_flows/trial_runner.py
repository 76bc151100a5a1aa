"""Runs a study's trials as Prefect tasks, on this machine or on a Dask cluster, under one parent run in MLflow."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from prefect.futures import wait
from prefect.task_runners import ThreadPoolTaskRunner

from rlcore.config.run_config import RunConfig
from rlcore.jobs.studies.plan import Trial
from rlcore.jobs.studies.results import TITLES, open_parent_run
from rlcore.jobs.studies.trial import Surroundings, stop_processes, tracking_variables
from rlcore.runs.labels import Labels
from rlcore.support.files import dated_name
from rlcore.support.secrets import masked
from rlcore.support.threads import CORES, cores
from rlcore_flows.artifacts import show_start
from rlcore_flows.bookkeeping import prefect_tags
from rlcore_flows.cluster import dask_runner, without_credentials
from rlcore_tasks.retries import started_task_runs
from rlcore_tasks.runs import train_run


@dataclass(frozen=True)
class TaskRunner:
    """The `Runner` of `rlcore.jobs.studies.driver` that submits each trial as a Prefect task."""

    tasks: Any
    """The Prefect task runner: a pool of threads, or Dask's."""
    surroundings: Surroundings
    workers: int | None
    """The number of trials at a time on this machine, or None on Dask, whose workers may come and go."""
    _done: SimpleQueue = field(default_factory=SimpleQueue)

    @property
    def width(self) -> int:
        return self.workers or max(sum(self.tasks.client.nthreads().values()), 1)

    def submit(self, trial: Trial) -> Any:
        future = self.tasks.submit(train_run, {"trial": trial, "surroundings": self.surroundings})
        future.add_done_callback(self._done.put)
        return future

    def first_done(self, futures: Sequence[Any]) -> Any:
        while True:
            wait([])  # raises if the flow run has been paused, which must not have to wait for a whole trial
            with suppress(Empty):
                future = self._done.get(timeout=0.5)
                started_task_runs.get().add(str(future.task_run_id))  # it may have run in another process
                return future


@contextmanager
def trial_runner(
    base: RunConfig, key: str, kind: str, out: Path, workers: int | None, dask: str | None, labels: Labels
) -> Iterator[TaskRunner]:
    """Open the study's parent run in MLflow, and yield a runner for its trials. Leaving the block stops any that run.

    `base` is the study's config, `key` its id, `kind` its command and `out` its folder. With a `dask` address the
    trials run on that cluster, and otherwise `workers` at a time on this machine, which share its cores equally.
    """
    workers = None if dask else workers or cores()
    tracking = tracking_variables()
    # Threads suffice, since each trial has a process of its own.
    tasks = dask_runner(dask, out, base, tracking) if dask else ThreadPoolTaskRunner(workers)
    tags = prefect_tags()
    labels.add_to(out)
    labels = Labels.read(out)
    parent = open_parent_run(base.name, key, f"{kind} {dated_name(out)}", masked(labels.for_mlflow()) | tags)
    show_start("study", f"A {TITLES[kind]} of {base.name}.", out, parent)
    if parent["mlflow_run_id"]:
        tags["mlflow.parentRunId"] = parent["mlflow_run_id"]
    share = {CORES: str(max(cores() // workers, 1) if workers else 1)}
    variables = (without_credentials(tracking) if dask else tracking) | share
    surroundings = Surroundings(uuid.uuid4().hex, masked(labels.tags) | tags, variables)
    with tasks:
        try:
            yield TaskRunner(tasks, surroundings, workers)
        finally:
            stop_processes(surroundings.key)
