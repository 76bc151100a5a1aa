"""Showing that each constant works, by trying it as a parameter that is either nominal or at its value."""

import math
from contextlib import closing

from rlcore.checks.parameters import Finding, check_parameters
from rlcore.config import RunConfig
from rlcore.contexts.parameters import Correlations
from rlcore.envs.build import make_batch


def check_constants(config: RunConfig) -> list[Finding]:
    """Raise ParameterProblems for the constants that change no trajectory. The other parameters stay nominal."""
    if not config.env.constants:
        return []
    with closing(make_batch(config.env, {}, 1)) as batch:
        known = batch.nominal
    tried, untried, findings = {}, {}, []
    for name, constant in config.env.constants.items():
        value, nominal = constant.choices[0], known[name] if constant.nominal is None else constant.nominal
        if nominal is None or math.isclose(nominal, value):
            untried[name] = constant
            result = "constant, but unproven: its own value is unknown" if nominal is None else "constant, as it was"
            findings.append(Finding(name, math.nan if nominal is None else nominal, value, value, result))
        else:
            both = [round(nominal) if nominal % 1 == 0 else nominal, constant.value]
            tried[name] = constant.model_copy(update={"value": None, "values": both, "nominal": nominal})
    if not tried:
        return findings
    trial = config.with_parameters(tried).with_derived(
        env=config.env.with_constants(untried),
        observation=config.observation.with_derived(parameters="hidden"),
        correlations=Correlations(),
        target=None,
    )
    with trial.simulator() as simulator:
        for found in check_parameters(trial, simulator):
            value = config.env.constants[found.name].choices[0]
            findings.append(Finding(found.name, found.nominal, value, value, f"constant, {found.result}"))
    return findings
