"""Supports fitting a config whose `env` is a bare MJCF file, which has physics but no task."""

import math
from pathlib import Path

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.support.plugins import import_extra

EDITS = ("free_base", "lift", "servo_gains", "timestep")
"""The `env.kwargs` that change such a file."""


def model_file(config: RunConfig) -> Path | None:
    """Return the absolute path of the MJCF file that `env.id` names, or None if it names an ordinary environment."""
    if not config.env.id.lower().endswith((".xml", ".mjcf", ".urdf")):
        return None
    if not (path := Path(config.folder, Path(config.env.id).expanduser())).is_file():
        raise InputError(f"env: there is no file {path}.")
    return path.resolve()


def stated_step(config: RunConfig) -> float | None:
    """Return the control period in seconds that `env.dt` or `logs.dt` gives, or None if neither does."""
    return config.env.dt or (config.logs.dt if config.logs else None)


def replayable(config: RunConfig) -> RunConfig:
    """Return `config` with an MJCF file in `env` replaced by an environment that only steps that model.

    One step lasts `env.dt` or `logs.dt`, or else the model's own timestep. Any other config is returned unchanged.
    """
    if (xml := model_file(config)) is None:
        return config
    for unknown in config.env.kwargs.keys() - set(EDITS):
        raise InputError(f"env.kwargs: a model's file takes no '{unknown}', but only {', '.join(EDITS)}.")
    spec = import_extra("rlcore.envs.robots.robot", "mujoco").read_spec(xml)
    timestep = config.env.kwargs.get("timestep") or spec.option.timestep
    step = stated_step(config) or timestep
    if not math.isclose(substeps := max(round(step / timestep), 1), step / timestep, rel_tol=1e-3):
        raise InputError(f"logs.dt: {step:g} s is no multiple of the timestep of {xml.name}, {timestep:g} s.")
    for name, parameter in config.parameters.items():
        if (parameter.path or name).endswith("_delay") and parameter.unit != "seconds" and not stated_step(config):
            raise InputError(f"parameters.{name}: an MJCF file has no control step. Give `unit: seconds`, or logs.dt.")
    kwargs = config.env.kwargs | {"xml": str(xml), "substeps": substeps}
    bare = {"id": "rlcore.envs.robots.bare:BareModel", "kwargs": kwargs}
    return config.model_copy(update={"env": config.env.model_copy(update=bare)})
