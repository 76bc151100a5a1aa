"""Work out which of a config's parameters are effects, and how strongly their values act on each channel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import Batch
from rlcore.envs.effects.kinds import MAX_DELAY, channels_of, effect_setter, steps_per_unit
from rlcore.envs.physics.setters import bind_all


class Sources(NamedTuple):
    """The parameters that drive one effect, such as two `sensor_noise` parameters for two different sensors."""

    columns: np.ndarray
    """The index of each of these parameters among all of the batch's parameters, with shape (sources,)."""
    channels: np.ndarray
    """1 where a parameter acts on a channel and 0 elsewhere, with shape (sources, channels)."""
    scales: np.ndarray
    """For a delay, the number of steps in one unit of each parameter, with shape (sources,)."""
    rounded: np.ndarray
    """For a delay, whether each parameter is rounded to whole steps, with shape (sources,)."""

    def combined(self, effect: str, values: np.ndarray) -> np.ndarray:
        """Return the effect's strength on each channel as (episodes, channels), from `values` of (episodes,
        parameters).

        Where several parameters act on one channel, delays and biases add up, gains multiply, and the variances of
        noise add up. Delays are returned in steps.
        """
        values = values[:, self.columns]
        if effect.endswith("delay"):
            steps = np.where(self.rounded, np.rint(values), np.round(values * self.scales, 9))
            return np.minimum(np.maximum(steps, 0) @ self.channels, MAX_DELAY)
        if effect.endswith("gain"):
            return np.where(self.channels, values[:, :, None], 1.0).prod(1)
        return np.sqrt(values**2 @ self.channels) if effect.endswith("noise") else values @ self.channels


class Plan:
    """The division of a batch's parameters into effects and the environment's own parameters.

    A parameter is the environment's own if the backend `inner` has a nominal value for it. Every other one must be an
    effect, and one with unsuitable settings raises `InputError`.
    """

    def __init__(self, inner: Batch, parameters: Mapping[str, ParameterConfig]) -> None:
        effects = {name: parameter for name, parameter in parameters.items() if name not in inner.nominal}
        setters = bind_all(effects, lambda effect, parameter: effect_setter(effect, parameter, inner))
        self.nominal = inner.nominal | {name: setter.nominal for name, setter in setters.items()}
        self.allowed = {**inner.allowed, **{name: setter.allowed for name, setter in setters.items()}}
        self.inner_columns = np.flatnonzero([name not in effects for name in parameters])
        """The indices of the environment's own parameters among all parameters."""

        by_effect: dict[str, list[tuple]] = {}
        for column, (name, p) in enumerate(parameters.items()):
            if name in effects:
                source = column, channels_of(p.path or name, p, inner) * 1.0, steps_per_unit(p, inner)
                by_effect.setdefault(p.path or name, []).append((*source, p.unit in (None, "steps")))
        self.sources = {
            effect: Sources(*map(np.array, zip(*found, strict=True))) for effect, found in by_effect.items()
        }
        """The parameters of each effect that is in use, by the effect's name."""
