"""The commands that take a trained run: `rlcore evaluate`, `rlcore view`, `rlcore report` and `rlcore export`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import rlcore
from rlcore.policies.export import FORMATS
from rlcore.support.files import new_folder
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import (
    Dask,
    NoPrefect,
    Overrides,
    Promote,
    RequireSuccess,
    RunDir,
    SavedCode,
    code_of_run,
    flows,
    given_flags,
    refuse_given,
)


def evaluate(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder or, with --policy, a config.")],
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="P", help="An ONNX file, Stable-Baselines3 zip, run folder or module:callable. Repeat to compare."
        ),
    ] = None,
    search: Annotated[
        bool, typer.Option("--search", help="Search all parameters jointly for values at which the policy fails.")
    ] = False,
    require_success: RequireSuccess = None,
    promote: Promote = None,
    at: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE,...", help="Test only at these values, with other parameters nominal. May be repeated."
        ),
    ] = None,
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=300_000,
            metavar="N",
            help="Episodes on the target distribution, at each --at, or in the whole of a --search.",
        ),
    ] = None,
    points: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="Values to test along each parameter. With 0, only the target distribution is tested.",
        ),
    ] = 11,
    point_episodes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Episodes at each of those values, and in each cell of a map.")
    ] = 24,
    beyond: Annotated[
        float,
        typer.Option(min=0, max=10, help="How far past each parameter's bounds to test, as a share of their width."),
    ] = 0.25,
    bound: Annotated[
        float | None,
        typer.Option(help="The return below which an episode fails. Default: the run's performance bound."),
    ] = None,
    fail_if: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CONDITION", help="An episode fails if this holds, as in 'torque/max > 5'. May be repeated."
        ),
    ] = None,
    video: Annotated[int, typer.Option(min=0, max=100, metavar="N", help="Record videos of the N worst episodes.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the results. Default: RUN/evaluation.")
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Draw parameter values and episodes from this seed, not the config's."),
    ] = None,
    episode_seed: Annotated[
        int | None,
        typer.Option(
            min=0, max=2**31, metavar="N", help="The reset seed of the first episode, to replay a reported one."
        ),
    ] = None,
    overrides: Overrides = None,
    dask: Dask = None,
    saved_code: SavedCode = False,
    no_prefect: NoPrefect = False,
) -> None:
    """Measure how robust a policy is.

    By default the policy is tested on the target distribution, along each parameter, and over each pair of parameters.
    --at tests exact values instead, and --search looks for failures. The exit code is 1 if --require-success is not
    met.
    """
    points = 0 if search and not given_flags(context, ("points",)) else points
    refuse_given(context, ("promote",) if policy else ("overrides",), f"with{'' if policy else 'out'} --policy")
    if points == 1:
        raise rlcore.InputError("--points: a curve needs at least 2.")
    if at and points:
        refuse_given(context, ("points",), "with --at, which draws no curves")
    if at or not points:
        refuse_given(
            context, ("point_episodes", "beyond"), f"with {'--at' if at else '--points 0'}, which draws no curves"
        )
    from rlcore.evaluation.request import Request, parse_values
    from rlcore.jobs.runs import gating

    exact, grid = [*map(parse_values, at or ())], (points, point_episodes, beyond)
    request = Request(
        exact, episodes, *grid, bound, video, search, require_success, seed, episode_seed, fail_if or (), dask=dask
    )
    with (
        gating(None if policy else run, request, out),
        flows("evaluation", enabled=not no_prefect) as call_flow,
        code_of_run(Path(run), saved_code),
    ):
        if policy:
            results = _evaluate_policies(run, policy, overrides or [], request, out, call_flow)
        else:
            results = _evaluate_run(Path(run).expanduser(), request, out, promote, call_flow)
    _show(results)
    raise typer.Exit(int(not results.get("passed", True)))


def view(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or a config.")],
    policy: Annotated[
        str | None, typer.Option(metavar="P", help="The policy to play under that config, as for `evaluate`.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="NAME=VALUE,...", help="Use these values, with other parameters nominal.")
    ] = None,
    overrides: Overrides = None,
    saved_code: SavedCode = False,
) -> None:
    """Watch a policy in MuJoCo's viewer, and steer it with the keyboard."""
    from rlcore.evaluation.request import parse_values
    from rlcore.support.plugins import import_extra

    viewing, source = import_extra("rlcore.jobs.viewing", "mujoco"), Path(run).expanduser()
    with code_of_run(source, saved_code):
        viewing.view(source, parse_values(at) if at else {}, overrides or [], terminal.out.print, policy)


