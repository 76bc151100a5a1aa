"""The units in which results give a parameter's values."""

from rlcore.contexts.parameters import ParameterConfig


def unit_of(name: str, parameter: ParameterConfig) -> str:
    """Return the parameter's unit, such as "steps" or "times nominal", or "" if only the simulator knows it."""
    if parameter.unit == "seconds":
        return "s"
    return "steps" if (parameter.path or name).endswith("_delay") else "times nominal" * parameter.relative
