"""The commands that prepare a config: `rlcore init` writes one, and `rlcore check` tests it."""

import os
import re
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import rlcore
from rlcore.support.files import require_new, write_new
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import Config, Overrides


def init(
    env: Annotated[
        str, typer.Argument(metavar="ENV", help="A Gymnasium id, module:callable, or an MJCF or URDF file.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The config to write. Default: named after ENV.")
    ] = None,
    kwarg: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A keyword argument for the environment. May be repeated."),
    ] = None,
    wrapper: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:CLASS", help="A wrapper, or {id: ..., kwargs: {...}}. May be repeated."),
    ] = None,
    fixed_base: Annotated[bool, typer.Option("--fixed-base", help="Fix the model's base to the world.")] = False,
    kp: Annotated[
        float | None, typer.Option(metavar="K", help="Drive the model's joints by position servos of this stiffness.")
    ] = None,
    kv: Annotated[float | None, typer.Option(metavar="K", help="The damping of those servos.")] = None,
    like: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Wire the model for another trainer's policy: its deploy.yaml, or mjlab's ONNX."
        ),
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="How often that policy runs, if its file does not say.")
    ] = None,
    logs: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Write a config that fits the model to logs like this one.")
    ] = None,
) -> None:
    """Write a starter config for an environment.

    The config lists the physical parameters that were found in the environment, with comments. For an MJCF or URDF
    file, a Python module with a first task is written too.
    """
    from rlcore.config.run_config import load_config, parse_overrides
    from rlcore.jobs.starter.config_file import starter_config
    from rlcore.support.own_modules import make_importable
    from rlcore.support.plugins import import_extra
    from rlcore.support.yaml_file import parse_yaml

    xml = Path(env).expanduser() if env.lower().endswith((".xml", ".mjcf", ".urdf")) else None
    changes_model = fixed_base or kp is not None or kv is not None
    if not xml and (changes_model or like or logs):
        raise rlcore.InputError(
            "--fixed-base, --kp, --kv, --like and --logs are for a model, so ENV must be an MJCF or URDF file."
        )
    if like and changes_model:
        raise rlcore.InputError(
            "--like takes the gains from the policy's files. Leave out --fixed-base, --kp and --kv."
        )
    if rate is not None and not like:
        raise rlcore.InputError("--rate is for --like.")
    if logs and (like or kwarg or wrapper):
        raise rlcore.InputError("--logs fits the bare model. Leave out --like, --kwarg and --wrapper.")
    stem = re.sub(r"\W+", "-", xml.stem if xml else re.split("[:/]", env)[-1]).lower()
    require_new(path := out or Path(f"{stem}.yaml"))
    if xml and logs:
        _init_fit(xml, path, logs, fixed_base, kp, kv)
        return
    task, assumptions, commands = None, [], [["check", str(path)], ["train", str(path)]]
    if xml:
        task, reference = _place_of_task(xml, path)
        if like:
            source, policy, assumptions = import_extra("rlcore.jobs.starter.like", "mujoco").task_like(
                xml, reference, like, rate
            )
            commands = [[x, str(path), "--policy", str(policy or "POLICY.onnx")] for x in ("evaluate", "view")]
        else:
            edits = import_extra("rlcore.jobs.starter.edits", "mujoco").choose_edits(xml, fixed_base, kp, kv)
            source = import_extra("rlcore.jobs.starter.task_file", "mujoco").starter_task(xml, reference, edits=edits)
            assumptions = edits.assumptions
        write_new(task, source)
    try:
        for folder in (path.resolve().parent, Path.cwd()):
            make_importable(folder)
        wrappers = [parse_yaml(text, "--wrapper").data for text in wrapper or ()]
        section = {
            "id": f"{task.stem}:Task" if task else env,
            "kwargs": parse_overrides(kwarg or ()),
            "wrappers": wrappers,
        }
        settings = load_config({"env": section, "parameters": {"action_delay": {"range": [0, 1]}}}).env
        references = [name for name in (settings.id, *(x.id for x in settings.wrappers)) if ":" in name]
        modules = [name.partition(":")[0].partition(".")[0] for name in references[bool(task) :]]
        lies_here = any(Path(f"{module}.py").exists() or Path(module).is_dir() for module in modules)
        import_from = os.path.relpath(".", path.parent) if lies_here and path.resolve().parent != Path.cwd() else None
        write_new(path, starter_config(settings, import_from))
    except BaseException:
        if task:
            task.unlink()
        raise
    for sentence in assumptions:
        terminal.out.print(sentence)
    if task:
        terminal.out.print(f"Wrote {task}, which says what the robot observes and is paid for.")
    terminal.out.print(f"Wrote {path}. Look over its ranges, then run:")
    for command in commands:
        terminal.out.print(f"  rlcore {shlex.join(command)}")


