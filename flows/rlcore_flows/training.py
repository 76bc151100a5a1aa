"""The training flow."""

from typing import Any

from prefect.runtime import flow_run

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import Record
from rlcore.training.loop import Summary
from rlcore_flows.bookkeeping import default_folder, name_mlflow_run, prefect_tags, rlcore_flow
from rlcore_flows.commands.progress import watcher
from rlcore_tasks.training import STAGES


@rlcore_flow("train")
def train(
    config: str | None = None,
    out: str | None = None,
    seed: int | None = None,
    overrides: list[str] | None = None,
    root: str = "runs",
) -> dict[str, Any]:
    """Train a policy under a curriculum.

    Args:
        config: A preset's name or a YAML file. Leave it out to resume the run in `out`.
        out: The run folder. The default is a new one under `root`.
        seed: Replaces the config's seed.
        overrides: Settings such as `learner.learning_rate=1e-3`.
        root: Where new folders are made.
    """
    if not (config or out):
        raise rlcore.InputError("Give `config` to start a run, or `out` alone to resume one.")
    folder = RunFolder(out or default_folder(root))
    show = watcher.get(None)

    def watch(summary: Summary, record: Record | None) -> None:
        if record is None:
            name_mlflow_run(summary["mlflow_run_id"], summary["mlflow_url"])
        if show:
            show(summary, record)

    options: dict[str, Any] = {"stages": STAGES, "tags": prefect_tags(), "watch": watch}
    if config is None:
        return rlcore.resume(folder.path, overrides or (), **options)
    if folder.exists and (out is None or flow_run.run_count > 1):  # this flow run is being retried
        return rlcore.resume(folder.path, **options)
    return rlcore.run(rlcore.load_config(config, overrides or (), seed=seed), folder.path, **options)
