"""The units in which results give a parameter's values."""

from rlcore.contexts.parameters import ParameterConfig


def unit_of(name: str, parameter: ParameterConfig) -> str:
    """Return the parameter's unit, such as "steps" or "times nominal", or "" if only the simulator knows it."""
    if parameter.unit == "seconds":
        return "s"
    is_delay = not parameter.setter and (parameter.path or name) in ("action_delay", "observation_delay")
    return "steps" if is_delay else "times nominal" * parameter.relative
