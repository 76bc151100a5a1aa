"""The parameters that a fit estimates, and their scaling to the unit cube in which the optimiser works."""

from collections.abc import Mapping

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError

MAX_FREE_PARAMETERS = 250
MAX_CHOICES = 32


class FreeParameters:
    """The parameters that a fit estimates, with conversions between their physical values and *points*.

    A point has a coordinate from 0 to 1 for each parameter, which spans the search range from `low` to `high`. The
    scale is logarithmic if that range is positive. `smooth` is a mask of the continuous parameters, and `choices` maps
    each other parameter's index to its allowed values.
    """

    def __init__(
        self,
        parameters: Mapping[str, ParameterConfig],
        nominal: Mapping[str, float | None],
        whole_steps: Mapping[str, float],
    ) -> None:
        """Take the parameters to fit, and the environment's `nominal` value of each, if known.

        `whole_steps` names the delays that must be a whole number of steps, and gives one step's length in each delay's
        unit.
        """
        if not 0 < len(parameters) <= MAX_FREE_PARAMETERS:
            raise InputError(
                f"parameters: a fit takes 1 to {MAX_FREE_PARAMETERS} that act on the motion, "
                f"but there are {len(parameters)}. Noise, pushes and what only changes observations do not count."
            )
        self.names, self.parameters = list(parameters), list(parameters.values())
        self.low, self.high = np.array([parameter.searched() for parameter in self.parameters]).T
        self.choices = {
            column: choices
            for column, (name, parameter) in enumerate(parameters.items())
            if len(choices := _choices(name, parameter, whole_steps.get(name)))
        }
        self.smooth = np.array([column not in self.choices for column in range(len(self.names))])
        # Dynamics mostly depend on products and ratios of constants, which are linear in the logarithms.
        self._logged = self.smooth & (self.low > 0)
        self._ends = self._scaled(np.array([self.low, self.high]))
        own = np.array([nominal[name] if p.nominal is None else p.nominal for name, p in parameters.items()], float)
        self.without_nominal = [name for name, value in zip(self.names, own, strict=True) if np.isnan(value)]
        self.nominal = np.where(np.isnan(own), self.values(np.full(len(own), 0.5)), own)
        """The nominal physical values, with shape (parameters,). They may lie outside the search ranges."""

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._logged, np.log(np.where(self._logged, values, 1)), values)

    def values(self, points: np.ndarray) -> np.ndarray:
        """Convert points in the unit cube to physical values. Both have shape (..., parameters)."""
        scaled = self._ends[0] + points * np.ptp(self._ends, axis=0)
        values = np.where(self._logged, np.exp(scaled * self._logged), scaled).clip(self.low, self.high)
        for column, choices in self.choices.items():
            values[..., column] = choices[np.minimum(points[..., column] * len(choices), len(choices) - 1).astype(int)]
        return values

    def points(self, values: np.ndarray) -> np.ndarray:
        """Convert physical values to points in the unit cube, clipping to the ranges. Both are (..., parameters)."""
        points = (self._scaled(values.clip(self.low, self.high)) - self._ends[0]) / np.ptp(self._ends, axis=0)
        for column, choices in self.choices.items():
            points[..., column] = (np.abs(values[..., column, None] - choices).argmin(-1) + 0.5) / len(choices)
        return np.asarray(points)

    def point_near(self, values: Mapping[str, float]) -> np.ndarray:
        """Return the point with these `values` by name. Any other parameter is nominal, but kept off its bounds."""
        nominal = self.points(self.nominal)
        given = self.points(np.array([values.get(name, 0.0) for name in self.names]))
        return np.where([name in values for name in self.names], given, nominal.clip(0.05, 0.95))

    def slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of each physical value by its unit coordinate, with shape (parameters,)."""
        return np.asarray(np.where(self._logged, values, 1) * np.ptp(self._ends, axis=0))


def _choices(name: str, parameter: ParameterConfig, step: float | None) -> np.ndarray:
    """Return the values that a discrete parameter can take, or an empty array for a continuous one."""
    step, (low, high) = 1.0 if parameter.integer else step, parameter.searched()
    if parameter.values or not step:
        count = len(parameter.choices)
    else:
        first, count = round(low / step), round(high / step) - round(low / step) + 1
    if count > MAX_CHOICES:
        raise InputError(f"parameters.{name}: a fit tries at most {MAX_CHOICES} separate values, not {count:,}.")
    return parameter.choices if parameter.values or not step else ((first + np.arange(count)) * step).clip(low, high)
