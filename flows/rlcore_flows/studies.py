"""The Prefect flows for studies, which train many runs: comparing curricula, sweeping a grid, and tuning."""

from typing import Any

from rlcore.jobs.studies.driver import Listed, drive
from rlcore.jobs.studies.plan import Study, plan_comparison, plan_sweep
from rlcore.jobs.studies.results import conclude
from rlcore.runs.labels import Labels
from rlcore.runs.output import open_output
from rlcore.support.folder_lock import locked
from rlcore_flows.artifacts import show_result
from rlcore_flows.bookkeeping import PartlyFailed, rlcore_flow
from rlcore_flows.commands import terminal
from rlcore_flows.commands.studies import require_usable_workers
from rlcore_flows.going_on import own_folder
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
    """Train one config under several curricula with equal step budgets, and test whether the first beats the others.

    Returns the content of results.json. The flow run fails if any of the training runs does.

    Args:
        config: A preset's name or a YAML file.
        curricula: The kinds of curriculum. The first is compared with each of the rest.
        seeds: The number of runs for each curriculum.
        out: The study's folder. Runs that it already holds are not repeated. The default is a new folder under `root`.
        overrides: Changes to the config, such as `max_steps=1e5`, or `adr.step=0.1` for one curriculum alone.
        workers: The number of runs at a time on this machine. The default is one for each core.
        dask: The address of a Dask scheduler, to train on its workers instead.
        root: The folder in which new output folders are made.
        note: A short description, which `rlcore runs` and MLflow show.
        tags: Labels to filter by, each a word or `key=value`.
    """
    folder = own_folder(out, root)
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
    """Train every combination of the settings in `grid`, and rank the combinations by their held-out return.

    The result and the other arguments are those of `compare`.

    Args:
        grid: One entry for each setting to vary, such as `learner.learning_rate=1e-3,3e-4`.
        seeds: The number of runs for each combination.
    """
    folder = own_folder(out, root)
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
    """Search for better hyperparameters with Optuna, and then test the best against the config's own on fresh seeds.

    The result and the other arguments are those of `compare`.

    Args:
        trials: The total number of settings to try, counting those that `out` already holds.
        objective: What to maximise: the `mean` return of the held-out episodes, or that of their `worst-tenth`.
        seeds: The number of fresh runs of the best settings, and of the config's own.
        prune: Whether to stop trials that are behind the others after a quarter or a half of their steps.
    """
    from rlcore.jobs.studies.tuning import Search, plan_tuning
    from rlcore.jobs.studies.tuning_results import describe_search

    require_usable_workers(workers, dask)
    folder = own_folder(out, root)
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
        return _end(conclude(study, key, reruns, listed.outcomes, describe_search(search)), study)


def _carry_out(study: Study, workers: int | None, dask: str | None, labels: Labels) -> dict[str, Any]:
    require_usable_workers(workers, dask)
    key, trials = study.open()
    with trial_runner(study.base, key, study.kind, study.out, workers, dask, labels) as runner:
        drive(listed := Listed(trials), runner, terminal.err.print)
    return _end(conclude(study, key, trials, listed.outcomes), study)


def _end(results: dict[str, Any], study: Study) -> dict[str, Any]:
    """Show a study's results in Prefect and return them, or fail the flow run if any of the study's runs failed."""
    show_result("study", study.base, results["verdict"], study.out, results)
    if any("error" in run for run in results["runs"]):
        raise PartlyFailed(results["verdict"][-1], results)
    return results
