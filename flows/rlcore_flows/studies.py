"""The flows that compare curricula, sweep settings and tune them."""

from pathlib import Path
from typing import Any

from rlcore.jobs.studies.driver import Listed, drive
from rlcore.jobs.studies.plan import Study, plan_comparison, plan_sweep
from rlcore.jobs.studies.results import conclude
from rlcore.runs.labels import Labels
from rlcore.runs.output import open_output
from rlcore.support.folder_lock import locked
from rlcore_flows.bookkeeping import PartlyFailed, default_folder, rlcore_flow
from rlcore_flows.commands import terminal  # by module: Dask pickles these flows, and a console has a lock
from rlcore_flows.commands.studies import require_usable_workers
from rlcore_flows.trial_runner import trial_runner


@rlcore_flow("compare")
def compare(
    config: str,
    curricula: tuple[str, ...] = ("spdr", "uniform", "nominal"),
    seeds: int = 5,
    out: str | None = None,
    overrides: list[str] | None = None,
    workers: int | None = None,
    dask: str | None = None,
    root: str = "runs",
    note: str | None = None,
    tags: list[str] | None = None,
) -> dict[str, Any]:
    """Train under each curriculum with equal steps, and say whether the first beat the others.

    Args:
        config: A preset's name or a YAML file.
        curricula: The first is compared with each of the rest.
        seeds: Runs of each.
        out: The study's folder; what it already holds is not run again. The default is a new one under `root`.
        overrides: Settings such as `max_steps=1e5`, or `adr.step=0.1` for one curriculum.
        workers: Runs at a time on this machine. The default is one for each core.
        dask: A Dask scheduler's address, to run there instead.
        root: Where new folders are made.
        note: A few words to find the study by.
        tags: Each a word or `key=value`.
    """
    folder = Path(out or default_folder(root)).expanduser().resolve()
    return _carry_out(
        plan_comparison(config, curricula, seeds, folder, overrides or ()), workers, dask, Labels.typed(note, tags)
    )


@rlcore_flow("sweep")
def sweep(
    config: str,
    grid: list[str],
    seeds: int = 3,
    out: str | None = None,
    overrides: list[str] | None = None,
    workers: int | None = None,
    dask: str | None = None,
    root: str = "runs",
    note: str | None = None,
    tags: list[str] | None = None,
) -> dict[str, Any]:
    """Train every combination in `grid`, whose entries read `key=value,value`, and rank them. See `compare`."""
    folder = Path(out or default_folder(root)).expanduser().resolve()
    return _carry_out(plan_sweep(config, grid, seeds, folder, overrides or ()), workers, dask, Labels.typed(note, tags))


@rlcore_flow("tune")
def tune(
    config: str,
    trials: int = 20,
    objective: str = "mean",
    seeds: int = 5,
    prune: bool = True,
    out: str | None = None,
    overrides: list[str] | None = None,
    workers: int | None = None,
    dask: str | None = None,
    root: str = "runs",
    note: str | None = None,
    tags: list[str] | None = None,
) -> dict[str, Any]:
    """Search for better settings, and run the winner on `seeds` fresh seeds beside the config's own. See `compare`.

    Args:
        trials: In all, with those that `out` already holds.
        objective: `mean` or `worst-tenth`.
        prune: Stop trials that are behind after a quarter or a half of their steps.
    """
    from rlcore.jobs.studies.tuning import Search, plan_tuning
    from rlcore.jobs.studies.tuning_results import describe_search

    require_usable_workers(workers, dask)
    folder = Path(out or default_folder(root)).expanduser().resolve()
    tuning = plan_tuning(config, trials, seeds, objective, prune, folder, overrides or ())
    labels = Labels.typed(note, tags)
    open_output(folder, "study")
    with locked(folder):
        search = Search(tuning)
        with trial_runner(tuning.base, search.key, "tune", folder, workers, dask, labels) as runner:
            drive(search, runner, terminal.err.print)
            study = tuning.rerun(search.winner())
            key, reruns = study.open()
            terminal.err.print("Now on fresh seeds.")
            drive(listed := Listed(reruns), runner, terminal.err.print)
        return _unless_any_failed(conclude(study, key, reruns, listed.outcomes, describe_search(search)))


def _carry_out(study: Study, workers: int | None, dask: str | None, labels: Labels) -> dict[str, Any]:
    require_usable_workers(workers, dask)
    key, trials = study.open()
    with trial_runner(study.base, key, study.kind, study.out, workers, dask, labels) as runner:
        drive(listed := Listed(trials), runner, terminal.err.print)
    return _unless_any_failed(conclude(study, key, trials, listed.outcomes))


def _unless_any_failed(results: dict[str, Any]) -> dict[str, Any]:
    if any("error" in run for run in results["runs"]):
        raise PartlyFailed(results["verdict"][-1], results)
    return results