def _init_fit(xml: Path, path: Path, logs: Path, fixed_base: bool, kp: float | None, kv: float | None) -> None:
    from rlcore.support.page import cell_text
    from rlcore.support.plugins import import_extra

    if not xml.is_file():
        raise rlcore.InputError(f"There is no file {xml}.")
    reference = os.path.relpath(xml.resolve(), path.resolve().parent)
    starter = import_extra("rlcore.jobs.starter.fit_config", "mujoco").fit_config(
        xml, reference, logs, fixed_base, kp, kv
    )
    write_new(path, starter.text)
    if starter.table:
        terminal.show_table(starter.table, cell_text)
    for sentence in starter.sentences:
        terminal.out.print(sentence)
    terminal.out.print(f"Wrote {path}. Look over its columns and ranges, then run:")
    terminal.out.print(f"  rlcore {shlex.join(['fit', str(path), str(logs)])}")


def _place_of_task(xml: Path, config: Path) -> tuple[Path, str]:
    """Return the path for a starter task beside the config, and the path by which that task finds the model."""
    if not xml.is_file():
        raise rlcore.InputError(f"There is no file {xml}.")
    path = config.with_name(re.sub(r"\W|^(?=\d)", "_", config.stem) + "_task.py")
    if path.exists():
        raise rlcore.InputError(f"{path} already exists. Choose another --out, or run: rlcore init {path.stem}:Task")
    return path, os.path.relpath(xml.resolve(), path.resolve().parent)


def check(config: Config, overrides: Overrides = None) -> None:
    """Check a config before training on it.

    This plays a few episodes to show that the environment runs and that each parameter changes its behaviour. It
    also measures the simulator's speed, and says which learner will get further.
    """
    from rlcore.envs.make import factory_of
    from rlcore.support.page import cell_text
    from rlcore.training.checks.check import check as check_config
    from rlcore.training.checks.pace import pace_advice, steps_per_second

    checked = check_config(rlcore.load_config(config, overrides or ()))
    rows = [asdict(finding) for finding in checked.findings]
    for row in rows:
        if (parameter := checked.config.parameters.get(row["name"])) and parameter.labels:
            row |= {column: str(parameter.setting(row[column])) for column in ("nominal", "low", "high")}
    if rows:
        terminal.show_table(rows, cell_text)
    terminal.out.print(f"A random policy returns {checked.random_return:.4g} under the start distribution.")
    if checked.reward_validation:
        terminal.out.print(f"Reward net: {checked.reward_validation.verdict()[0]}")
    bound = checked.config.new_curriculum().return_bound()
    if bound is not None and bound <= checked.random_return:
        terminal.out.print(f"That already meets the performance bound of {bound:g}, which will hold nothing back.")
    if hasattr(factory_of(checked.config.env.id), "as_env"):
        from rlcore.training.checks.deployment import deployment_notes

        for note in deployment_notes(checked.config.env):
            terminal.out.print(note)
    terminal.out.print(pace_advice(checked.config, checked.spaces, steps_per_second(checked.config)))
    terminal.out.print("The config works.")
