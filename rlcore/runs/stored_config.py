"""Reading a run's config with the meaning that it had when the run began."""

import copy
from typing import Any

from rlcore.config import RunConfig, build_config
from rlcore.support.settings import canonical
from rlcore.support.yaml_file import Document


def aligned(data: Any, first: Any) -> Any:
    """`data` with its keys in the order of `first`, the run's first config, and with that one's spelling of text.

    Tools that edit YAML sort keys and drop quotes. The order of `parameters` is that of every stored array.
    """
    if isinstance(data, dict) and isinstance(first, dict):
        return {key: aligned(data[key], first.get(key)) for key in (*first, *data) if key in data}
    if isinstance(data, list) and isinstance(first, list) and len(data) == len(first):
        return [aligned(*pair) for pair in zip(data, first, strict=True)]
    return first if isinstance(data, str) and data == first else data


def from_format_1(data: Any) -> Any:
    """Spell out the behaviour that format 1 took for granted, and that later runs do not have by default."""
    if not isinstance(data, dict):
        return data
    data = copy.deepcopy(data)
    env, learner = _section(data, "env", "id"), _section(data, "learner", "kind")
    env.setdefault("unchecked_wrappers", True)
    if canonical(str(learner.get("kind", "ppo"))) in ("ppo", "zero-order"):
        learner.setdefault("normalise_epsilon", 1e-8)
    return data


def in_format_1(config: RunConfig) -> RunConfig:
    """What the same file meant then, for further runs of a study that began then."""
    return build_config(Document(from_format_1(config.given()), "config"), config.folder, {})


def _section(data: dict[str, Any], name: str, short_form: str) -> dict[str, Any]:
    if isinstance(data.get(name), str | None):
        data[name] = {short_form: data[name]} if data.get(name) else {}
    return data[name] if isinstance(data[name], dict) else {}
