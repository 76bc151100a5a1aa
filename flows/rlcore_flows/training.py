"""The Prefect flow that trains a policy. Each stage of each iteration is a task, which is retried if it crashes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import get_run_logger

import rlcore
from rlcore.evaluation.reports.report import findings
from rlcore.evaluation.request import Request
from rlcore.jobs.promotion import require_promotable
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.runs.labels import Labels
from rlcore.runs.overview import overview
from rlcore.training.loop import Summary, Watcher
from rlcore.training.opening import require_own_config, require_own_seed
from rlcore_flows.artifacts import show_run, show_start
from rlcore_flows.bookkeeping import prefect_tags, rlcore_flow
from rlcore_flows.commands.progress import watcher
from rlcore_flows.evaluation import evaluated_run, gated
from rlcore_flows.going_on import has_run_before, own_folder
from rlcore_tasks.training import STAGES


@rlcore_flow("train")
def train(
    config: str | None = None,
    out: str | None = None,
    seed: int | None = None,
    overrides: list[str] | None = None,
    root: str = "runs",
    require_success: float | None = None,
    bound: float | None = None,
    promote: str | None = None,
    note: str | None = None,
    tags: list[str] | None = None,
    require_same_code: bool = False,
) -> dict[str, Any]:
    """Train a policy under a curriculum, or resume a run, and return the content of the run's summary.json.

    Args:
        config: A preset's name or a YAML file. Leave it out to resume the run in `out`.
        out: The run folder. The default is a new folder under `root`.
        seed: A seed to use instead of the config's. A run that is resumed must have this seed already.
        overrides: Changes to the config, such as `learner.learning_rate=1e-3`.
        root: The folder in which new run folders are made.
        require_success: A success rate between 0 and 1. The flow run fails unless new episodes on the target
            distribution show, with 95% confidence, that the trained policy reaches it.
        bound: The return below which an episode counts as a failure for `require_success`.
        promote: `MODEL@ALIAS` in MLflow's model registry. The alias moves to this run if the run passes and is no worse
            than the one that has the alias now.
        note: A short description, which `rlcore runs` and MLflow show.
        tags: Labels to filter by, each a word or `key=value`.
        require_same_code: Refuse to resume or retry if the user's code has changed since the run last trained.
    """
    gate = gate_request(require_success, bound, promote)
    if not (config or out):
        raise rlcore.InputError("Give `config` to start a run, or `out` alone to resume one.")
    labels, folder = Labels.typed(note, tags), RunFolder(own_folder(out, root, "`rlcore resume {}`"))
    summary = _train(config, seed, overrides, folder, labels, require_same_code)
    if gate is None:
        return summary
    results = evaluated_run(str(folder.path), gate, None, promote)
    verdict = [*findings(results), *([results["promotion"]["verdict"]] if promote else [])]
    get_run_logger().info(" ".join(verdict))
    return gated(summary | {key: results.get(key) for key in ("failure_rate", "passed", "promotion")})


def gate_request(require_success: float | None, bound: float | None, promote: str | None) -> Request | None:
    """Return the evaluation that checks `require_success` after training, or None if no success rate is required.

    Raises InputError if `bound` or `promote` is given without a success rate.
    """
    request = Request(points=0, bound=bound, require_success=require_success)
    require_promotable(promote, request)
    if require_success is None and bound is not None:
        raise rlcore.InputError("--bound says what fails for --require-success, which is not given.")
    request.require_possible(0)
    return None if require_success is None else request


def _train(
    config: str | None,
    seed: int | None,
    overrides: list[str] | None,
    folder: RunFolder,
    labels: Labels,
    require_same_code: bool,
) -> Summary:
    with showing_run(folder) as watch:
        options: dict[str, Any] = {"stages": STAGES, "watch": watch, "progress": False}
        options |= {"tags": labels.tags | prefect_tags(), "note": labels.note}
        if config is None:
            require_own_seed(folder, seed)
            return dict(rlcore.resume(folder.path, overrides or (), require_same_code=require_same_code, **options))
        loaded = rlcore.load_config(config, overrides or (), seed=seed)
        if folder.exists and has_run_before():
            require_own_config(folder, loaded)
            return dict(rlcore.resume(folder.path, require_same_code=require_same_code, **options))
        return dict(rlcore.run(loaded, folder.path, **options))


@contextmanager
def showing_run(folder: RunFolder) -> Iterator[Watcher]:
    """Yield the `watch` for training the run in `folder` within a flow, and show the run in Prefect however that ends.

    Nothing is shown of a run that was never opened, since the folder may then hold someone else's.
    """
    show, opened = watcher.get(None), False

    def watch(summary: Summary, record: Record | None) -> None:
        nonlocal opened
        if record is None:  # the first call, made once the run is open and has its MLflow run
            opened = True
            show_start("run", overview(folder).trained, folder.path, summary)
        if show:
            show(summary, record)

    try:
        yield watch
    finally:
        if opened:
            show_run(folder)
