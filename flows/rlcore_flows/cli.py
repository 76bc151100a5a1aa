"""The `rlcore` command, assembled from the subcommands in `rlcore_flows.commands`."""

from collections.abc import Callable
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from rlcore.support.home import collect_garbage_rarely
from rlcore_flows.commands import (
    diagnosis,
    fits,
    housekeeping,
    results,
    rewards,
    schedule,
    setup,
    studies,
    training,
    ui,
)
from rlcore_flows.commands.terminal import exit_after, out, reporting_errors

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        out.print(f"rlcore {version('rlcore')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train policies that still work when the physics differ from the simulator's."""


def _add(group: typer.Typer, command: Callable[..., None]) -> None:
    def expanded(value: Any) -> Any:
        """Expand `~` in paths, since shells leave the one in `--out=~/runs` alone."""
        if isinstance(value, list):
            return [expanded(item) for item in value]
        return value.expanduser() if isinstance(value, Path) else value

    @wraps(command)
    def with_paths_expanded(**arguments: Any) -> None:
        command(**{name: expanded(value) for name, value in arguments.items()})

    group.command()(reporting_errors(with_paths_expanded))


command: Callable[..., None]
for command in (
    setup.init,
    setup.check,
    fits.fit,
    fits.excite,
    training.train,
    training.resume,
    training.trust,
    training.presets,
    results.evaluate,
    results.view,
    results.report,
    results.export,
    diagnosis.diagnose,
    studies.compare,
    studies.sweep,
    studies.tune,
    housekeeping.runs,
    schedule.schedule,
    ui.ui,
):
    _add(app, command)

rewards_app = typer.Typer(
    no_args_is_help=True, help="Validate, fit and convert learned reward networks.", rich_markup_mode=None
)
app.add_typer(rewards_app, name="rewards")
for command in (rewards.validate, rewards.fit, rewards.convert):
    _add(rewards_app, command)


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its code."""
    collect_garbage_rarely()
    exit_after(app)