def _evaluate_run(run: Path, request: Any, out: Path | None, promote: str | None, call_flow: Any) -> dict[str, Any]:
    from rlcore.jobs.promotion import promote_run, require_promotable
    from rlcore.jobs.runs import evaluate_run
    from rlcore.runs.folder import RunFolder

    if run.is_file():
        raise rlcore.InputError(f"{run} is no run folder. To test a policy under this config, add --policy.")
    RunFolder(run).read_config()
    require_promotable(promote, request)
    if call_flow:
        return dict(call_flow("evaluate", run=str(run), request=request, out=out and str(out), promote=promote))
    results = evaluate_run(run, request, out)
    return results | ({"promotion": promote_run(run, promote, request, results)} if promote else {})


def _evaluate_policies(
    config: str, policies: list[str], overrides: list[str], request: Any, out: Path | None, call_flow: Any
) -> dict[str, Any]:
    from rlcore.jobs.policies import EvaluationSetup, evaluate_policies, require_loadable

    setup = EvaluationSetup.of(config, overrides, request)
    require_loadable(setup, policies, out)
    with new_folder(f"{setup.config.name}-evaluation", out) as folder:
        if call_flow:
            options = {"out": str(folder), "policies": policies, "overrides": overrides}
            return dict(call_flow("evaluate", run=config, request=request, **options))
        return evaluate_policies(setup, policies, folder, tags={})


def _show(results: dict[str, Any]) -> None:
    from rlcore.evaluation.reports.report import (
        caveats,
        differences_table,
        findings,
        metric_differences_table,
        policies_table,
    )
    from rlcore.evaluation.reports.robustness import holds_table, measures_table, metrics_table

    several = "policies" in results
    compared = policies_table, differences_table, partial(metric_differences_table, suffixes=("/mean",))
    for table in compared if several else (measures_table, metrics_table, holds_table):
        if rows := table(results):
            terminal.show_table(rows)
    for each in results["policies"] if several else [results]:
        for sentence in [*caveats(each), *(findings(each) if {"passed", "search", "joystick"} & each.keys() else ())]:
            terminal.out.print(f"{each['policy']}: {sentence}" if several else sentence)
    if promotion := results.get("promotion"):
        terminal.out.print(promotion["verdict"], style="bold")
    terminal.show_pairs(
        {
            "Files": results["folder"],
            "Report": results["report"],
            **({"Replay": results["worst_episode"]["replay"]} if "worst_episode" in results else {}),
            **{title: results[key] for title, key in _OPTIONAL.items() if results.get(key)},
        }
    )


_OPTIONAL = {"Retrain": "retrain", "VecNormalize": "vecnormalize", "MLflow": "mlflow_url"}


def report(run: RunDir, saved_code: SavedCode = False) -> None:
    """Write a run's report.html again.

    The run does not have to be finished.
    """
    from rlcore.jobs.runs import refresh_report
    from rlcore.runs.folder import RunFolder

    with code_of_run(run, saved_code):
        terminal.out.print(f"Wrote {refresh_report(RunFolder(run))}.")


Format = StrEnum("Format", list(FORMATS))  # type: ignore[misc]
_ONNX = Format("onnx")


def export(
    run: RunDir,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Where to write. Default: into the run folder."),
    ] = None,
    kind: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The format to write the policy in.")
    ] = _ONNX,
    sdk_order: Annotated[
        str | None,
        typer.Option(
            metavar="JOINT,...", help="For `unitree`: the joints in the SDK's order, or `model` for the actuators'."
        ),
    ] = None,
    saved_code: SavedCode = False,
) -> None:
    """Export a run's policy as ONNX, as C, or as a robot's controller.

    The ONNX file is checked against the original policy. The C code is for a microcontroller, and includes a self-test.
    The format `robot` is an ONNX file that takes named sensors and gives joint targets, and `unitree` is what Unitree's
    runner reads. A robot's policy must drive it in plain MuJoCo before it is written.
    """
    from rlcore.jobs.export import export_run

    with code_of_run(run, saved_code):
        written = export_run(run, kind, out, sdk_order)
    terminal.out.print(f"Wrote {', '.join(map(str, written.files))}. {written.remark}")
    if written.table:
        terminal.show_pairs(written.table)
