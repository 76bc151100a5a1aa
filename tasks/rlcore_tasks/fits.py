"""The Prefect tasks of system identification: fitting logs, saving the fit, and scoring a policy on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlcore.config.run_config import RunConfig
from rlcore.fitting.fit import Fit, fit_logs
from rlcore.jobs import refit
from rlcore.jobs.fit_folder import write_fit
from rlcore.jobs.fits import track_fit
from rlcore.runs.labels import Labels
from rlcore_tasks.retries import rlcore_task


@rlcore_task("fit-logs")
def estimate(config: RunConfig, logs: list[Path], holdout: list[Path]) -> Fit:
    """Estimate the config's parameters from `logs`, and test the estimate on the `holdout` logs."""
    return fit_logs(config, logs, holdout)


@rlcore_task("write-fit")
def write(fit: Fit, folder: Path, labels: Labels) -> dict[str, Any]:
    """Write a fit's files into `folder`, and return the content of its fit.json."""
    return write_fit(fit, folder, labels)


@rlcore_task("track-fit")
def track(config: RunConfig, result: Mapping[str, Any], folder: Path, tags: Mapping[str, str]) -> dict[str, Any]:
    """Log the fit in `folder` to MLflow, and return the id and URL of its MLflow run."""
    return track_fit(config, result, folder, tags)


@rlcore_task("score-policy", "score-policy {policy.name}")
def score(policy: Path, config_file: Path | None) -> dict[str, float]:
    """Return the mean and worst-tenth returns of the run `policy` under `config_file`, or else its own config."""
    return refit.score(policy, config_file)
