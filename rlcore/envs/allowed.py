"""The values that a parameter can have at all, whatever its range."""

import math
from typing import NamedTuple

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError


class Allowed(NamedTuple):
    """The physical values that make sense."""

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
        return self.low < value < self.high or (self.ends_included and math.isfinite(value) and value in self[:2])

    def per(self, unit: float) -> "Allowed":
        """The same as multiples of `unit`."""
        low, high = sorted((self.low / unit + 0.0, self.high / unit + 0.0))
        return Allowed(low, high, self.ends_included)

    def require(self, parameter: ParameterConfig) -> None:
        """Refuse a parameter that could leave these values."""
        for end in parameter.reach():
            if not self.holds(end):
                cure = "Narrow its range" if parameter.range or parameter.bounds else "Give it `bounds`"
                cure = cure if parameter.value is None else "Change its value"
                raise InputError(f"{end:g} is impossible; it must stay {self}. {cure}.")


POSITIVE = Allowed(0, ends_included=False)
NOT_NEGATIVE = Allowed(0)
