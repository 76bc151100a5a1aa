"""The Prefect tasks that work on a whole run: training one trial of a study, evaluating and promoting."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlcore.evaluation.assessment import Assessment
from rlcore.evaluation.request import Request
from rlcore.jobs.policies import EvaluationSetup, assess_one
from rlcore.jobs.promotion import promote_run
from rlcore.jobs.runs import evaluate_run
from rlcore.jobs.studies.plan import Trial
from rlcore.jobs.studies.trial import Surroundings
from rlcore.runs.crashes import why_it_crashed
from rlcore.runs.folder import RunFolder
from rlcore.runs.policy_sources import PolicySource
from rlcore_tasks.retries import recording_crash, rlcore_task


@rlcore_task("train-run", "train-run {trial.folder.name}")
def train_run(trial: Trial, surroundings: Surroundings, run: Callable[..., dict[str, Any]]) -> dict[str, Any]:
    """Train one trial of a study, and return its result on the held-out episodes.

    `run(trial, surroundings)` does so in another process, on this machine or on a cluster.
    """
    folder = RunFolder(trial.folder)
    # A crash that ended the run's training is recorded when the next try resumes the run.
    with recording_crash(folder, unless=lambda: why_it_crashed(folder)):
        return run(trial, surroundings)


@rlcore_task("evaluate-run")
def evaluate(run: str, request: Request, out: str | None) -> dict[str, Any]:
    """Evaluate the policy of the run folder `run` as `request` says, and return the results."""
    return evaluate_run(run, request, out)


@rlcore_task("evaluate-policy", "evaluate-policy {policy}")
def evaluate_policy(setup: EvaluationSetup, policy: PolicySource, out: Path) -> Assessment:
    """Evaluate one of several policies under a shared `setup`, and write its results into `out`."""
    return assess_one(setup, policy, out)


@rlcore_task("promote-run")
def promote(run: str, alias: str, request: Request, results: dict[str, Any]) -> dict[str, Any]:
    """Move an MLflow `MODEL@ALIAS` to the run if its `results` pass and are no worse than the current holder's."""
    return promote_run(run, alias, request, results)
