"""`rlcore compare`, `sweep` and `tune`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from rlcore.errors import InputError
from rlcore.runs.labels import Labels
from rlcore.support.files import dated_folder
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import Config, Note, Out, Overrides, Tags, flows

CURRICULA = "spdr,uniform,nominal"
Curricula = Annotated[str, typer.Option(metavar="A,B,...", help="The first is compared with each of the rest.")]
Seeds = Annotated[int, typer.Option(min=1, metavar="N", help="Runs of each variant.")]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="Runs at a time. Default: one for each core.")]
Dask = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]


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
    """Compare curricula at equal steps. With the same --out, only what is missing is run."""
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
    grid: Annotated[list[str], typer.Option(metavar="KEY=A,B,...", help="One axis. May be repeated.")],
    seeds: Seeds = 3,
    out: Out = None,
    overrides: Overrides = None,
    workers: Workers = None,
    dask: Dask = None,
    note: Note = None,
    tags: Tags = None,
) -> None:
    """Try every combination of settings, rank them, and write the best config."""
    require_usable_workers(workers, dask)
    Labels.typed(note, tags)
    with flows("studies") as call_flow:
        from rlcore.jobs.studies.plan import plan_sweep

        name = plan_sweep(config, grid, seeds, Path(), overrides or ()).base.name
        shared = {"config": config, "seeds": seeds, "overrides": overrides, "workers": workers, "dask": dask}
        _study(call_flow, "sweep", out or dated_folder(f"{name}-sweep"), grid=grid, note=note, tags=tags, **shared)


def tune(
    config: Config,
    trials: Annotated[int, typer.Option(min=1, metavar="N", help="In all, with those that --out holds.")] = 20,
    objective: Annotated[str, typer.Option(metavar="NAME", help="mean or worst-tenth.")] = "mean",
    seeds: Annotated[int, typer.Option(min=1, metavar="N", help="Fresh runs of the winner, and of the defaults.")] = 5,
    prune: Annotated[bool, typer.Option(help="Stop trials that are behind early.")] = True,
    out: Out = None,
    overrides: Overrides = None,
    workers: Workers = None,
    dask: Dask = None,
    note: Note = None,
    tags: Tags = None,
) -> None:
    """Search for better settings with Optuna, and test the winner beside the defaults."""
    require_usable_workers(workers, dask)
    Labels.typed(note, tags)
    with flows("studies") as call_flow:
        from rlcore.jobs.studies.tuning import plan_tuning

        name = plan_tuning(config, trials, seeds, objective, prune, Path(), overrides or ()).base.name
        search = {"trials": trials, "objective": objective, "seeds": seeds, "prune": prune}
        shared = {"config": config, "overrides": overrides, "workers": workers, "dask": dask}
        _study(call_flow, "tune", out or dated_folder(f"{name}-tune"), **search, note=note, tags=tags, **shared)


def require_usable_workers(workers: int | None, dask: str | None) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"--workers: at least 1 is needed, not {workers}.")
    if workers and dask:
        raise InputError("--workers has no effect with --dask, where each worker thread takes one run.")


def _study(call_flow: Callable[..., Any], flow: str, out: Path, **parameters: Any) -> None:
    from rlcore.support.page import cell_text

    try:
        results = call_flow(flow, out=str(out), **parameters)
    except BaseException as error:
        error.add_note(f"The same command with --out {out} finishes what is missing.")
        raise
    if results["ranking"]:
        terminal.show_table(results["ranking"], cell_text)
    for sentence in results["verdict"]:
        terminal.out.print(sentence, style="bold")
    terminal.show_pairs({"Report": out / "report.html", "MLflow": results["mlflow_url"], "Browse": "rlcore ui"})
    raise typer.Exit(int(any("error" in run for run in results["runs"])))
