"""The config's `parameters:` and `correlations:` sections, which say what is randomized and how widely.

A parameter's *value* is the physical number that the simulator gets. Its *coordinate* is the same number on the scale
that `space` selects (linear, log or square root). Distributions are defined over coordinates.
"""

import copy
import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from rlcore.errors import InputError, suggest
from rlcore.support.settings import Settings


class Spread(Settings):
    """The start or target distribution of one parameter: either a Gaussian, or uniform over a range."""

    mean: float | None = None
    """The mean of a Gaussian, on the parameter's scale. With `space: log` it is the natural logarithm of the physical
    value.
    """
    std: float | None = Field(None, gt=0)
    """The standard deviation of that Gaussian, on the parameter's scale."""
    range: tuple[float, float] | None = None
    """The physical values `[low, high]` between which the distribution is uniform. Give this or `mean` and `std`."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if (self.mean is None, self.std is None) != (self.range is not None,) * 2:
            raise ValueError("give either `range: [low, high]`, or both `mean` and `std`")
        return self


class Marginal(NamedTuple):
    """One parameter's Gaussian or uniform distribution, as its mean and standard deviation on the parameter's scale."""

    mean: float
    std: float
    uniform: bool = False


class ParameterConfig(Settings):
    """One entry of the config's `parameters:` section: a simulator quantity that is redrawn for each episode.

    An entry gives the distribution on which the policy must work, through one of `range`, `values`, `value` and
    `target`.

    ```yaml
    parameters:
      length: {range: [0.8, 1.2]}
      mass: {target: {mean: 2.0, std: 0.1}, bounds: [0.5, 2.5]}
    ```
    """

    range: tuple[float, float] | None = None
    """The physical values `[low, high]` between which the target is uniform. They are also the bounds, unless `bounds`
    is given.
    """
    values: list[Any] | None = Field(None, min_length=2, max_length=1000)
    """A list of equally likely values, in place of a range. They may be numbers, text or any other data."""
    value: Any = None
    """A constant that every episode gets, in place of a range. No curriculum, policy or search treats it as varying."""
    integer: bool = False
    """If true, the parameter takes only whole numbers. Within a range, each is equally likely."""
    target: Spread | None = None
    """The distribution on which the policy has to work and is evaluated, in place of a range."""
    bounds: tuple[float, float] | None = None
    """The lowest and highest physical values that training may use. Bounds wider than the target let a curriculum look
    for easier contexts outside it.
    """
    start: Spread | None = None
    """The distribution from which a moving curriculum begins. By default the curriculum chooses it.
    """
    space: Literal["linear", "log", "sqrt"] = "linear"
    """The scale on which the parameter's distributions are defined. `log` suits values that span orders of magnitude.
    """
    path: str | None = None
    """The attribute or model quantity to set in the environment. By default it is the parameter's name."""
    setter: str | None = None
    """Your own `module:function` that applies the value, in place of a path. It is called as `function(env, value)`
    before every reset.
    """
    relative: bool = False
    """If true, the parameter's values are factors that multiply the environment's own value."""
    each: bool = False
    """If true, every match of a wildcard, item of an array or channel becomes a separate parameter that is drawn
    independently.
    """
    match_of: str | None = None
    """The name of the parameter with `each: true` that this one was expanded from. rlcore fills it in."""
    channels: tuple[int | str, ...] | None = Field(None, min_length=1)
    """The entries of the observation or action that noise, bias, gain or delay acts on, as indices, slices (`"3:6"`) or
    Dict keys. By default it acts on all of them.
    """
    unit: Literal["steps", "fractional_steps", "seconds"] | None = None
    """The unit of a delay. The default, `steps`, is rounded to whole steps. The other two units interpolate between the
    two nearest steps.
    """
    period: float | None = Field(None, ge=1e-3)
    """The length in seconds of the periods in which a push comes once, at a random moment. The default is 2."""
    duration: float | None = Field(None, gt=0)
    """How long each push lasts, in seconds. The default is 0.2."""
    nominal: float | None = None
    """The parameter's value without randomization. By default it is read from the environment."""
    check: bool | Literal["sensor"] = True
    """Controls the test, made before training, that the parameter has an effect. Set `sensor` if it changes only what
    is observed, or false if it acts only in states that the test does not reach.
    """
    input_range: tuple[float, float] | None = None
    """The physical values that are scaled to -1 and 1 for a network that takes the parameter as an input. By default
    they are the bounds, or the warm start's input range.
    """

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
        """The entries of `values`, or the constant `value` as a list of one, or else an empty list."""
        return self.values or ([] if self.value is None else [self.value])

    @property
    def labels(self) -> list[Any]:
        """The listed values if any of them is not a number, and otherwise an empty list.

        Arrays inside rlcore represent a label by its index in this list.
        """
        numeric = all(type(value) in (int, float) and math.isfinite(value) for value in self._listed)
        return [] if numeric else self._listed

    @property
    def choices(self) -> np.ndarray:
        """The numbers that stand for the listed values, in ascending order, with shape (values,).

        Labels are represented by their indices.
        """
        return np.arange(float(len(self.labels))) if self.labels else np.sort(np.array(self._listed, float))

    @property
    def has_target(self) -> bool:
        """Whether this entry defines its own target distribution. If not, the target must come from a samples file."""
        return bool(self.range or self.target or self._listed)

    def rounded(self) -> Self:
        """Return a copy with `integer` set and the bounds rounded.

        A parameter that is already discrete is returned as is.
        """
        if self.values or self.integer:
            return self
        low, high = np.rint(self.reach()).tolist()
        return self.model_copy(update={"integer": True, "bounds": (low, max(high, low + 1))})

    def meaning(self, name: str) -> dict[str, Any]:
        """Return the settings that determine what the numbers of this parameter, called `name`, mean physically.

        A network that takes the parameter as an input can only be reused where this dictionary is the same.
        """
        own = {"path": (self.path or name).removeprefix("unwrapped."), "setter": self.setter, "relative": self.relative}
        unit = "seconds" if self.unit == "seconds" else None
        return own | {"unit": unit, "channels": list(self.channels or ()), "labels": list(map(str, self.labels))}

    def setting(self, value: float) -> Any:
        """Convert rlcore's float `value` into the object that the environment is given: a label, an int or a float."""
        if self.labels:
            return copy.deepcopy(self.labels[round(value)])
        whole = self.integer or (self._listed and all(isinstance(x, int) for x in self._listed))
        return round(value) if whole and value % 1 == 0 else value

    def value_of(self, given: Any) -> float:
        """Convert a label, a number or a number's text into rlcore's float for it.

        This inverts `setting`, and raises ValueError if `given` is not of this parameter's kind.
        """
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
        """The physical values (low, high) to which draws are clipped.

        They are `bounds` if given, and otherwise the tightest interval that holds every range. They are infinite for a
        Gaussian without bounds.
        """
        if self._listed:
            return float(self.choices[0]), float(self.choices[-1])
        if self.bounds:
            return self.bounds
        ranges = [x for x in (self.range, *(x.range for x in (self.start, self.target) if x)) if x]
        if not ranges or (not self.range and any(x and not x.range for x in (self.start, self.target))):
            return -math.inf, math.inf
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def searched(self) -> tuple[float, float]:
        """Return the physical interval that system identification searches: `range` if given, and otherwise `reach()`.

        Bounds wider than `range` are meant for the curriculum, so the search ignores them.
        """
        return self.range or self.reach()

    def reach(self) -> tuple[float, float]:
        """Return a finite interval (low, high) of the physical values that training can be expected to use.

        It is `limits` if those are finite, and otherwise covers four standard deviations around the start and the
        target.
        """
        if math.isfinite(self.limits[0]):
            return self.limits
        ends: list[float] = []
        for spread in filter(None, (self.start, self.target)):
            mean, std, _ = self._marginal(spread)
            ends += spread.range or [float(self.to_value(mean + sign * 4 * std)) for sign in (-1, 0, 1)]
        return min(ends), max(ends)

    def to_value(self, coordinate: np.ndarray | float) -> np.ndarray:
        """Convert coordinates on the parameter's scale to physical values, elementwise. Discrete values are rounded."""
        if self.values:
            return self.choices[np.clip(np.rint(coordinate), 0, len(self.values) - 1).astype(int)]
        with np.errstate(over="ignore"):
            value = {"linear": np.positive, "log": np.exp, "sqrt": np.square}[self.space](coordinate)
        return np.asarray(np.rint(value) if self.integer else value)

    def to_coordinate(self, value: np.ndarray | float) -> np.ndarray:
        """Convert physical values to coordinates on the parameter's scale, elementwise."""
        if self.values:
            return np.asarray(np.interp(value, self.choices, np.arange(len(self.values))))
        if self.space == "linear":
            return np.asarray(value, float)
        with np.errstate(divide="ignore"):
            return (np.log if self.space == "log" else np.sqrt)(np.maximum(value, 0.0))

    def span(self, ends: tuple[float, float]) -> np.ndarray:
        """Return the lowest and highest coordinates that map to physical values between `ends`, with shape (2,).

        A discrete parameter gets half a step more on each side, so that its end values are as likely as the others.
        """
        half = np.array([-0.5, 0.5])
        return self.to_coordinate(np.array(ends) + half * self.integer) + half * bool(self.values)

    def marginal(self, which: Literal["start", "target"]) -> Marginal:
        """Return this parameter's start or target distribution, on the parameter's scale.

        Without a `start`, the start is a narrow Gaussian at the nominal value. A target that comes only from a samples
        file is reported as uniform over the bounds.
        """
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
    """The config's `correlations:` section, which correlates pairs of parameters in the start or the target."""

    start: tuple[tuple[str, str, float], ...] = ()
    """The correlations in the start distribution, as entries `[name, other name, correlation]`. Pairs that are not
    listed are independent.
    """
    target: tuple[tuple[str, str, float], ...] = ()
    """The correlations in the target distribution, in the same form as `start`."""

    def factor(self, which: Literal["start", "target"], names: list[str]) -> np.ndarray:
        """Return the Cholesky factor of the start's or target's correlation matrix, with shape (names, names)."""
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
    """Raise `InputError` if the config key `setting` mentions, in `names`, a parameter that is not in `known`."""
    for name in names:
        if name not in known:
            raise InputError(f"{setting}: no parameter '{name}'. {suggest(name, known)}")
