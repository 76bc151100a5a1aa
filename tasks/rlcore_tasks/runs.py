"""Tasks that take a whole run: one trial of a study, or one evaluation."""

from typing import Any

from rlcore.evaluation.assessment import Request
from rlcore.jobs.runs import evaluate_run
from rlcore.studies.plan import Trial
from rlcore.studies.trial import Surroundings, run_isolated
from rlcore_tasks.retries import rlcore_task


@rlcore_task("train-run", "train-run {trial.folder.name}")
def train_run(trial: Trial, surroundings: Surroundings) -> dict[str, Any]:
    return run_isolated(trial, surroundings)


@rlcore_task("evaluate-run")
def evaluate(run: str, request: Request, out: str | None) -> dict[str, Any]:
    return evaluate_run(run, request, out)
