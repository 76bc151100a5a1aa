"""`rlcore fit`, which identifies the simulator's parameters from logs, and `rlcore excite`, which plans the next."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import rlcore
from rlcore.runs.labels import Labels
from rlcore.support.files import new_folder
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import Config, NoPrefect, Note, Out, Overrides, Tags, flows


def fit(
    config: Config,
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG...", help="Log files, bags or LeRobot datasets, or folders of them.")
    ],
    holdout: Annotated[
        list[Path] | None, typer.Option(metavar="LOG", help="A log that only tests the fit. May be repeated.")
    ] = None,
    out: Out = None,
    overrides: Overrides = None,
    note: Note = None,
    tags: Tags = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Fit the simulator to logs of the real machine.

    This estimates the config's parameters and their uncertainty, and writes a report and a new config that trains on
    the estimates.
    """
    labels = Labels.typed(note, tags)
    with flows("fits", enabled=not no_prefect) as call_flow:
        from rlcore.fitting.report import models_table, parameters_table
        from rlcore.jobs.fits import prepare
        from rlcore.support.page import cell_text

        loaded, _, _ = prepare(config, logs, holdout or (), out, overrides or ())
        with new_folder(f"{loaded.name}-fit", out) as folder:
            if call_flow:
                files = {"logs": list(map(str, logs)), "holdout": list(map(str, holdout or ()))}
                result = call_flow(
                    "fit", config=config, **files, out=str(folder), overrides=overrides, note=note, tags=tags
                )
            else:
                result = rlcore.fit(loaded, logs, folder, holdout=holdout or (), note=note, tags=labels.tags)
    terminal.out.print(result["summary"], style="bold")
    for table in filter(None, (models_table(result), parameters_table(result))):
        terminal.show_table(table, cell_text)
    for remark in result["notes"]:
        terminal.out.print(remark)
    for warning in result["warnings"]:
        terminal.out.print(f"Warning: {warning}", style="yellow")
    terminal.show_pairs(
        {
            "Report": folder / "report.html",
            "Task": next(
                (f"{folder / x} is a first task; edit it" for x in result["written"] if x.endswith(".py")), None
            ),
            "Train": None if result["unsound"] else f"rlcore train {shlex.quote(str(folder / 'config.yaml'))}",
            "MLflow": result["mlflow_url"],
        }
    )


def excite(
    config: Annotated[str, typer.Argument(metavar="CONFIG", help="A config with a `logs` section, or a fit's folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")] = Path("motion.csv"),
    seconds: Annotated[float, typer.Option(metavar="S", help="How long the motion lasts.")] = 10,
    size: Annotated[
        float, typer.Option(metavar="SHARE", help="The largest amplitude, as a share of half of each action's range.")
    ] = 0.4,
    overrides: Overrides = None,
) -> None:
    """Write a motion to record next, chosen to pin down what the logs so far leave open.

    In simulation it keeps a MuJoCo model's joints within their limits. Check it before you play it on a real machine.
    """
    from rlcore.jobs.excitation import excite as design
    from rlcore.support.page import cell_text

    written = design(config, out, seconds, size, overrides or ())
    rows = [
        dict(zip(("column", "first", "lowest", "highest"), (x, *y), strict=True)) for x, y in written["ranges"].items()
    ]
    terminal.show_table(rows, cell_text)
    terminal.out.print(
        f"Wrote {out}, at {written['rate']:g} Hz. Bring the machine gently to the first row, play the file, and add "
        "its log to the next fit."
    )
