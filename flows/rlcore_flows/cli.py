"""The `rlcore` command."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from rlcore_flows.commands import results, rewards, schedule, setup, studies, training, ui
from rlcore_flows.terminal import exit_after, out, reporting_errors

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


command: Callable[..., None]
for command in (
    setup.init,
    setup.check,
    training.train,
    training.resume,
    training.presets,
    results.evaluate,
    results.report,
    results.export,
    studies.compare,
    studies.sweep,
    schedule.schedule,
    ui.ui,
):
    app.command()(reporting_errors(command))

rewards_app = typer.Typer(no_args_is_help=True, help="Validate, fit and convert reward nets.", rich_markup_mode=None)
app.add_typer(rewards_app, name="rewards")
for command in (rewards.validate, rewards.fit, rewards.convert):
    rewards_app.command()(reporting_errors(command))


def main() -> None:
    exit_after(app)
