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

<!-- `make reference` writes this page from the docstrings of the config's models. Edit those, and not this page. -->

A config describes one training job. Only `env` is required, and this page lists every other key with its default:

```yaml
env: Pendulum-v1
parameters:
  m: {{range: [0.5, 1.5]}}
learner: {{kind: ppo, learning_rate: 1e-3}}
curriculum: uniform
max_steps: 4e5
```

`env`, `curriculum` and `learner` are sections. If you need only a section's id or kind, you can write that alone, as \
the example does for `env` and `curriculum`. The default curriculum is `auto`, and the default learner is `ppo`. \
If a `curriculum` section has no kind but contains settings of SPDR, the curriculum is SPDR.

On the command line, `--set a.b=value` changes any key, and the value is read as YAML. When `--set` or \
`rlcore compare` changes a kind, the new kind takes over the settings that it also knows. It does not take over \
defaults that rlcore itself wrote into a run's config.yaml or a study's best.yaml.

A config file is YAML 1.2 or JSON, encoded in UTF-8, UTF-16 or Windows-1252. `1e-3` and `1.6e4` are read as numbers. \
The names of kinds and choices may be in any letter case. rlcore refuses a file that has more than \
{yaml_file.MAX_BYTES // 1024} KiB, {yaml_file.MAX_DEPTH} levels of nesting, {yaml_file.MAX_VALUES:,} values after \
aliases are expanded, or {MAX_PARAMETERS:,} parameters.

A key that is marked as fixed cannot be changed when you [resume](training.md#resume) a run.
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
            meaning = " ".join(field.description.split()).replace("|", "\\|")
            if {Fixed, Initial} & {*model.roles(name)}:
                meaning += " It is fixed once a run has begun."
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
