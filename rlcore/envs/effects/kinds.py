"""Which effects there are, what each may be, and the channels that it acts on. docs/environments.md has more."""

import re
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Text, flatdim

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import NOT_NEGATIVE, Allowed
from rlcore.envs.batch import Batch
from rlcore.envs.physics.setters import ParameterSetter
from rlcore.envs.spaces import ActionMap, leaves
from rlcore.errors import InputError, suggest

MAX_DELAY = 100
ON_ACTIONS = {"action_delay": 0.0, "actuator_gain": 1.0, "action_noise": 0.0}
ON_OBSERVATIONS = {"observation_delay": 0.0, "sensor_bias": 0.0, "sensor_noise": 0.0}
EFFECTS = ON_ACTIONS | ON_OBSERVATIONS
"""With their nominal values."""
YIELDING = ("observation_delay", "sensor_bias")
"""An environment's own attribute of such a name comes first."""


def is_rounded(name: str, parameter: ParameterConfig) -> bool:
    """Whether it is a delay in steps, whose values act as the nearest whole number."""
    is_delay = (parameter.path or name) in ("action_delay", "observation_delay") and not parameter.setter
    return is_delay and parameter.unit in (None, "steps")


def width_of(leaf: Space) -> int:
    return 1 if isinstance(leaf, Text) else flatdim(leaf)


def has_floats(leaf: Space) -> bool:
    return isinstance(leaf, Box) and np.issubdtype(leaf.dtype, np.floating)


def channels_of(effect: str, parameter: ParameterConfig, batch: Batch) -> np.ndarray:
    """True at each place of the flattened action or observation that the parameter acts on."""
    space = batch.action_space if effect in ON_ACTIONS else batch.observation_space
    if effect in ON_ACTIONS:
        able = np.ones(ActionMap(space).size, bool)
    else:
        parts = [leaf for leaf, _ in leaves(space)]
        able = np.repeat([has_floats(x) or effect.endswith("delay") for x in parts], list(map(width_of, parts)))
    chosen = np.full(len(able), parameter.channels is None)
    for channel in parameter.channels or ():
        chosen[_places(channel, space, len(able))] = True
    if not (chosen & able).any():
        raise InputError(f"{effect.replace('_', ' ')} needs floating-point observations.")
    return chosen & able


def _places(channel: int | str, space: Space, width: int) -> Any:
    keys, start = {}, 0
    for key, part in space.items() if isinstance(space, Dict) else ():
        keys[str(key)] = slice(start, start := start + sum(width_of(leaf) for leaf, _ in leaves(part)))
    if isinstance(channel, str) and channel in keys:
        return keys[channel]
    if not (written := re.fullmatch(r"(-?\d+)|(-?\d*):(-?\d*)", str(channel).replace(" ", ""))):
        cure = suggest(str(channel), keys) if keys else 'Give places from 0, or slices such as "3:6".'
        raise InputError(f"there is no channel '{channel}'. {cure}")
    place, first, last = (int(text) if text else None for text in written.groups())
    inside = -width <= place < width if place is not None else max(abs(first or 0), abs(last or 0)) <= width
    if not inside or (place is None and not range(width)[first:last]):
        raise InputError(f"there is no channel {channel}; they are numbered from 0 to {width - 1}.")
    return slice(first, last) if place is None else place


def steps_per_unit(parameter: ParameterConfig, batch: Batch) -> float:
    if parameter.unit != "seconds":
        return 1.0
    if (seconds := batch.step_seconds()) is None:
        raise InputError("the environment does not tell how long a step takes. Set env.dt.")
    return 1 / seconds


def effect_knob(effect: str, parameter: ParameterConfig, batch: Batch) -> ParameterSetter:
    """Describes the effect, and refuses one that does not fit."""
    continuous, is_delay = isinstance(batch.action_space, Box), effect.endswith("delay")
    if parameter.labels:
        raise InputError("all of its `values` must be numbers.")
    if parameter.relative and not EFFECTS[effect]:
        raise InputError("its nominal value is 0. Remove `relative`.")
    if (parameter.unit and not is_delay) or parameter.period or parameter.duration:
        raise InputError("`unit` is for delays, and `period` and `duration` for pushes. Remove what does not belong.")
    if effect == "actuator_gain" and not continuous:
        raise InputError("a gain needs continuous actions. Randomize the force itself.")
    channels_of(effect, parameter, batch)
    if is_delay and parameter.unit in (None, "steps") and (parameter.value or 0) % 1:
        raise InputError(f"{parameter.value:g} steps would be rounded. Add `unit: fractional_steps` or `seconds`.")
    if is_delay:
        return ParameterSetter(0.0, allowed=Allowed(0, MAX_DELAY / steps_per_unit(parameter, batch)))
    if effect == "action_noise" and not continuous:
        return ParameterSetter(0.0, allowed=Allowed(0, 1))
    return ParameterSetter(EFFECTS[effect], allowed=Allowed() if effect == "sensor_bias" else NOT_NEGATIVE)
