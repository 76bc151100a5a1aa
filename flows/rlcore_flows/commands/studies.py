"""The commands that train many runs and rank them: `rlcore compare`, `rlcore sweep` and `rlcore tune`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rlcore.errors import InputError
from rlcore.runs.labels import Labels
from rlcore.support.files import dated_folder
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import Config, Dask, Note, Out, Overrides, Tags, flows

CURRICULA = "spdr,uniform,nominal"
Curricula = Annotated[
    str, typer.Option(metavar="A,B,...", help="The curricula. The first is compared with each of the rest.")
]
Seeds = Annotated[int, typer.Option(min=1, metavar="N", help="Runs of each variant, with consecutive seeds.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs at a time. Default: one for each core.")]


def compare(
    config: Config,
    curricula: Curricula = CURRICULA,
    seeds: Seeds = 5,
    out: Out = None,
    overrides: Overrides = None,
    workers: Workers = None,
    dask: Dask = None,
    note: Note = None,
    tags: Tags = None,
) -> None:
    """Compare curricula over several seeds.

    Every run gets the same number of environment steps, and is tested on the same held-out episodes. Repeating the
    command with the same --out trains only the runs that are missing.
    """
    require_usable_workers(workers, dask)
    Labels.typed(note, tags)
    with flows("studies") as call_flow:
        from rlcore.jobs.studies.plan import plan_comparison

        # The flow plans for itself. This refuses bad input before a folder or a flow run is made.
        name = plan_comparison(config, curricula.split(","), seeds, Path(), overrides or ()).base.name
        shared = {"config": config, "seeds": seeds, "overrides": overrides, "workers": workers, "dask": dask}
        _study(
            call_flow,
            "compare",
            out or dated_folder(f"{name}-compare"),
            curricula=curricula.split(","),
            note=note,
            tags=tags,
            **shared,
        )


def sweep(
    config: Config,
    grid: Annotated[list[str], typer.Option(metavar="KEY=A,B,...", help="A setting and its values. May be repeated.")],
    seeds: Seeds = 3,
    out: Out = None,
    overrides: Overrides = None,
    workers: Workers = None,
    dask: Dask = None,
    note: Note = None,
    tags: Tags = None,
) -> None:
    """Train every combination in a grid of settings.

    The combinations are ranked by their held-out return, and the best config is written to best.yaml.
    """
    require_usable_workers(workers, dask)
    Labels.typed(note, tags)
    with flows("studies") as call_flow:
        from rlcore.jobs.studies.plan import plan_sweep

        name = plan_sweep(config, grid, seeds, Path(), overrides or ()).base.name
        shared = {"config": config, "seeds": seeds, "overrides": overrides, "workers": workers, "dask": dask}
        _study(call_flow, "sweep", out or dated_folder(f"{name}-sweep"), grid=grid, note=note, tags=tags, **shared)


def tune(
    config: Config,
    trials: Annotated[
        int, typer.Option(min=1, metavar="N", help="Total trials, counting those that --out already holds.")
    ] = 20,
    objective: Annotated[
        str, typer.Option(metavar="NAME", help="The held-out return to maximise: mean or worst-tenth.")
    ] = "mean",
    seeds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Fresh runs of the best trial, and of the config's own settings.")
    ] = 5,
    prune: Annotated[bool, typer.Option(help="Stop a trial early if it is behind the others.")] = True,
    out: Out = None,
    overrides: Overrides = None,
    workers: Workers = None,
    dask: Dask = None,
    note: Note = None,
    tags: Tags = None,
) -> None:
    """Search for better hyperparameters with Optuna.

    The best trial is then trained on fresh seeds beside the config's own settings, and the better of the two is written
    to best.yaml.
    """
    require_usable_workers(workers, dask)
    Labels.typed(note, tags)
    with flows("studies") as call_flow:
        from rlcore.jobs.studies.tuning import plan_tuning

        name = plan_tuning(config, trials, seeds, objective, prune, Path(), overrides or ()).base.name
        search = {"trials": trials, "objective": objective, "seeds": seeds, "prune": prune}
        shared = {"config": config, "overrides": overrides, "workers": workers, "dask": dask}
        _study(call_flow, "tune", out or dated_folder(f"{name}-tune"), **search, note=note, tags=tags, **shared)


def require_usable_workers(workers: int | None, dask: str | None) -> None:
    """Raise InputError if `workers` is below 1, or is given together with a `dask` address."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers: at least 1 is needed, not {workers}.")
    if workers and dask:
        raise InputError("--workers has no effect with --dask, where each worker thread takes one run.")


def _study(call_flow: Callable[..., Any], flow: str, out: Path, **parameters: Any) -> None:
    from rlcore.jobs.studies.results import ranking_table
    from rlcore.support.page import cell_text

    try:
        results = call_flow(flow, out=str(out), **parameters)
    except BaseException as error:
        error.add_note(f"The same command with --out {out} finishes what is missing.")
        raise
    if results["ranking"]:
        terminal.show_table(ranking_table(results), cell_text)
    for sentence in results["verdict"]:
        terminal.out.print(sentence, style="bold")
    terminal.show_pairs({"Report": out / "report.html", "MLflow": results["mlflow_url"], "Browse": "rlcore ui"})
    raise typer.Exit(int(any("error" in run for run in results["runs"])))
