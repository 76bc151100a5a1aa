"""The config's `logs:` section, which tells `rlcore fit` how to read the logs of a real machine."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from rlcore.config.log_units import factor_of
from rlcore.errors import suggest
from rlcore.support.settings import Settings


class LogsConfig(Settings):
    """Maps the columns of a real machine's logs to the simulator's state and actions, for system identification.

    ```yaml
    logs: {time: time, state: [angle, speed], actions: [torque], units: {angle: deg, speed: rpm}}
    ```
    """

    time: str | None = "time"
    """The name of the column that holds seconds or timestamps. With null, the rows are taken to be one simulator step
    apart.
    """
    rate: float | None = Field(None, gt=0)
    """The sampling rate in Hz, for evenly sampled logs whose timestamps are missing or wrong. If it is given, `time` is
    not read.
    """
    episode: str | None = None
    """The name of the column that tells a file's episodes apart. By default it is `episode_index`, if the file has that
    column.
    """
    state: tuple[str | None, ...] = Field(min_length=1, max_length=500)
    """The names of the state's columns, in the order of `env.state`, or of MuJoCo's qpos and then qvel. Write null for
    an entry that is not logged, or list only the positions.
    """
    actions: tuple[str, ...] = Field((), max_length=500)
    """The names of the actions' columns. Each action holds from its row until the next. If none is named, the actions
    are zero.
    """
    actions_on_change: bool = False
    """Set this to true if an action is logged only when it changes. Otherwise a long run of empty cells counts as lost
    actions.
    """
    values: dict[str, str] = Field(default_factory=dict)
    """Maps a parameter's name to the column that gives its value, such as a gain or a payload that differs from log to
    log. Such a parameter is not fitted.
    """
    enabled: str | None = None
    """The name of a column that is 0 or false while the motors are switched off."""
    optional: tuple[str, ...] = ()
    """The names of parameters that the fit keeps only if they improve its predictions. The parameters of an actuator
    model are always treated so.
    """
    horizon: float | None = Field(None, gt=0)
    """The length in seconds of each replayed segment of a log. The default is 0.25, or five steps or rows if those take
    longer. For a mounted machine on position servos it is up to 1.
    """
    dt: float | None = Field(None, gt=0)
    """The duration of one simulator step in seconds, for an environment that does not report it."""
    units: dict[str, float | str] = Field(default_factory=dict)
    """Maps a column's name to its unit, such as `ms`, `deg`, `deg/s`, `rpm`, `mm` or `mNm`, or to the factor that
    converts it to the simulator's unit.
    """
    set_state: str | None = None
    """Your own `module:function` that puts the environment into a state, called as `function(env, state)`. It is needed
    if the environment has no attribute `state`.
    """
    get_state: str | None = None
    """Your own `module:function` that returns the environment's state, called as `function(env)`. By default the state
    is the attribute `state`, or else the observation.
    """

    @field_validator("state", "actions", "optional", mode="before")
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
        """The name of the time column, or None if the logs' times are not read from a column."""
        return None if self.rate else self.time

    @property
    def columns(self) -> list[str]:
        """The names of all numeric columns to read: the time, the state, the actions, and then the others."""
        return [name for name in (self.clock, *self.state, *self.actions, *self.values.values(), self.enabled) if name]

    def factor(self, name: str) -> float | None:
        """Return the factor that converts the column `name` to the simulator's unit, or None if `units` gives none."""
        unit = self.units.get(name)
        return factor_of(unit, name == self.time) if isinstance(unit, str) else unit
