"""The `logs:` section."""

import math
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from rlcore.errors import suggest
from rlcore.support.settings import Settings

DEGREE = math.pi / 180
TIME_UNITS = {
    name: seconds
    for seconds, names in {
        1.0: ("s", "sec", "seconds"),
        1e-3: ("ms", "msec", "millis", "milliseconds"),
        1e-6: ("us", "µs", "usec", "micros", "microseconds"),
        1e-9: ("ns", "nsec", "nanoseconds"),
        60.0: ("min", "minutes"),
        3600.0: ("h", "hours"),
    }.items()
    for name in names
}
ANGLE_UNITS = {"rad": 1.0, "rad/s": 1.0, "rpm": 6 * DEGREE, "turns": 360 * DEGREE} | dict.fromkeys(
    ("deg", "degrees", "°", "deg/s", "degrees/s", "°/s", "dps"), DEGREE
)


class LogsConfig(Settings):
    time: str | None = "time"
    """The column of seconds or timestamps. With null, the rows are one step apart."""
    state: tuple[str | None, ...] = Field(min_length=1, max_length=500)
    """The columns in the order of `env.state`, or of qpos and then qvel. Null, or positions alone, for the unlogged."""
    actions: tuple[str, ...] = Field((), max_length=500)
    """The columns of the actions. Each holds from its row to the next. With none, the actions are zero."""
    horizon: float | None = Field(None, gt=0)
    """Seconds replayed from each start. Default: 0.25, or five steps or rows if those take longer."""
    dt: float | None = Field(None, gt=0)
    """Seconds in one step of the simulator, if the environment does not tell."""
    units: dict[str, float | str] = Field(default_factory=dict)
    """By column: `ms`, `us`, `ns`, `min`, `h`, `deg`, `deg/s`, `rpm`, `turns`, or a factor to the simulator's unit."""
    set_state: str | None = None
    """`module:function`, called as `function(env, state)`, for an environment without the attribute `state`."""
    get_state: str | None = None
    """`module:function` that gives the state of such an environment. Default: `state`, or its observation."""

    @field_validator("state", "actions", mode="before")
    @classmethod
    def _one_column_alone(cls, columns: Any) -> Any:
        return [columns] if isinstance(columns, str) else () if columns is None else columns

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not any(self.state):
            raise ValueError("`state` must name at least one column")
        if twice := [name for name in self.columns if self.columns.count(name) > 1]:
            raise ValueError(f"it names the column '{twice[0]}' twice")
        for name in self.units:
            if name not in self.columns:
                raise ValueError(f"`units` has '{name}', which is no column. {suggest(name, self.columns)[:-1]}")
            if not self.factor(name):
                known = TIME_UNITS if name == self.time else ANGLE_UNITS
                raise ValueError(f"the unit of '{name}' must be a factor other than 0, or one of {', '.join(known)}")
        return self

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.time, *self.state, *self.actions) if name]

    def factor(self, name: str, unit: float | str | None = None) -> float | None:
        """From the column's unit to the simulator's. `unit` is what the file says; None if neither is known."""
        unit = self.units.get(name, unit)
        if not isinstance(unit, str):
            return unit
        return (TIME_UNITS if name == self.time else ANGLE_UNITS).get(unit.strip().lower())
