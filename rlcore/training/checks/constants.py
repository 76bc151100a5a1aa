"""Checks that each constant parameter has an effect, by comparing episodes at its value and at its nominal value."""

import math
from contextlib import closing

from rlcore.config.run_config import RunConfig
from rlcore.contexts.parameters import Correlations
from rlcore.envs.build import make_batch
from rlcore.errors import ParameterProblems
from rlcore.training.checks.parameters import Finding, check_parameters


def check_constants(config: RunConfig) -> list[Finding]:
    """Test each parameter that has a constant `value`, and return a finding for each.

    Raises `ParameterProblems` for the constants that change no trajectory. The randomized parameters stay nominal
    during the test.
    """
    if not config.env.constants:
        return []
    with closing(make_batch(config.env, {}, 1)) as batch:
        own_values = batch.nominal
    findings, problems = [], {}
    for name, constant in config.env.constants.items():
        value, nominal = constant.choices[0], own_values[name] if constant.nominal is None else constant.nominal
        try:
            if nominal is None:
                result = "but unproven: its own value is unknown"
            else:
                result = "as it was" if math.isclose(nominal, value) else _try_against(nominal, name, config)
            findings.append(
                Finding(name, math.nan if nominal is None else nominal, value, value, f"constant, {result}")
            )
        except ParameterProblems as error:
            problems[name] = str(error).removeprefix(f"parameters.{name}: ")
    ParameterProblems.raise_any(problems)
    return findings


def _try_against(nominal: float, name: str, config: RunConfig) -> str:
    """Test the constant `name` as a parameter that is either `nominal` or its own value, and return the result."""
    others = dict(config.env.constants)
    constant = others.pop(name)
    both = [round(nominal) if nominal % 1 == 0 else nominal, constant.value]
    trial = config.with_derived(
        parameters={name: constant.model_copy(update={"value": None, "values": both, "nominal": nominal})},
        env=config.env.with_constants(others),
        observation=config.observation.with_derived(parameters="hidden"),
        correlations=Correlations(),
        target=None,
    )
    with trial.simulator() as simulator:
        return check_parameters(trial, simulator)[0].result
