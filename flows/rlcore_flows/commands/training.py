"""The commands around one training run: `rlcore train`, `resume`, `trust` and `presets`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import rlcore
from rlcore.runs.labels import Labels
from rlcore.support.files import new_folder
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


def train(
    config: Config,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The seed to use instead of the config's.")] = None,
    out: Out = None,
    overrides: Overrides = None,
    note: Note = None,
    tags: Tags = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Train a policy under a curriculum.

    Checkpoints, metrics and a report go to a new run folder, and are mirrored to MLflow.
    """
    labels = Labels.typed(note, tags)
    with flows("training", enabled=not no_prefect) as call_flow:
        from rlcore.runs.folder import RunFolder
        from rlcore.training.loop import accounting_for
        from rlcore.training.opening import create

        loaded = rlcore.load_config(config, overrides or (), seed=seed)
        with new_folder(loaded.name, out) as folder, accounting_for(RunFolder(folder)):
            labels.add_to(create(loaded, folder).path)
            _train_to_the_end(folder, [], call_flow)


def resume(
    run: RunDir,
    overrides: Overrides = None,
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
    labels = Labels.typed(note, tags)
    with flows("training", enabled=not no_prefect) as call_flow:
        from rlcore.runs.folder import RunFolder
        from rlcore.runs.hand_over import code_of
        from rlcore.training.opening import reopen

        with code_of(folder := RunFolder(run), saved_code):
            reopen(run, overrides or (), require_same_code)
            labels.add_to(folder.path)
            _train_to_the_end(run, overrides or [], call_flow, "--saved-code" * saved_code)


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


def _train_to_the_end(folder: Path, overrides: list[str], call_flow: FlowCaller | None, flag: str = "") -> None:
    err.print(f"Training in {folder}")
    try:
        with showing_progress() as watch:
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
