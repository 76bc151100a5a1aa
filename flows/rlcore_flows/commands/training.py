"""`rlcore train`, `resume` and `presets`."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import rlcore
from rlcore.runs.labels import Labels
from rlcore.support.files import new_folder
from rlcore_flows.commands.progress import showing_progress, watcher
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
from rlcore_flows.commands.terminal import STOPPING_SOON, err, hold_next_signal, out, show_pairs

LONGEST_EARLY = 50_000  # steps of an iteration. A longer one would keep the run out of both UIs for too long.


def train(
    config: Config,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Replaces the config's seed.")] = None,
    out: Out = None,
    overrides: Overrides = None,
    note: Note = None,
    tags: Tags = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Train a policy."""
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
    """Continue a run from its newest checkpoint, or extend it with --set iterations=N."""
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
    """Let your commands import, call and read what the config of a run that was handed over names."""
    from rlcore.runs import trust
    from rlcore.runs.folder import RunFolder

    folder = RunFolder(run)
    trust.trust(folder.path, folder.manifest)
    names = ", ".join(trust.named_in(folder.path, folder.manifest)) or "no code"
    out.print(f"Trusted {folder.path}. It names {names}, and looks for modules in {folder.manifest['config_folder']}.")


def presets() -> None:
    """List the ready configs."""
    from rlcore.config.presets import descriptions

    show_pairs(descriptions())


def _call_train(folder: Path, overrides: list[str], watch: Any, call_flow: FlowCaller) -> Any:
    """Training begins while Prefect's server starts. Whatever stops it then is raised in the flow, for the record."""
    from rlcore.config.run_config import parse_overrides
    from rlcore.runs.folder import RunFolder
    from rlcore.training.loop import handing_on, train_while
    from rlcore_tasks.head_start import EARLY_STAGES

    steps = RunFolder(folder).read_config(parse_overrides(overrides)).steps_per_iteration
    if steps <= LONGEST_EARLY and os.environ.get("RLCORE_HEAD_START") != "0" and not call_flow.is_ready():
        try:
            train_while(folder, overrides, EARLY_STAGES, watch, lambda: not call_flow.is_ready())
            hold_next_signal()  # until the flow has opened the run
        except rlcore.InputError:
            raise
        except (Exception, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt):
                err.print(STOPPING_SOON)
            watcher.set(partial(_raise, error))
        overrides = []  # config.yaml has them now
    with handing_on(RunFolder(folder)):
        return call_flow("train", out=str(folder.expanduser().resolve()), overrides=overrides)


def _raise(error: BaseException, *_: object) -> None:
    raise error


def _train_to_the_end(folder: Path, overrides: list[str], call_flow: Any, flag: str = "") -> None:
    err.print(f"Training in {folder}")
    try:
        with showing_progress() as watch:
            if call_flow:
                summary = _call_train(folder, overrides, watch, call_flow)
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
