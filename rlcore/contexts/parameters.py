"""The `parameters:` and `correlations:` sections."""

import math
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rlcore.errors import InputError, suggest
from rlcore.support.settings import Settings


class Normal(Settings):
    mean: float
    """On the parameter's scale: for `space: log`, the logarithm of the physical value."""
    std: float = Field(gt=0)
    """On the parameter's scale."""


class ParameterConfig(Settings):
    range: tuple[float, float] | None = None
    """Short form: these bounds, a narrow start at the nominal value, and a target that fills them."""
    start: Normal | None = None
    """Long form: where the curriculum begins."""
    target: Normal | None = None
    """Long form: where the curriculum is headed, and where the policy is evaluated."""
    bounds: tuple[float, float] | None = None
    """Long form: the simulator never gets a physical value outside these."""
    space: Literal["linear", "log", "sqrt"] = "linear"
    """The scale on which distributions live; `log` suits values that span decades."""
    path: str | None = None
    """What to set in the environment, if that is not the parameter's own name."""
    setter: str | None = None
    """`module:function`, called as `function(env, value)` before every reset, in place of a path."""
    relative: bool = False
    """Values are multiples of the environment's own value."""
    nominal: float | None = None
    """The unrandomized value. Read from the environment if left out."""
    check: bool = True
    """Set to false for a parameter that only matters in states that random play never reaches."""
    input_range: tuple[float, float] | None = None
    """The values that a network which sees the parameter gets as -1 and 1. Default: the bounds, or a warm start's."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.range and (self.start or self.target or self.bounds):
            raise ValueError("give either `range`, or `start` and `target` with `bounds`, not both")
        if not self.range and not (self.start and self.target):
            raise ValueError("give `range: [low, high]`, or both `start` and `target`")
        if self.setter and self.path:
            raise ValueError("give either `path` or `setter`, not both")
        low, high = self.limits
        if low >= high:
            raise ValueError(f"the lower end {low:g} must be below the upper end {high:g}")
        if self.input_range and self.input_range[0] >= self.input_range[1]:
            raise ValueError("`input_range` must be [lower, upper]")
        if math.isfinite(low) and {"linear": False, "log": low <= 0, "sqrt": low < 0}[self.space]:
            raise ValueError(f"{self.space} space cannot reach {low:g}; raise the lower end")
        for label, normal in (("start", self.start), ("target", self.target)):
            if normal and not low - 1e-9 <= (value := float(self.to_value(normal.mean))) <= high + 1e-9:
                raise ValueError(
                    f"the {label} mean stands for {value:g} ({self.space} space), "
                    f"outside the bounds [{low:g}, {high:g}]"
                )
        return self

    @property
    def limits(self) -> tuple[float, float]:
        return self.range or self.bounds or (-math.inf, math.inf)

    def reach(self) -> tuple[float, float]:
        """The lowest and highest values to expect: the bounds, or else four deviations each way."""
        if self.range or self.bounds:
            return self.limits
        normals = self.normal("start"), self.normal("target")
        ends = [float(self.to_value(n.mean + sign * 4 * n.std)) for n in normals for sign in (-1, 0, 1)]
        return min(ends), max(ends)

    def to_value(self, coordinate: np.ndarray | float) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.asarray({"linear": np.positive, "log": np.exp, "sqrt": np.square}[self.space](coordinate))

    def to_coordinate(self, value: np.ndarray | float) -> np.ndarray:
        if self.space == "linear":
            return np.asarray(value, float)
        with np.errstate(divide="ignore"):
            return (np.log if self.space == "log" else np.sqrt)(np.maximum(value, 0.0))

    def normal(self, which: Literal["start", "target"]) -> Normal:
        if self.range is None:
            return getattr(self, which)
        low, high = self.to_coordinate(np.array(self.range))
        if which == "target":
            return Normal(mean=(low + high) / 2, std=(high - low) / math.sqrt(12))
        assert self.nominal is not None, "nominal values are filled in before a run starts"
        return Normal(mean=np.clip(self.to_coordinate(self.nominal), low, high), std=(high - low) / 100)


class Correlations(Settings):
    start: tuple[tuple[str, str, float], ...] = ()
    """Entries `[name, other name, correlation]` for the start; pairs left out are independent."""
    target: tuple[tuple[str, str, float], ...] = ()
    """The same for the target."""

    def factor(self, which: Literal["start", "target"], names: list[str]) -> np.ndarray:
        """The Cholesky factor of the correlation matrix."""
        matrix = np.eye(len(names))
        for first, second, correlation in getattr(self, which):
            require_known(f"correlations.{which}", (first, second), names)
            row, column = names.index(first), names.index(second)
            if matrix[row, column]:
                raise InputError(f"correlations.{which}: '{first}' with '{second}' is already determined.")
            matrix[row, column] = matrix[column, row] = correlation
        try:
            return np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise InputError(f"correlations.{which}: no Gaussian has these correlations. Move them toward 0.") from None


def require_known(setting: str, names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"{setting}: no parameter '{name}'. {suggest(name, known)}")


def label_values(names: Iterable[str], values: Iterable[float]) -> str:
    return ", ".join(f"{name}={value:.6g}" for name, value in zip(names, values, strict=True))
