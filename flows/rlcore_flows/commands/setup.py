"""`rlcore init` and `check`: from an environment to a config that can be trusted."""

import os
import re
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import rlcore
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import Config, Overrides


def init(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A Gymnasium id, or module:callable.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: named after the environment.")] = None,
    kwarg: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An argument for the environment. May be repeated."),
    ] = None,
) -> None:
    """Write a commented config with the parameters found in an environment."""
    from rlcore.checks.starter import starter_config
    from rlcore.config import parse_overrides
    from rlcore.envs.make import EnvConfig
    from rlcore.support.own_modules import make_importable

    path = out or Path(re.sub(r"\W+", "-", re.split("[:/]", env)[-1]).lower() + ".yaml")
    if path.exists():
        raise rlcore.InputError(f"{path} already exists. Choose another --out.")
    for folder in (path.resolve().parent, Path.cwd()):
        make_importable(folder)
    module = env.partition(":")[0].partition(".")[0]
    lies_here = ":" in env and (Path(f"{module}.py").exists() or Path(module).is_dir())
    import_from = os.path.relpath(".", path.parent) if lies_here and path.resolve().parent != Path.cwd() else None
    text = starter_config(EnvConfig(id=env, kwargs=parse_overrides(kwarg or ())), import_from)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise rlcore.InputError(f"Cannot write {path} ({error.strerror}). Choose another --out.") from error
    terminal.out.print(f"Wrote {path}. Look over its ranges, then run:")
    for command in ("check", "train"):
        terminal.out.print(f"  rlcore {command} {shlex.quote(str(path))}")


def check(config: Config, overrides: Overrides = None) -> None:
    """Show that a config and each of its parameters work."""
    from rlcore.checks.check import check as check_config
    from rlcore.reports.page import cell_text

    checked = check_config(rlcore.load_config(config, overrides or ()))
    terminal.show_table([asdict(finding) for finding in checked.findings], cell_text)
    terminal.out.print(f"A random policy returns {checked.random_return:.4g} under the start distribution.")
    if checked.reward_validation:
        terminal.out.print(f"Reward net: {checked.reward_validation.verdict()[0]}")
    bound = checked.config.new_curriculum().return_bound()
    if bound is not None and bound <= checked.random_return:
        terminal.out.print(f"That already meets the performance bound of {bound:g}, which will hold nothing back.")
    terminal.out.print("The config works.")
