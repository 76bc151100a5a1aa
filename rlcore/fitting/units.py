"""Finds the units of a fit's columns and parameters, as far as the logs, the config and the model give them."""

import re

from rlcore.config.log_units import unit_in_title
from rlcore.contexts.parameters import ParameterConfig
from rlcore.fitting.logs.log import Log
from rlcore.fitting.model_names import ModelNames
from rlcore.fitting.state_layout import StateLayout

_OF_A_MODEL = {
    r"gravity": "m/s²",
    r"body\..+\.(added_)?mass": "kg",
    r"body\..+\.inertia": "kg·m²",
    r"(body|geom)\..+\.(com|pos)(_shift)?\.[xyz]": "m",
    r"geom\..+\.size(\.[xyz])?": "m",
}
_OF_A_JOINT = {
    "damping": {"rad": "N·m·s/rad", "m": "N·s/m"},
    "armature": {"rad": "kg·m²", "m": "kg"},
    "frictionloss": {"rad": "N·m", "m": "N"},
    "stiffness": {"rad": "N·m/rad", "m": "N/m"},
    "offset": {"rad": "rad", "m": "m"},
}
"""The unit of each property of a MuJoCo joint, by the unit of the joint's position."""


def column_units(log: Log, model: ModelNames, layout: StateLayout) -> dict[str, str]:
    """Return the unit that each state column has after its conversion, by name, leaving out those that are unknown.

    A MuJoCo model gives the unit of every entry. Otherwise it follows from the unit that the config or the log names,
    or from the simulator treating the entry as an angle.
    """
    units = [
        log.units.get(name or "") or "rad" * bool(x) for name, x in zip(log.state_names, layout.angles, strict=True)
    ]
    for position, velocity in layout.rate_of.items():
        units[velocity] = units[velocity] or (units[position] and f"{units[position]}/s")
    return {name: unit for name, unit in zip(log.state_names, model.units or units, strict=True) if name and unit}


def parameter_unit(name: str, parameter: ParameterConfig, model: ModelNames) -> str | None:
    """Return the unit of a parameter's values, or None if it has none or only the user knows it."""
    path = parameter.path or name
    if parameter.relative:
        return "times nominal"
    if parameter.setter or parameter.labels:
        return None
    if parameter.unit or path in ("action_delay", "observation_delay"):
        return "s" if parameter.unit == "seconds" else "steps"
    if joint := re.fullmatch(r"joint\.(.+)\.(\w+)", path):
        return _OF_A_JOINT.get(joint[2], {}).get(model.position_unit(joint[1]) or "")
    return next((unit for form, unit in _OF_A_MODEL.items() if model.joints and re.fullmatch(form, path)), None)


def titled(name: str, unit: str | None) -> str:
    """Return the name of a column or a parameter with its unit, for an axis or a table.

    A name such as `angle_deg` names the unit in the log, and so is said to have been converted.
    """
    if not unit:
        return name
    named = unit_in_title(name, name, False)
    return f"{name} (converted to {unit})" if named and named.factor != 1 and named.text != unit else f"{name} ({unit})"
