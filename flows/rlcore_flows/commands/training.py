"""The commands around one training run: `rlcore train`, `resume`, `trust` and `presets`."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import rlcore
from rlcore.runs.labels import Labels
from rlcore.support.files import new_folder
from rlcore_flows.commands.batch_jobs import as_first_rank, is_restarted, launched_ranks, requeuing_on_signal
from rlcore_flows.commands.progress import showing_progress
from rlcore_flows.commands.shared import (
    Config,
    FlowCaller,
    NoPrefect,
    Note,
    Out,
    Overrides,
    RunDir,
    SavedCode,
    Tags,
    flows,
)
from rlcore_flows.commands.terminal import err, out, show_pairs

if TYPE_CHECKING:
    from rlcore.config.run_config import RunConfig

Processes = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Divide the run among this many processes on this machine.")
]


def train(
    config: Config,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed to use instead of the config's.")] = None,
    out: Out = None,
    overrides: Overrides = None,
    processes: Processes = None,
    note: Note = None,
    tags: Tags = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Train a policy under a curriculum.

    Checkpoints, metrics and a report go to a new run folder, and are mirrored to MLflow.
    """
    labels, changes = Labels.typed(note, tags), _with_processes(overrides, processes)
    load = partial(rlcore.load_config, config, changes, seed=seed)
    with (
        requeuing_on_signal(can_go_on=out is not None) as stop_if_asked,
        as_first_rank(load),
        flows("training", enabled=not no_prefect) as call_flow,
    ):
        from rlcore.runs.folder import RunFolder
        from rlcore.training.loop import accounting_for
        from rlcore.training.opening import create, require_own_config

        loaded = load()
        with new_folder(loaded.name, out) as path, accounting_for(folder := RunFolder(path)):
            if is_restarted() and folder.exists:
                require_own_config(folder, loaded)
            else:
                create(loaded, path)
            labels.add_to(folder.path)
            _train_to_the_end(path, [], call_flow, stop_if_asked)


def resume(
    run: RunDir,
    overrides: Overrides = None,
    processes: Processes = None,
    require_same_code: Annotated[
        bool, typer.Option("--require-same-code", help="Refuse if your code has changed since the run last trained.")
    ] = False,
    saved_code: SavedCode = False,
    note: Note = None,
    tags: Tags = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Continue a run from its newest checkpoint.

    To extend a finished run, add --set iterations=N.
    """
    labels, changes = Labels.typed(note, tags), _with_processes(overrides, processes)
    if saved_code and launched_ranks() > 1:
        raise rlcore.InputError("--saved-code: torchrun's other processes would import their own. Use PYTHONPATH.")

    def load() -> "RunConfig":
        from rlcore.config.run_config import parse_overrides
        from rlcore.runs.folder import RunFolder

        return RunFolder(run).read_config(parse_overrides(changes))

    with (
        requeuing_on_signal(can_go_on=True) as stop_if_asked,
        as_first_rank(load),
        flows("training", enabled=not no_prefect) as call_flow,
    ):
        from rlcore.runs.folder import RunFolder
        from rlcore.runs.hand_over import code_of
        from rlcore.training.opening import reopen

        with code_of(folder := RunFolder(run), saved_code):
            reopen(run, changes, require_same_code)
            labels.add_to(folder.path)
            _train_to_the_end(run, changes, call_flow, stop_if_asked, "--saved-code" * saved_code)


def trust(run: RunDir) -> None:
    """Allow a run from someone else to load code.

    A run's config can name Python modules and environment variables. For a run that was not made here, rlcore only
    imports and reads those after this command.
    """
    from rlcore.runs import trust
    from rlcore.runs.folder import RunFolder

    folder = RunFolder(run)
    trust.trust(folder.path, folder.manifest)
    names = ", ".join(trust.named_in(folder.path, folder.manifest)) or "no code"
    out.print(f"Trusted {folder.path}. It names {names}, and looks for modules in {folder.manifest['config_folder']}.")


def presets() -> None:
    """List the built-in configs."""
    from rlcore.config.presets import descriptions

    show_pairs(descriptions())


def _with_processes(overrides: list[str] | None, processes: int | None) -> list[str]:
    if processes and launched_ranks() > 1:
        raise rlcore.InputError("--processes has no effect under torchrun, which has started the processes.")
    return [*(overrides or ()), *([f"processes={processes}"] if processes else ())]


def _train_to_the_end(
    folder: Path, overrides: list[str], call_flow: FlowCaller | None, stop_if_asked: Callable[[], None], flag: str = ""
) -> None:
    err.print(f"Training in {folder}")
    try:
        with showing_progress(stop_if_asked) as watch:
            if call_flow:
                summary = call_flow("train", out=str(folder.expanduser().resolve()), overrides=overrides)
            else:
                summary = rlcore.resume(folder, overrides, watch=watch, progress=False)
    except BaseException as error:
        error.add_note(
            f"Finished iterations are saved. Continue with: rlcore resume {shlex.quote(str(folder))} {flag}".rstrip()
        )
        raise
    out.print(f"Finished {summary['iterations']} iterations and {summary['train_steps']:,} training steps.")
    out.print(summary["verdict"], style="bold")
    for sentence in summary.get("diagnosis", ()):
        out.print(sentence)
    show_pairs(
        {
            "Report": folder / "report.html",
            "Policy": f"rlcore.load_policy({str(folder)!r})",
            "MLflow": summary["mlflow_url"],
            "Browse": "rlcore ui",
        }
    )
