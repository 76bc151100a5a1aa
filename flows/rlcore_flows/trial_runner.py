"""Runs a study's trials as Prefect tasks, on this machine or on a Dask cluster, under one parent run in MLflow."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from prefect.futures import wait
from prefect.task_runners import ThreadPoolTaskRunner

from rlcore.config.run_config import RunConfig
from rlcore.jobs.studies.cluster import run_on_cluster
from rlcore.jobs.studies.plan import MAX_RUNS, Trial
from rlcore.jobs.studies.results import TITLES, open_parent_run
from rlcore.jobs.studies.trial import Surroundings, run_isolated, tracking_variables
from rlcore.runs.labels import Labels
from rlcore.support.dask_cluster import connected, count_threads
from rlcore.support.files import dated_name
from rlcore.support.process_pool import stop_processes
from rlcore.support.secrets import masked, variables_in
from rlcore.support.threads import CORES, cores
from rlcore_flows.artifacts import show_start
from rlcore_flows.bookkeeping import prefect_tags
from rlcore_tasks.retries import started_task_runs
from rlcore_tasks.runs import train_run


@dataclass(frozen=True)
class TaskRunner:
    """The `Runner` of `rlcore.jobs.studies.driver` that submits each trial as a Prefect task."""

    tasks: ThreadPoolTaskRunner
    surroundings: Surroundings
    workers: int
    """The number of trials at a time on this machine."""
    client: Any
    """The Dask client whose workers train the trials instead, or None."""
    _done: SimpleQueue = field(default_factory=SimpleQueue)

    @property
    def width(self) -> int:
        return count_threads(self.client) if self.client else self.workers

    def submit(self, trial: Trial) -> Any:
        run = partial(run_on_cluster, self.client) if self.client else run_isolated
        future = self.tasks.submit(train_run, {"trial": trial, "surroundings": self.surroundings, "run": run})
        future.add_done_callback(self._done.put)
        return future

    def first_done(self, futures: Sequence[Any]) -> Any:
        while True:
            wait([])  # raises if the flow run has been paused, which must not have to wait for a whole trial
            with suppress(Empty):
                future = self._done.get(timeout=0.5)
                started_task_runs.get().add(str(future.task_run_id))  # it ran in another thread
                return future


@contextmanager
def trial_runner(
    base: RunConfig, key: str, kind: str, out: Path, workers: int | None, dask: str | None, labels: Labels
) -> Iterator[TaskRunner]:
    """Open the study's parent run in MLflow, and yield a runner for its trials. Leaving the block stops any that run.

    `base` is the study's config, `key` its id, `kind` its command and `out` its folder. With a `dask` address the
    trials run on that cluster, and otherwise `workers` at a time on this machine, which share its cores equally.
    """
    workers = workers or cores()
    with connected(dask, variables_in(base.given())) if dask else nullcontext() as client:
        surroundings = _open_study(base, key, kind, out, workers, labels)
        # Threads suffice, since each trial has a process of its own.
        with ThreadPoolTaskRunner[Any](MAX_RUNS if dask else workers) as tasks:
            try:
                yield TaskRunner(tasks, surroundings, workers, client)
            finally:
                stop_processes(surroundings.key)


def _open_study(base: RunConfig, key: str, kind: str, out: Path, workers: int, labels: Labels) -> Surroundings:
    tags = prefect_tags()
    labels.add_to(out)
    labels = Labels.read(out)
    parent = open_parent_run(base.name, key, f"{kind} {dated_name(out)}", masked(labels.for_mlflow()) | tags)
    show_start("study", f"A {TITLES[kind]} of {base.name}.", out, parent)
    if parent["mlflow_run_id"]:
        tags["mlflow.parentRunId"] = parent["mlflow_run_id"]
    variables = tracking_variables() | {CORES: str(max(cores() // workers, 1))}
    return Surroundings(uuid.uuid4().hex, masked(labels.tags) | tags, variables)
