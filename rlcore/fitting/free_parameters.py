"""The parameters that a replay depends on. A *point* has a coordinate from 0 to 1 for each."""

from collections.abc import Mapping

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError

MAX_UNKNOWNS = 100
MAX_CHOICES = 32


class FreeParameters:
    def __init__(
        self,
        parameters: Mapping[str, ParameterConfig],
        nominal: Mapping[str, float | None],
        whole_steps: Mapping[str, float],
    ) -> None:
        """`whole_steps` gives the length of a step for the delays that cannot lie between two."""
        if not 0 < len(parameters) <= MAX_UNKNOWNS:
            raise InputError(
                f"parameters: a fit takes 1 to {MAX_UNKNOWNS} that act on the motion, but there are {len(parameters)}. "
                "Noise, pushes and what only changes observations do not count."
            )
        self.names, self.parameters = list(parameters), list(parameters.values())
        self.low, self.high = np.array([parameter.searched() for parameter in self.parameters]).T
        self.choices = {
            column: choices
            for column, (name, parameter) in enumerate(parameters.items())
            if len(choices := _choices(name, parameter, whole_steps.get(name)))
        }
        self.smooth = np.array([column not in self.choices for column in range(len(self.names))])
        # Physics multiplies and divides its constants, so their logarithms make the straightest valleys.
        self._logged = self.smooth & (self.low > 0)
        self._ends = self._scaled(np.array([self.low, self.high]))
        own = np.array([nominal[name] if p.nominal is None else p.nominal for name, p in parameters.items()], float)
        self.without_nominal = [name for name, value in zip(self.names, own, strict=True) if np.isnan(value)]
        self.nominal = np.where(np.isnan(own), self.values(np.full(len(own), 0.5)), own)
        """As values, which may lie outside the ranges."""

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._logged, np.log(np.where(self._logged, values, 1)), values)

    def values(self, points: np.ndarray) -> np.ndarray:
        scaled = self._ends[0] + points * np.ptp(self._ends, axis=0)
        values = np.where(self._logged, np.exp(scaled * self._logged), scaled).clip(self.low, self.high)
        for column, choices in self.choices.items():
            values[..., column] = choices[np.minimum(points[..., column] * len(choices), len(choices) - 1).astype(int)]
        return values

    def points(self, values: np.ndarray) -> np.ndarray:
        points = (self._scaled(values.clip(self.low, self.high)) - self._ends[0]) / np.ptp(self._ends, axis=0)
        for column, choices in self.choices.items():
            points[..., column] = (np.abs(values[..., column, None] - choices).argmin(-1) + 0.5) / len(choices)
        return np.asarray(points)

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Of each value against its coordinate."""
        return np.asarray(np.where(self._logged, values, 1) * np.ptp(self._ends, axis=0))


def _choices(name: str, parameter: ParameterConfig, step: float | None) -> np.ndarray:
    step, (low, high) = 1.0 if parameter.integer else step, parameter.searched()
    if parameter.values or not step:
        count = len(parameter.choices)
    else:
        first, count = round(low / step), round(high / step) - round(low / step) + 1
    if count > MAX_CHOICES:
        raise InputError(f"parameters.{name}: a fit tries at most {MAX_CHOICES} separate values, not {count:,}.")
    return parameter.choices if parameter.values or not step else ((first + np.arange(count)) * step).clip(low, high)
