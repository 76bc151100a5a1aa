"""The limits within which a parameter makes physical sense, whatever range a config gives it."""

import math
from typing import NamedTuple

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError


class Allowed(NamedTuple):
    """The interval of values that a parameter can physically have.

    For example, a mass is `Allowed(0, ends_included=False)`, and a probability is `Allowed(0, 1)`.
    """

    low: float = -math.inf
    high: float = math.inf
    ends_included: bool = True

    def __str__(self) -> str:
        words = ("at least", "at most") if self.ends_included else ("above", "below")
        return (
            " and ".join(f"{word} {end:g}" for word, end in zip(words, self[:2], strict=True) if math.isfinite(end))
            or "finite"
        )

    def holds(self, value: float) -> bool:
        """Return whether `value` is finite and lies in the interval."""
        return self.low < value < self.high or (self.ends_included and math.isfinite(value) and value in self[:2])

    def per(self, unit: float) -> "Allowed":
        """Return the interval in multiples of `unit`, which is how a `relative` parameter is written."""
        low, high = sorted((self.low / unit + 0.0, self.high / unit + 0.0))
        return Allowed(low, high, self.ends_included)

    def require(self, parameter: ParameterConfig) -> None:
        """Raise `InputError` if `parameter` can reach a value outside the interval."""
        for end in parameter.reach():
            if not self.holds(end):
                cure = "Narrow its range" if parameter.range or parameter.bounds else "Give it `bounds`"
                cure = cure if parameter.value is None else "Change its value"
                raise InputError(f"{end:g} is impossible; it must stay {self}. {cure}.")


POSITIVE = Allowed(0, ends_included=False)
NOT_NEGATIVE = Allowed(0)
