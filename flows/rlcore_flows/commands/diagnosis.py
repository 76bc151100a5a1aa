"""`rlcore diagnose`, which takes a log back from the robot."""

from pathlib import Path
from typing import Annotated

import typer

from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import SavedCode, code_of_run


def diagnose(
    policy: Annotated[Path, typer.Argument(metavar="RUN|EXPORT", help="A run folder, or an ONNX or Unitree export.")],
    log: Annotated[Path, typer.Argument(metavar="LOG", help="What the controller saw and commanded at each step.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the results. Default: a new one in runs/.")
    ] = None,
    saved_code: SavedCode = False,
) -> None:
    """Find out from a controller's log whether the policy was wired rightly.

    This names swapped or mirrored joints, flipped signs, wrong units, scales, rates and histories. It also says which
    inputs left the range that they had in training, and estimates the latency. The exit code is 1 if it finds a fault.
    """
    from rlcore.support.plugins import import_extra

    with code_of_run(policy, saved_code):
        results = import_extra("rlcore.jobs.diagnosis", "onnx").diagnose_log(policy, log, out)
    for sentence in results["verdict"]:
        terminal.out.print(sentence)
    terminal.show_pairs({"Report": results["report"]} | ({"MLflow": url} if (url := results["mlflow_url"]) else {}))
    raise typer.Exit(int(not results["sound"]))
