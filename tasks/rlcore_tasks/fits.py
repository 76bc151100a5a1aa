"""The steps of a fit, and judging a policy on one."""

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
    return fit_logs(config, logs, holdout)


@rlcore_task("write-fit")
def write(fit: Fit, folder: Path, labels: Labels) -> dict[str, Any]:
    return write_fit(fit, folder, labels)


@rlcore_task("track-fit")
def track(config: RunConfig, result: Mapping[str, Any], folder: Path, tags: Mapping[str, str]) -> dict[str, Any]:
    return track_fit(config, result, folder, tags)


@rlcore_task("score-policy", "score-policy {policy.name}")
def score(policy: Path, config_file: Path | None) -> dict[str, float]:
    return refit.score(policy, config_file)
