"""Which of a config's parameters are effects, and how strongly their values act on each channel."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import Batch
from rlcore.envs.effects.kinds import MAX_DELAY, channels_of, effect_knob, steps_per_unit
from rlcore.envs.physics.setters import bind_all


class Sources(NamedTuple):
    """The parameters of one effect."""

    columns: np.ndarray
    channels: np.ndarray
    """(parameters, channels), 1 where a parameter acts."""
    scales: np.ndarray
    rounded: np.ndarray

    def combined(self, effect: str, values: np.ndarray) -> np.ndarray:
        """(rows, channels). Where several act on a channel, they act one after another."""
        values = values[:, self.columns]
        if effect.endswith("delay"):
            steps = np.where(self.rounded, np.rint(values), np.round(values * self.scales, 9))
            return np.minimum(np.maximum(steps, 0) @ self.channels, MAX_DELAY)
        if effect.endswith("gain"):
            return np.where(self.channels, values[:, :, None], 1.0).prod(1)
        return np.sqrt(values**2 @ self.channels) if effect.endswith("noise") else values @ self.channels


class Plan:
    """For all of `parameters`. Those that `inner` has a nominal value for are `theirs`."""

    def __init__(self, inner: Batch, parameters: Mapping[str, ParameterConfig]) -> None:
        ours = {name: parameter for name, parameter in parameters.items() if name not in inner.nominal}
        knobs = bind_all(ours, lambda effect, parameter: effect_knob(effect, parameter, inner))
        self.nominal = inner.nominal | {name: knob.nominal for name, knob in knobs.items()}
        self.allowed = {**inner.allowed, **{name: knob.allowed for name, knob in knobs.items()}}
        self.theirs = np.flatnonzero([name not in ours for name in parameters])

        by_effect: dict[str, list[tuple]] = {}
        for column, (name, p) in enumerate(parameters.items()):
            if name in ours:
                row = column, channels_of(p.path or name, p, inner) * 1.0, steps_per_unit(p, inner)
                by_effect.setdefault(p.path or name, []).append((*row, p.unit in (None, "steps")))
        self.sources = {effect: Sources(*map(np.array, zip(*rows, strict=True))) for effect, rows in by_effect.items()}
