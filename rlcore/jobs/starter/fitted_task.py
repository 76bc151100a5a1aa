"""Generates the task and the starter config for a bare model that has been fitted."""

from contextlib import closing
from pathlib import Path
from typing import Any

from rlcore.envs.make import EnvConfig
from rlcore.envs.robots.robot import edited_spec
from rlcore.envs.terms import ComposedRobot
from rlcore.jobs.starter.edits import Edits, choose_edits
from rlcore.jobs.starter.robot_config import config_for
from rlcore.jobs.starter.stance import stance_of
from rlcore.jobs.starter.task_file import starter_task
from rlcore.support.yaml_file import parse_yaml


def fitted_task(xml: Path, reference: str, env: EnvConfig, step: float | None) -> tuple[str, dict[str, Any]]:
    """Return a task's source and, if it walks or pushes, the starter config for it.

    `env` is the model as it was fitted. A robot that was held for its logs is set free if it has feet.
    """
    gains = tuple(gains) if (gains := env.kwargs.get("servo_gains")) else None
    edits = Edits(env.kwargs.get("free_base"), gains)
    if edits.free_base is False:
        own = choose_edits(xml, False, None, None).free_base
        if stance_of(edited_spec(xml, own, gains)).anatomy.feet:
            edits = Edits(own, gains)
    names: dict[str, Any] = {"__name__": __name__}
    source, text = starter_task(xml, reference, step, edits), None
    exec(source, names)  # rlcore's own template, in which names are literals
    names["Task"].xml = xml  # `reference` leads there only from the fit's folder
    if issubclass(names["Task"], ComposedRobot):
        with closing(names["Task"].as_env()) as task:
            text = config_for(task.unwrapped.robot, EnvConfig(id="task:Task"), None)
    return source, parse_yaml(text, "the starter").data if text else {}
