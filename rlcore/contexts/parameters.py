"""The `parameters:` and `correlations:` sections."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from rlcore.errors import InputError, suggest
from rlcore.support.settings import Settings


class Spread(Settings):
    """One parameter's start or target: a Gaussian, or uniform on a range."""

    mean: float | None = None
    """Of a Gaussian, on the parameter's scale: for `space: log`, the logarithm of the physical value."""
    std: float | None = Field(None, gt=0)
    """On the parameter's scale."""
    range: tuple[float, float] | None = None
    """In place of those two: uniform between these physical values."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.mean is None, self.std is None) != (self.range is not None,) * 2:
            raise ValueError("give either `range: [low, high]`, or both `mean` and `std`")
        return self


class Marginal(NamedTuple):
    """A spread on its parameter's scale."""

    mean: float
    std: float
    uniform: bool = False


class ParameterConfig(Settings):
    range: tuple[float, float] | None = None
    """The target is uniform on this range, which is also the bounds unless those are given."""
    values: list[Any] | None = Field(None, min_length=2, max_length=1000)
    """In place of a range: the target takes each of these as often. They may be numbers, text or anything else."""
    value: Any = None
    """In place of a range: a constant that every episode gets. No curriculum, policy or search treats it as varying."""
    integer: bool = False
    """Only whole numbers, each as likely as the next."""
    target: Spread | None = None
    """In place of a range: where the policy has to work, and is evaluated."""
    bounds: tuple[float, float] | None = None
    """Training never leaves these. Wider ones than the target tell a curriculum where to look for easier contexts."""
    start: Spread | None = None
    """Where a curriculum that moves begins. Default: at the nominal value."""
    space: Literal["linear", "log", "sqrt"] = "linear"
    """The scale on which distributions live; `log` suits values that span decades."""
    path: str | None = None
    """What to set in the environment, if that is not the parameter's own name."""
    setter: str | None = None
    """`module:function`, called as `function(env, value)` before every reset, in place of a path."""
    relative: bool = False
    """Values are multiples of the environment's own value."""
    each: bool = False
    """Draw every match of a wildcard, every item of an array or every channel on its own, as a parameter each."""
    match_of: str | None = None
    """Written by rlcore: the parameter with `each` that this one came from."""
    channels: tuple[int | str, ...] | None = Field(None, min_length=1)
    """For noise, bias, gain and delay: the places, slices (`"3:6"`) or Dict keys that it acts on. Default: all."""
    unit: Literal["steps", "fractional_steps", "seconds"] | None = None
    """Of a delay. Default: `steps`, which are rounded. The other two blend the two nearest steps."""
    period: float | None = Field(None, ge=1e-3)
    """Of a push, in seconds: one comes at a random moment of each period. Default: 2."""
    duration: float | None = Field(None, gt=0)
    """Of a push, in seconds. Default: 0.2."""
    nominal: float | None = None
    """The unrandomized value. Read from the environment if left out."""
    check: bool | Literal["sensor"] = True
    """`sensor` if it changes only what is observed. False if it acts only in states that no test of it reaches."""
    input_range: tuple[float, float] | None = None
    """The values that a network which sees the parameter gets as -1 and 1. Default: the bounds, or a warm start's."""

    @model_validator(mode="before")
    @classmethod
    def _nominal_by_its_place(cls, data: Any) -> Any:
        if (
            isinstance(data, dict)
            and isinstance(data.get("nominal"), str | bool)
            and isinstance(data.get("values"), list)
        ):
            return (
                data | {"nominal": data["values"].index(data["nominal"])} if data["nominal"] in data["values"] else data
            )
        return data

    @field_validator("channels", mode="before")
    @classmethod
    def _one_channel_alone(cls, channels: Any) -> Any:
        return [channels] if isinstance(channels, int | str) else channels

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.range and self.target:
            raise ValueError("give either `range` or `target`, not both")
        if self.setter and self.path:
            raise ValueError("give either `path` or `setter`, not both")
        if self.setter and self.each:
            raise ValueError("a `setter` gets one value, so it has no `each`")
        if self.period and self.duration and self.duration > self.period:
            raise ValueError("a push's `duration` cannot be longer than its `period`")
        if self.value is not None:
            self._require_plain_constant()
        if self.values:
            self._require_plain_values()
        ranges = [x for x in (self.range, self.bounds, *(x.range for x in (self.start, self.target) if x)) if x]
        for first, last in (*ranges, *filter(None, [self.input_range])):
            if first >= last:
                cure = f". For a constant, write `value: {first:g}`" * (first == last)
                raise ValueError(f"the lower end {first:g} must be below the upper end {last:g}{cure}")
        low, high = self.limits
        for first, last in ranges:
            if {"linear": False, "log": first <= 0, "sqrt": first < 0}[self.space]:
                raise ValueError(f"{self.space} space cannot reach {first:g}; raise the lower end")
            if first < low or last > high:
                raise ValueError(f"the range [{first:g}, {last:g}] leaves the bounds [{low:g}, {high:g}]")
            if self.integer and (first % 1 or last % 1):
                raise ValueError(f"with `integer`, the ends of [{first:g}, {last:g}] must be whole numbers")
        for label, spread in (("start", self.start), ("target", self.target)):
            if (
                spread
                and spread.mean is not None
                and not low - 1e-9 <= (value := float(self.to_value(spread.mean))) <= high + 1e-9
            ):
                raise ValueError(
                    f"the {label} mean stands for {value:g} ({self.space} space), "
                    f"outside the bounds [{low:g}, {high:g}]"
                )
        return self

    def _require_plain_values(self) -> None:
        assert self.values
        if self.range or self.target or self.bounds or self.start or self.integer or self.space != "linear":
            raise ValueError("`values` takes no `range`, `target`, `bounds`, `start`, `integer` or `space`")
        if self.labels and self.relative:
            raise ValueError("`relative` needs `values` that are all numbers")
        if len(set(map(repr, self.labels)) or set(self.values)) < len(self.values):
            raise ValueError("`values` has one of them twice")

    def _require_plain_constant(self) -> None:
        varying = self.range, self.values, self.target, self.bounds, self.start, self.input_range, self.each
        if any(varying) or self.space != "linear":
            raise ValueError(
                "a `value` is a constant, so it takes no `range`, `values`, `target`, `bounds`, `start`, "
                "`input_range`, `each` or `space`"
            )
        if self.labels and (self.relative or self.integer):
            raise ValueError("`relative` and `integer` need a `value` that is a number")
        if self.integer and self.value % 1:
            raise ValueError(f"with `integer`, the value {self.value:g} must be a whole number")

    @property
    def _listed(self) -> list[Any]:
        """A constant is a list of one."""
        return self.values or ([] if self.value is None else [self.value])

    @property
    def labels(self) -> list[Any]:
        """`values`, unless they are all numbers. Inside rlcore, a label's value is its place in this list."""
        numeric = all(type(value) in (int, float) and math.isfinite(value) for value in self._listed)
        return [] if numeric else self._listed

    @property
    def choices(self) -> np.ndarray:
        """The values that `values` allows, in rising order."""
        return np.arange(float(len(self.labels))) if self.labels else np.sort(np.array(self._listed, float))

    @property
    def has_target(self) -> bool:
        return bool(self.range or self.target or self._listed)

    def rounded(self) -> Self:
        """With the whole numbers that its values round to."""
        if self.values or self.integer:
            return self
        low, high = np.rint(self.reach()).tolist()
        return self.model_copy(update={"integer": True, "bounds": (low, max(high, low + 1))})

    def meaning(self, name: str) -> dict[str, Any]:
        """What its numbers stand for, as plain data. A network that sees them relies on that."""
        own = {"path": (self.path or name).removeprefix("unwrapped."), "setter": self.setter, "relative": self.relative}
        unit = "seconds" if self.unit == "seconds" else None
        return own | {"unit": unit, "channels": list(self.channels or ()), "labels": list(map(str, self.labels))}

    def setting(self, value: float) -> Any:
        """What the environment is given for `value`."""
        if self.labels:
            return copy.deepcopy(self.labels[round(value)])
        whole = self.integer or (self._listed and all(isinstance(x, int) for x in self._listed))
        return round(value) if whole and value % 1 == 0 else value

    def value_of(self, given: Any) -> float:
        """The reverse of `setting`, which also takes text. Raises ValueError."""
        if not self.labels:
            value = float(given)
            if self.integer and value % 1:
                raise ValueError(f"{value:g} is not a whole number")
            return value
        names = [str(label) for label in self.labels]
        for spellings, text in ((names, str(given)), ([name.lower() for name in names], str(given).lower())):
            if text in spellings:
                return float(spellings.index(text))
        raise ValueError(f"{given!r} is not one of {', '.join(names)}")

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds or, if none are given, the least that hold every range."""
        if self._listed:
            return float(self.choices[0]), float(self.choices[-1])
        if self.bounds:
            return self.bounds
        ranges = [x for x in (self.range, *(x.range for x in (self.start, self.target) if x)) if x]
        if not ranges or (not self.range and any(x and not x.range for x in (self.start, self.target))):
            return -math.inf, math.inf
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def searched(self) -> tuple[float, float]:
        """Where a fit looks. Wider bounds are for the curriculum."""
        return self.range or self.reach()

    def reach(self) -> tuple[float, float]:
        """The lowest and highest values to expect: the limits, or else four deviations each way."""
        if math.isfinite(self.limits[0]):
            return self.limits
        ends: list[float] = []
        for spread in filter(None, (self.start, self.target)):
            mean, std, _ = self._marginal(spread)
            ends += spread.range or [float(self.to_value(mean + sign * 4 * std)) for sign in (-1, 0, 1)]
        return min(ends), max(ends)

    def to_value(self, coordinate: np.ndarray | float) -> np.ndarray:
        if self.values:
            return self.choices[np.clip(np.rint(coordinate), 0, len(self.values) - 1).astype(int)]
        with np.errstate(over="ignore"):
            value = {"linear": np.positive, "log": np.exp, "sqrt": np.square}[self.space](coordinate)
        return np.asarray(np.rint(value) if self.integer else value)

    def to_coordinate(self, value: np.ndarray | float) -> np.ndarray:
        if self.values:
            return np.asarray(np.interp(value, self.choices, np.arange(len(self.values))))
        if self.space == "linear":
            return np.asarray(value, float)
        with np.errstate(divide="ignore"):
            return (np.log if self.space == "log" else np.sqrt)(np.maximum(value, 0.0))

    def span(self, ends: tuple[float, float]) -> np.ndarray:
        """The coordinates that stand for the values between `ends`. A discrete value has half a step on each side."""
        half = np.array([-0.5, 0.5])
        return self.to_coordinate(np.array(ends) + half * self.integer) + half * bool(self.values)

    def marginal(self, which: Literal["start", "target"]) -> Marginal:
        """A target that only a file of samples gives counts as uniform over the bounds."""
        if spread := getattr(self, which):
            return self._marginal(spread)
        if which == "target":
            return self._marginal(Spread(range=self.range or self.limits))
        low, high = self.to_coordinate(np.array(self.reach()))
        centre = self.marginal("target").mean if self.nominal is None else self.to_coordinate(self.nominal)
        return Marginal(float(np.clip(centre, low, high)), (high - low) / 100)

    def _marginal(self, spread: Spread) -> Marginal:
        if spread.range is None:
            assert spread.mean is not None and spread.std
            return Marginal(spread.mean, spread.std)
        low, high = self.span(spread.range)
        return Marginal((low + high) / 2, (high - low) / math.sqrt(12), uniform=True)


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
