"""The flows that fit the simulator to logs: once, and whenever a folder has new ones."""

import re
from pathlib import Path
from typing import Any

from prefect import get_run_logger
from prefect.utilities.annotations import quote

import rlcore
from rlcore.config.run_config import RunConfig
from rlcore.jobs import refit as refitting
from rlcore.jobs.fits import prepare
from rlcore.runs.folder import RunFolder
from rlcore.runs.labels import Labels
from rlcore_flows.bookkeeping import PartlyFailed, default_folder, name_mlflow_run, prefect_tags, rlcore_flow
from rlcore_tasks import fits
from rlcore_tasks.training import STAGES


@rlcore_flow("fit")
def fit(
    config: str,
    logs: list[str],
    holdout: list[str] | None = None,
    out: str | None = None,
    overrides: list[str] | None = None,
    root: str = "runs",
    note: str | None = None,
    tags: list[str] | None = None,
) -> dict[str, Any]:
    """Fit a config's parameters to logs of the real machine.

    Args:
        config: A YAML file with a `logs:` section.
        logs: Files to fit, or folders of them.
        holdout: Files or folders that only test the fit.
        out: Where the fit goes. The default is a new folder under `root`.
        overrides: Settings such as `logs.horizon=0.5`.
        root: Where new folders are made.
        note: A few words to find the fit by.
        tags: Each a word or `key=value`.
    """
    labels, folder = Labels.typed(note, tags), Path(out or default_folder(root)).expanduser()
    result = _fit_into(*prepare(config, logs, holdout or (), folder, overrides or ()), folder, labels)
    name_mlflow_run(result["mlflow_run_id"], result["mlflow_url"])
    return result


def _fit_into(config: RunConfig, logs: list[Path], holdout: list[Path], folder: Path, labels: Labels) -> dict[str, Any]:
    result = fits.write(quote(fits.estimate(config, logs, holdout)), folder, labels)
    return result | fits.track(config, result, folder, prefect_tags())


def _train(config: RunConfig, folder: Path) -> None:
    if RunFolder(folder).exists:
        rlcore.resume(folder, stages=STAGES, tags=prefect_tags())
    else:
        rlcore.run(config, folder, stages=STAGES, tags=prefect_tags())


@rlcore_flow("refit")
def refit(
    config: str,
    logs: str,
    policy: str | None = None,
    bound: float | None = None,
    latest: int | None = None,
    overrides: list[str] | None = None,
    root: str = "runs",
) -> dict[str, Any]:
    """Refit if the logs have changed, test the current policy on that fit, and retrain it if it falls short.

    Args:
        config: A YAML file with a `logs:` section.
        logs: The folder to watch.
        policy: The run whose policy is in use at first. Without one, the first round trains it.
        bound: The mean return that is good enough. The default is nearly what the policy had where it was trained.
        latest: Fit only so many logs, the last by name.
        overrides: Settings such as `max_steps=200000`.
        root: The fits, the runs and refit.json go to a folder here, named after the config.
    """
    if latest is not None and latest < 1:
        raise rlcore.InputError(f"latest: it must be at least 1, not {latest}.")
    loaded = rlcore.load_config(config, overrides or ())
    out = Path(root, re.sub(r"[^\w-]+", "-", loaded.name) + "-refit").expanduser().resolve()
    steps = refitting.Steps(
        lambda config, files, folder: _fit_into(config, files, [], folder, Labels()), fits.score, _train
    )
    first = Path(policy).expanduser().resolve() if policy else None
    state = refitting.refit(loaded, Path(logs).expanduser(), out, steps, policy=first, bound=bound, latest=latest)
    get_run_logger().info("Outcome: %s. The current policy is %s.", state["outcome"], state["policy"])
    if state["outcome"] not in ("unchanged", "no logs"):
        tracked = refitting.track_round(loaded, state, out, prefect_tags())
        name_mlflow_run(tracked["mlflow_run_id"], tracked["mlflow_url"])
    if state["outcome"] == "unsound fit":
        raise PartlyFailed(f"The policy stays, since the fit cannot be trusted. {' '.join(state['unsound'])}", state)
    return state
