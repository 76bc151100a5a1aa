"""The loop's stages as tasks."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Task
from prefect.runtime import task_run
from prefect.states import Completed
from prefect.utilities.annotations import quote

from rlcore.learners import Budget
from rlcore.training import stages
from rlcore.training.stages import Attempt, Job, Solution, Stages
from rlcore_tasks.head_start import NAMES, run_name
from rlcore_tasks.retries import rlcore_task, unwrap


def _run_name() -> str:
    job = task_run.parameters["job"]
    return run_name(str(task_run.task_name), job.unwrap() if isinstance(job, quote) else job)


def _shown(attempt: Attempt) -> Any:
    """A poor attempt is no failure of the task, but it gets a state of its own in the UI."""
    return Completed(name="PoorAttempt", message=attempt.fault, data=attempt) if attempt.fault else attempt


@rlcore_task(NAMES["train"], _run_name)
def train_subroutine(job: Job, start: Path | None, budget: Budget) -> Attempt:
    return _shown(stages.train(job, start, budget))


@rlcore_task(NAMES["sample"], _run_name)
def sample_rollouts(job: Job, attempt: Attempt) -> Attempt:
    sampled = stages.score_attempt(job, attempt)
    return _shown(sampled) if job.attempt else sampled


@rlcore_task(NAMES["solve"], _run_name)
def solve_spdr(job: Job, attempt: Attempt) -> Solution:
    return stages.solve(job, attempt)


@rlcore_task(NAMES["evaluate"], _run_name)
def evaluate(job: Job, weights: Path, final: bool) -> dict[str, float]:
    return stages.evaluate(job, weights, final)


def _as_stage(stage: Task) -> Callable[..., Any]:
    def call(job: Job, *arguments: Any) -> Any:
        # `quote` keeps Prefect from walking through the job's whole config at every call.
        return unwrap(stage(quote(job), *arguments))

    return call


STAGES = Stages(_as_stage(train_subroutine), _as_stage(sample_rollouts), _as_stage(solve_spdr), _as_stage(evaluate))
