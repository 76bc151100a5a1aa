"""The six effects, the values that each may have, and the channels on which a parameter makes one act.

A channel is one column of the flattened action, or of the actor's flattened observation.
"""

import re

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import NOT_NEGATIVE, Allowed
from rlcore.envs.batch import Batch
from rlcore.envs.groups import list_parts, part_columns, part_paths, width_of
from rlcore.envs.physics.setters import ParameterSetter
from rlcore.envs.spaces import ActionMap, leaves
from rlcore.errors import InputError

MAX_DELAY = 100
"""The longest delay, in steps."""
ON_ACTIONS = {"action_delay": 0.0, "actuator_gain": 1.0, "action_noise": 0.0}
"""The effects on actions with their nominal values, in the order in which they are applied."""
ON_OBSERVATIONS = {"observation_delay": 0.0, "sensor_bias": 0.0, "sensor_noise": 0.0}
"""The effects on observations with their nominal values, in the order in which they are applied."""
EFFECTS = ON_ACTIONS | ON_OBSERVATIONS
"""Every effect's name, with the nominal value at which the effect does nothing."""
YIELDING = ("observation_delay", "sensor_bias")
"""The effects that give way to an attribute of the same name, if the environment has one."""
_INDEX = re.compile(r"-?\d+|(-?\d+)?:(-?\d+)?")


def is_rounded(name: str, parameter: ParameterConfig) -> bool:
    """Return whether the parameter is a delay in whole steps, whose values are rounded before they act."""
    is_delay = (parameter.path or name) in ("action_delay", "observation_delay") and not parameter.setter
    return is_delay and parameter.unit in (None, "steps")


def has_floats(leaf: Space) -> bool:
    """Return whether a space is a Box of floats, which is the only kind that takes bias and noise."""
    return isinstance(leaf, Box) and np.issubdtype(leaf.dtype, np.floating)


def channels_of(effect: str, parameter: ParameterConfig, batch: Batch) -> np.ndarray:
    """Return a mask of the channels on which a parameter of `effect` acts, with shape (channels,).

    The mask follows the parameter's `channels` setting, and by default covers every channel that the effect can change.
    A channel or part that does not exist raises `InputError`.
    """
    if effect in ON_ACTIONS:
        able, parts, critic = np.ones(ActionMap(batch.action_space).size, bool), {}, None
    else:
        arrays = [leaf for leaf, _ in leaves(batch.observation_space)]
        able = np.repeat([has_floats(x) or effect.endswith("delay") for x in arrays], list(map(width_of, arrays)))
        parts, critic = part_columns(batch.observation_space), batch.critic_space
    chosen = np.full(len(able), parameter.channels is None)
    for channel in parameter.channels or ():
        chosen[_columns(channel, parts, critic, len(able))] = True
    if not (chosen & able).any():
        raise InputError(f"{effect.replace('_', ' ')} needs floating-point observations.")
    return chosen & able


def _columns(channel: int | str, parts: dict[str, range], critic: Space | None, width: int) -> range:
    """Return the columns that one entry of `channels` stands for: `2`, `"3:6"`, `imu.gyro` or `"joints[0:3]"`."""
    if isinstance(channel, str) and channel in parts:
        return parts[channel]
    if _INDEX.fullmatch(index := str(channel).replace(" ", "")):
        return _indexed(range(width), index, str(channel))
    name, bracket, rest = str(channel).partition("[")
    if name in parts and bracket and rest.endswith("]") and _INDEX.fullmatch(index := rest[:-1].replace(" ", "")):
        return _indexed(parts[name], index, str(channel))
    if critic is not None and name not in parts and name in part_paths(critic):
        raise InputError(f"only the critic sees '{name}', and effects only act on what the actor sees.")
    cure = list_parts(name, parts) if parts else 'Give places from 0, or slices such as "3:6".'
    raise InputError(f"there is no channel '{channel}'. {cure}")


def _indexed(columns: range, index: str, channel: str) -> range:
    """Return the `columns` that a written index or slice selects. Unlike in Python, a slice must lie inside them."""
    width, ends = len(columns), [int(end) if end else None for end in index.split(":")]
    if len(ends) == 1:
        chosen = columns[ends[0] :][:1] if -width <= int(index) else range(0)
    else:
        chosen = columns[slice(*ends)] if all(abs(end or 0) <= width for end in ends) else range(0)
    if not chosen:
        raise InputError(f"there is no channel {channel}; they are numbered from 0 to {width - 1}.")
    return chosen


def steps_per_unit(parameter: ParameterConfig, batch: Batch) -> float:
    """Return the number of steps in one unit of a delay: 1, or the steps in a second for `unit: seconds`."""
    if parameter.unit != "seconds":
        return 1.0
    if (seconds := batch.step_seconds()) is None:
        raise InputError("the environment does not tell how long a step takes. Set env.dt.")
    return 1 / seconds


def effect_setter(effect: str, parameter: ParameterConfig, batch: Batch) -> ParameterSetter:
    """Return the nominal and the allowed values of an effect, or raise `InputError` if `parameter` does not suit it."""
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
