"""Tasks that take a whole run: one trial of a study, or one evaluation."""

from typing import Any

from prefect import task

from rlcore.evaluation.assessment import Request
from rlcore.run_jobs import evaluate_run
from rlcore.studies.plan import Trial
from rlcore.studies.trial import Surroundings, run_isolated
from rlcore_tasks.policy import RETRIED


@task(name="train-run", task_run_name="train-run {trial.folder.name}", **RETRIED)
def train_run(trial: Trial, surroundings: Surroundings) -> dict[str, Any]:
    return run_isolated(trial, surroundings)


@task(name="evaluate-run", **RETRIED)
def evaluate(run: str, request: Request, out: str | None) -> dict[str, Any]:
    return evaluate_run(run, request, out)
