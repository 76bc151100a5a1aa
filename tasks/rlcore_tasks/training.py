"""The four stages of a training iteration as Prefect tasks: train, sample, solve and evaluate."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import Task
from prefect.runtime import task_run
from prefect.states import Completed
from prefect.utilities.annotations import quote

from rlcore.learners import Budget
from rlcore.training import stages
from rlcore.training.job import Job
from rlcore.training.stages import Attempt, Solution, Stages
from rlcore_tasks.retries import recording_crash, rlcore_task, unwrap


def _run_name() -> str:
    job = task_run.parameters["job"]
    job, task = job.unwrap() if isinstance(job, quote) else job, task_run.task_name
    if task == "sample-rollouts" and job.attempt == 0:
        return f"{task} {job.iteration}, last accepted policy"
    return f"{task} {job.iteration}" + (f", attempt {job.attempt}" if job.attempt > 1 else "")


def _shown(attempt: Attempt) -> Any:
    """Give a poor attempt a completed state named `PoorAttempt`, so that it stands out in Prefect's UI."""
    return Completed(name="PoorAttempt", message=attempt.fault, data=attempt) if attempt.fault else attempt


@rlcore_task("train-subroutine", _run_name)
def train_subroutine(job: Job, start: Path | None, budget: Budget) -> Attempt:
    """Train the learner for `budget`, starting from the weights in the file `start`."""
    with recording_crash(job.folder):
        return _shown(stages.train(job, start, budget))


@rlcore_task("sample-rollouts", _run_name)
def sample_rollouts(job: Job, attempt: Attempt) -> Attempt:
    """Play episodes with an attempt's policy under the current parameter distribution, and score the attempt."""
    with recording_crash(job.folder):
        sampled = stages.score_attempt(job, attempt)
    return _shown(sampled) if job.attempt else sampled


@rlcore_task("solve-spdr", _run_name)
def solve_spdr(job: Job, attempt: Attempt) -> Solution:
    """Update the curriculum, of whatever kind, from the episodes sampled for the accepted attempt."""
    with recording_crash(job.folder):
        return stages.solve(job, attempt)


@rlcore_task("evaluate", _run_name)
def evaluate(job: Job, weights: Path, final: bool) -> dict[str, float]:
    """Evaluate the policy in the file `weights` on the target distribution, and return the metrics.

    `final` selects the larger evaluation at the end of the run.
    """
    with recording_crash(job.folder):
        return stages.evaluate(job, weights, final)


def _as_stage(stage: Task) -> Callable[..., Any]:
    def call(job: Job, *arguments: Any) -> Any:
        # `quote` keeps Prefect from walking through the job's whole config at every call.
        return unwrap(stage(quote(job), *arguments))

    return call


STAGES = Stages(_as_stage(train_subroutine), _as_stage(sample_rollouts), _as_stage(solve_spdr), _as_stage(evaluate))
"""The stages to pass to `rlcore.run` or `rlcore.resume` inside a flow, so that each call becomes a task run."""
