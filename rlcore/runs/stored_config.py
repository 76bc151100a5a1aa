"""Reading a run's config with the meaning that it had when the run began."""

import copy
from typing import Any

from rlcore.config.run_config import RunConfig, build_config
from rlcore.support.settings import canonical
from rlcore.support.yaml_file import Document

FORMAT = 3
"""The version of the run folders and studies that this release writes."""

_ENV_IN_FORMAT_2: dict[str, Any] = {"mask_method": None, "legacy_mujoco": True, "critic_only": None}
_LEARNERS: dict[str, dict[str, Any]] = {
    "zero-order": {"normalise_epsilon": 1e-8},
    "ppo": {"normalise_epsilon": 1e-8, "history_differences": False, "activation": "tanh", "epochs": 10}
    | {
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
}


def aligned(data: Any, first: Any) -> Any:
    """`data` with its keys in the order of `first`, the run's first config, and with that one's spelling of text.

    Tools that edit YAML sort keys and drop quotes. The order of `parameters` is that of every stored array.
    """
    if isinstance(data, dict) and isinstance(first, dict):
        return {key: aligned(data[key], first.get(key)) for key in (*first, *data) if key in data}
    if isinstance(data, list) and isinstance(first, list) and len(data) == len(first):
        return [aligned(*pair) for pair in zip(data, first, strict=True)]
    return first if isinstance(data, str) and data == first else data


def upgraded(data: Any, version: int) -> Any:
    """Return a config of that format version, with the behaviour that it took for granted spelled out."""
    if not isinstance(data, dict):
        return data
    data = copy.deepcopy(data)
    if version <= 1:
        _spell_out_format_1(data)
    if version <= 2:
        env = _section(data, "env", "id")
        env |= _ENV_IN_FORMAT_2 | env
    return data


def _spell_out_format_1(data: dict[str, Any]) -> None:
    env, learner = _section(data, "env", "id"), _section(data, "learner", "kind")
    _section(data, "curriculum", "kind").setdefault("kind", "spdr")
    sections: list[tuple[dict[str, Any], dict[str, Any]]] = [
        (data, {"ranges": "gaussian", "carry_episodes": False, "iterations": 40, "steps_per_iteration": 16_000}),
        (env, {"unchecked_wrappers": True, "delay_padding": "zero"}),
        (_section(data, "observation", "parameters"), {"parameters": "hidden"}),
        (_section(data, "evaluation", "keep"), {"keep": "last", "every": 1}),
        (learner, _LEARNERS.get(canonical(str(learner.get("kind", "ppo"))), {})),
    ]
    if isinstance(data.get("reward"), dict):
        sections.append((data["reward"], {"stepwise": True}))
    for section, defaults in sections:
        section |= defaults | section


def in_format(config: RunConfig, version: int) -> RunConfig:
    """Return what the same file meant in that format version, for further runs of a study that began then."""
    if version == FORMAT:
        return config
    return build_config(Document(upgraded(config.given(), version), "config"), config.folder, {})


def _section(data: dict[str, Any], name: str, short_form: str) -> dict[str, Any]:
    if isinstance(data.get(name), str | None):
        data[name] = {short_form: data[name]} if data.get(name) else {}
    return data[name] if isinstance(data[name], dict) else {}
