"""Giving a stored config the defaults of the release that wrote it.

For example, a run of format 1 never carried an episode into the next iteration, and there was no setting for
that. Such a run is therefore read as if its config said `carry_episodes: false`.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium.spaces import Box, Space

from rlcore.config.run_config import RunConfig, build_config, section_kind
from rlcore.envs.spaces import ZeroCentredBox, space_from_json
from rlcore.runs.manifests import read_manifest
from rlcore.runs.migrate import FORMAT
from rlcore.support.settings import canonical
from rlcore.support.yaml_file import Document

_HELD_BY_BOUND = {"auto_bound": "fixed", "target_from": None}

OLD_DEFAULTS: dict[int, dict[str, dict[str, Any]]] = {
    1: {
        "": {"ranges": "gaussian", "carry_episodes": False, "iterations": 40, "steps_per_iteration": 16_000},
        "env": {"unchecked_wrappers": True, "delay_padding": "zero"},
        "observation": {"parameters": "hidden"},
        "curriculum": {"kind": "spdr"},
        "evaluation": {"keep": "last", "every": 1},
        "reward": {"stepwise": True},
        "learner:zero-order": {"normalise_epsilon": 1e-8},
        "learner:ppo": {
            "normalise_epsilon": 1e-8,
            "history_differences": False,
            "activation": "tanh",
            "epochs": 10,
            "learning_rate": 5e-4,
            "gamma": 0.99,
            "gae_lambda": 0.95,
            "envs": 16,
            "rollout_steps": 2048,
            "entropy_weight": 0.0,
            "saturation_weight": 0.0,
            "minibatch": 128,
            "entropy_schedule": "constant",
            "initial_log_std": 0.0,
            "target_kl": None,
            "encoder": "flat",
        },
    },
    2: {
        "env": {"mask_method": None, "legacy_mujoco": True, "critic_only": None},
        "evaluation": {"episodes": 100, "seed": None},
        "learner:ppo": {"horizon_seconds": None, "adaptive_kl": None},
        "curriculum:spdr": _HELD_BY_BOUND | {"start": "nominal", "particles": "fresh", "kl_step": 0.2, "std_floor": {}},
        "curriculum:doraemon": _HELD_BY_BOUND | {"concentration": 100, "particles": "fresh"},
        "curriculum:adr": _HELD_BY_BOUND | {"start": "nominal", "particles": "training"},
        "curriculum:currot": _HELD_BY_BOUND | {"particles": "training"},
    },
}
"""The value that a setting had if it was left out, by the last format in which it had that value and by section.

The section `""` is the config's top level, and `learner:ppo` is the `learner` section if its kind is PPO. A config
takes the rows of its own format and of all later ones, and the earliest row for a setting wins.
"""

_SHORT_FORMS = {"env": "id", "curriculum": "kind", "learner": "kind", "observation": "parameters", "evaluation": "keep"}
"""The sections that every run has, each with the key that a single word in place of the section stands for."""


def upgraded(data: Any, version: int) -> Any:
    """Return a copy of a config's data in which the defaults of that format version are written out."""
    if not isinstance(data, dict):
        return data
    data = copy.deepcopy(data)
    for last_version, rows in sorted(OLD_DEFAULTS.items()):
        if version <= last_version:
            for place, defaults in rows.items():
                section = _section(data, place)
                section |= copy.deepcopy(defaults) | section
    return data


def _section(data: dict[str, Any], place: str) -> dict[str, Any]:
    """Return the section that a row is for, or a mapping outside `data` if the row does not apply."""
    name, _, kind = place.partition(":")
    if name in _SHORT_FORMS and isinstance(data.get(name), str | None):
        data[name] = {_SHORT_FORMS[name]: data[name]} if data.get(name) else {}
    section = data.get(name) if name else data
    if isinstance(section, dict) and (not kind or kind == canonical(str(section_kind(name, section)))):
        return section
    return {}


def action_space(manifest: Mapping[str, Any]) -> Space:
    """Return the action space stored in a run.json.

    In format 1, a policy output of 0 meant the action 0 wherever a bound was infinite, and such runs keep that mapping.
    """
    space = space_from_json(manifest["action_space"])
    if manifest["format"] == 1 and isinstance(space, Box):
        return ZeroCentredBox(space.low, space.high, space.shape, space.dtype.type)
    return space


def is_of_earlier_format(study: Path) -> bool:
    """Return whether the folder `study` holds a study that began under an earlier format."""
    return _format_of(study) < FORMAT


def as_in_study(config: RunConfig, study: Path) -> RunConfig:
    """Return `config` with the defaults of the release that began the study in the folder `study`.

    Runs that are added to an old study then stay comparable with those that it holds.
    """
    if (version := _format_of(study)) == FORMAT:
        return config
    return build_config(Document(upgraded(config.given(), version), "config"), config.folder, {})


def _format_of(study: Path) -> int:
    return read_manifest(study, "study").get("format", FORMAT)
