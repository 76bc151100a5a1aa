"""The Prefect flows for system identification: `fit` runs once, and `refit` follows a folder that gains logs."""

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
from rlcore_flows.artifacts import show_refit, show_result
from rlcore_flows.bookkeeping import PartlyFailed, prefect_tags, rlcore_flow
from rlcore_flows.going_on import own_folder, wait_for_earlier_try
from rlcore_flows.training import showing_run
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
    """Estimate a config's physical parameters from logs of the real machine, and return the content of fit.json.

    Args:
        config: A YAML file with a `logs:` section.
        logs: The log files to fit, or folders of them.
        holdout: Log files or folders that are only used to test the fit.
        out: The folder for the fit. The default is a new folder under `root`.
        overrides: Changes to the config, such as `logs.horizon=0.5`.
        root: The folder in which new output folders are made.
        note: A short description, which `rlcore runs` and MLflow show.
        tags: Labels to filter by, each a word or `key=value`.
    """
    labels, folder = Labels.typed(note, tags), own_folder(out, root)
    return _fit_into(*prepare(config, logs, holdout or (), folder, overrides or ()), folder, labels)


def _fit_into(config: RunConfig, logs: list[Path], holdout: list[Path], folder: Path, labels: Labels) -> dict[str, Any]:
    result = fits.write(quote(fits.estimate(config, logs, holdout)), folder, labels)
    result |= fits.track(config, result, folder, prefect_tags())
    show_result("fit", config, [result["summary"], *result["warnings"]], folder, result)
    return result


def _train(config: RunConfig, folder: Path) -> None:
    with showing_run(run := RunFolder(folder)) as watch:
        if run.exists:
            rlcore.resume(folder, stages=STAGES, tags=prefect_tags(), watch=watch)
        else:
            rlcore.run(config, folder, stages=STAGES, tags=prefect_tags(), watch=watch)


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
    """Fit the simulator again if the logs have changed, and retrain the policy if it does badly on the new fit.

    One call is one round, and returns the state in refit.json. The flow run fails, and the policy is kept, if the new
    fit cannot be trusted.

    Args:
        config: A YAML file with a `logs:` section.
        logs: The folder that receives the logs.
        policy: The run whose policy is in use before the first round. Without one, the first round trains a policy.
        bound: The mean return below which the policy is retrained. The default is a little under the return that the
            policy had where it was trained.
        latest: Fit only this many logs, taking the last ones by file name.
        overrides: Changes to the config, such as `max_steps=200000`.
        root: The fits, the runs and refit.json go to a subfolder of this folder, named after the config.
    """
    if latest is not None and latest < 1:
        raise rlcore.InputError(f"latest: it must be at least 1, not {latest}.")
    loaded = rlcore.load_config(config, overrides or ())
    out = Path(root, re.sub(r"[^\w-]+", "-", loaded.name) + "-refit").expanduser().resolve()
    wait_for_earlier_try(out)
    steps = refitting.Steps(
        lambda config, files, folder: _fit_into(config, files, [], folder, Labels()), fits.score, _train
    )
    first = Path(policy).expanduser().resolve() if policy else None
    state = refitting.refit(loaded, Path(logs).expanduser(), out, steps, policy=first, bound=bound, latest=latest)
    get_run_logger().info("Outcome: %s. The current policy is %s.", state["outcome"], state["policy"])
    is_idle = state["outcome"] in ("unchanged", "no logs")
    show_refit(state, out, {} if is_idle else refitting.track_round(loaded, state, out, prefect_tags()))
    if state["outcome"] == "unsound fit":
        raise PartlyFailed(f"The policy stays, since the fit cannot be trusted. {' '.join(state['unsound'])}", state)
    return state
