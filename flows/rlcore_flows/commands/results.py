"""`rlcore evaluate`, `report` and `export`: from a trained run to a decision."""

from pathlib import Path
from typing import Annotated

import typer

import rlcore
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import NoPrefect, RunDir, flows, refuse_given


def evaluate(
    context: typer.Context,
    run: RunDir,
    at: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE,...", help="Test only here, with other parameters nominal. May be repeated."),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(min=1, max=100_000, metavar="N", help="Episodes on the target, or at each --at.")
    ] = None,
    points: Annotated[
        int, typer.Option(min=0, metavar="N", help="Values to test along each parameter; 0 tests the target only.")
    ] = 11,
    point_episodes: Annotated[int, typer.Option(min=1, metavar="N", help="Episodes at each of those values.")] = 24,
    beyond: Annotated[
        float,
        typer.Option(min=0, max=10, help="How far past each parameter's bounds to test, as a share of their width."),
    ] = 0.25,
    bound: Annotated[
        float | None, typer.Option(help="The return that counts as good enough. Default: the run's performance bound.")
    ] = None,
    video: Annotated[int, typer.Option(min=0, max=100, metavar="N", help="Film the N worst episodes.")] = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: the run's evaluation/ folder.")] = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Test a policy on the target and over each parameter and pair, or at exact values."""
    if points == 1:
        raise rlcore.InputError("--points: a curve needs at least 2.")
    if at and points:
        refuse_given(context, ("points",), "with --at, which draws no curves")
    if at or not points:
        refuse_given(
            context, ("point_episodes", "beyond"), f"with {'--at' if at else '--points 0'}, which draws no curves"
        )
    with flows("evaluation", enabled=not no_prefect) as call_flow:
        from rlcore.evaluation.assessment import Request, parse_values
        from rlcore.jobs.runs import evaluate_run
        from rlcore.reports.report import holds_table, measures_table
        from rlcore.runs.folder import RunFolder

        RunFolder(run).read_config()
        request = Request([*map(parse_values, at or ())], episodes, points, point_episodes, beyond, bound, video)
        if call_flow:
            results = call_flow("evaluate", run=str(run), request=request, out=out and str(out))
        else:
            results = evaluate_run(run, request, out)
    for table in filter(None, (measures_table(results), holds_table(results))):
        terminal.show_table(table)
    terminal.show_pairs({"Files": results["folder"], "Report": results["report"]})


def report(run: RunDir) -> None:
    """Write a run's report.html again, finished or not."""
    from rlcore.jobs.runs import refresh_report
    from rlcore.runs.folder import RunFolder

    terminal.out.print(f"Wrote {refresh_report(RunFolder(run))}.")


def export(
    run: RunDir, out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: RUN/policy.onnx.")] = None
) -> None:
    """Write the policy as ONNX, checked against the original with onnxruntime."""
    from rlcore.export.onnx import export_onnx

    out = out or run / "policy.onnx"
    difference = export_onnx(run, out)
    terminal.out.print(f"Wrote {out}. Its actions match the policy's to {difference:.1g}.")
