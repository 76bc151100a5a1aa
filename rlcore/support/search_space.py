"""Describes the values that `rlcore tune` may try for a setting."""

from typing import Any, Self

from pydantic import model_validator

from rlcore.support.settings import Settings


class Axis(Settings):
    """The values that `rlcore tune` may try for one setting: either a numeric `range` or a list of `values`."""

    range: tuple[float, float] | None = None
    """The lowest and highest value to try. A setting that is an integer stays one."""
    log: bool = False
    """Sample the range on a logarithmic scale."""
    values: tuple[Any, ...] | None = None
    """The choices to try, instead of a range."""

    @model_validator(mode="before")
    @classmethod
    def _says_which(cls, data: Any) -> Any:
        if isinstance(data, list | tuple):
            raise ValueError("say whether that is `{range: [lowest, highest]}` or `{values: [...]}`")
        if isinstance(data, dict) and any(isinstance(x, dict) for x in data.values()):
            raise ValueError("write the setting's whole name with dots, as in `learner.learning_rate`")
        return data

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.range is None) == (self.values is None) or self.values == ():
            raise ValueError("give either `range: [lowest, highest]` or `values: [...]`")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` must be [lowest, highest]")
        if self.log and not (self.range and self.range[0] > 0):
            raise ValueError("`log` needs a `range` above 0")
        return self


def between(low: float, high: float) -> Axis:
    """Return a search axis that is sampled uniformly from `low` to `high`."""
    return Axis(range=(low, high))


def by_factors(low: float, high: float) -> Axis:
    """Return a search axis that is sampled log-uniformly from `low` to `high`."""
    return Axis(range=(low, high), log=True)


def one_of(*values: Any) -> Axis:
    """Return a search axis that chooses among `values`."""
    return Axis(values=values)
