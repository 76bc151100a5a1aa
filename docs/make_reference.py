"""Write docs/config.md from the config's own models."""

import json
import typing
from pathlib import Path

from rlcore.config.logs import LogsConfig
from rlcore.config.run_config import MAX_PARAMETERS, EvaluationConfig, RunConfig
from rlcore.contexts.parameters import Correlations, ParameterConfig, Spread
from rlcore.contexts.samples_file import FailuresConfig, TargetConfig
from rlcore.curricula.base import KINDS as CURRICULA
from rlcore.envs.make import EnvConfig, WrapperConfig
from rlcore.learners.base import KINDS as LEARNERS
from rlcore.policies.observer import ObservationConfig
from rlcore.rewards.config import RewardConfig
from rlcore.support import yaml_file
from rlcore.support.plugins import import_object
from rlcore.support.search_space import Axis
from rlcore.support.settings import Fixed, Initial

INTRODUCTION = f"""\
# Config reference

`make docs` writes this page from the models in the source.

A config is YAML 1.2 or JSON, in UTF-8, UTF-16 or Windows-1252. `1e-3` and `1.6e4` are numbers, and names of \
kinds and choices match in any letter case. `--set a.b=value` changes any key, with the value in YAML. `env`, \
`curriculum` and `learner` may be just an id or a kind; the last two default to `auto` and `ppo`. \
A `curriculum` with SPDR's settings and no kind is SPDR. \
When `--set` or `compare` changes a kind, the new one takes the settings that it also knows, except the defaults \
that a run's config.yaml or a best.yaml has written out.

A file is refused beyond {yaml_file.MAX_BYTES // 1024} KiB, {yaml_file.MAX_DEPTH} levels of nesting, \
{yaml_file.MAX_VALUES:,} values with aliases expanded, or {MAX_PARAMETERS:,} parameters.
"""
SIGNS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def allowed(field) -> str:
    options = (field.annotation, *typing.get_args(field.annotation))
    words = [f"`{word}`" for x in options if typing.get_origin(x) is typing.Literal for word in typing.get_args(x)]
    limits = [f"{sign} {getattr(x, key):,}" for x in field.metadata for key, sign in SIGNS.items() if hasattr(x, key)]
    return ", ".join(["a number"] * bool(words and float in options) + words + limits)


def section(title: str, model) -> str:
    lines = [f"## {title}", "", "| Key | Default | Allowed | Meaning |", "|---|---|---|---|"]
    for name, field in model.model_fields.items():
        if field.description and name != "kind":
            default = (
                "required" if field.is_required() else f"`{json.dumps(field.get_default(call_default_factory=True))}`"
            )
            meaning = field.description.replace("|", "\\|") + " Fixed once a run has begun." * bool(
                {Fixed, Initial} & {*model.roles(name)}
            )
            lines.append(f"| `{name}` | {default} | {allowed(field)} | {meaning} |")
    return "\n".join(lines) + "\n"


def page() -> str:
    models = {
        "Top level": RunConfig,
        "env": EnvConfig,
        "Each of env.wrappers": WrapperConfig,
        "Each of parameters": ParameterConfig,
        "A parameter's start and target": Spread,
        "target": TargetConfig,
        "failures": FailuresConfig,
        "correlations": Correlations,
        "observation": ObservationConfig,
        "evaluation": EvaluationConfig,
        "reward": RewardConfig,
        "logs": LogsConfig,
        "Each of tune": Axis,
    }
    for name, kinds in (("curriculum", CURRICULA), ("learner", LEARNERS)):
        by_model = {}
        for kind, reference in kinds.items():
            by_model.setdefault(import_object(reference).Config, []).append(kind)
        models |= {f"{name}, kind: {', '.join(names)}": model for model, names in by_model.items()}
    return "\n".join([INTRODUCTION, *(section(*pair) for pair in models.items())])


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(page(), encoding="utf-8")
