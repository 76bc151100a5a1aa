"""The `logs:` section."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from rlcore.config.log_units import factor_of
from rlcore.errors import suggest
from rlcore.support.settings import Settings


class LogsConfig(Settings):
    time: str | None = "time"
    """The column of seconds or timestamps. With null, the rows are one step apart."""
    rate: float | None = Field(None, gt=0)
    """Rows in a second, for evenly sampled logs whose timestamps are missing or wrong. `time` is then not read."""
    episode: str | None = None
    """The column that tells a file's episodes apart. Default: `episode_index`, in a file that has it."""
    state: tuple[str | None, ...] = Field(min_length=1, max_length=500)
    """The columns in the order of `env.state`, or of qpos and then qvel. Null, or positions alone, for the unlogged."""
    actions: tuple[str, ...] = Field((), max_length=500)
    """The columns of the actions. Each holds from its row to the next. With none, the actions are zero."""
    actions_on_change: bool = False
    """Whether an action is only logged when it changes. Otherwise a long run of empty cells counts as lost actions."""
    horizon: float | None = Field(None, gt=0)
    """Seconds replayed from each start. Default: 0.25, or five steps or rows if those take longer."""
    dt: float | None = Field(None, gt=0)
    """Seconds in one step of the simulator, if the environment does not tell."""
    units: dict[str, float | str] = Field(default_factory=dict)
    """By column: a unit such as `ms`, `deg`, `deg/s`, `rpm`, `mm` or `mNm`, or a factor to the simulator's unit."""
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
            if name not in (self.time, *self.columns):
                raise ValueError(f"`units` has '{name}', which is no column. {suggest(name, self.columns)[:-1]}")
            if not self.factor(name):
                known = "s, ms, us or ns" if name == self.time else "rad, deg, deg/s, rpm, turns, mm or mNm"
                raise ValueError(f"the unit of '{name}' must be a factor other than 0, or a unit such as {known}")
        return self

    @property
    def clock(self) -> str | None:
        """The time column, if it is read."""
        return None if self.rate else self.time

    @property
    def columns(self) -> list[str]:
        """The columns of numbers."""
        return [name for name in (self.clock, *self.state, *self.actions) if name]

    def factor(self, name: str) -> float | None:
        """Return the factor from the unit that `units` gives the column to the simulator's, if it gives one."""
        unit = self.units.get(name)
        return factor_of(unit, name == self.time) if isinstance(unit, str) else unit
