"""Conditions on the user's own metrics under which an episode counts as a failure, such as `torque/max > 5`."""

import math
import operator
import re
from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from rlcore.errors import InputError, suggest
from rlcore.rollout.episodes import Episodes
from rlcore.rollout.info_metrics import MAX_METRICS, STATISTICS

_RELATIONS = {
    ">": (operator.gt, "above"),
    ">=": (operator.ge, "at least"),
    "<": (operator.lt, "below"),
    "<=": (operator.le, "at most"),
}


class Condition(NamedTuple):
    """One `--fail-if` condition: an episode fails if its `metric` stands in this `relation` to `limit`."""

    metric: str
    """The name of a per-episode statistic of a value in the environment's `info`, such as `info/torque/max`."""
    relation: str
    """One of `>`, `>=`, `<` and `<=`."""
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Return the condition that a text such as `torque/max > 5` states, or raise InputError."""
        try:
            name, relation, number = re.split(r"\s*([<>]=?)\s*", text.strip())
            if not (name and math.isfinite(limit := float(number))):
                raise ValueError
        except ValueError:
            raise InputError(
                f"--fail-if {text}: expected a metric, < or > and a number, as in 'torque/max > 5'."
            ) from None
        name = name.removeprefix("info/")
        if name == "return":
            raise InputError(f"--fail-if {text}: for the return, give --bound.")
        if name.endswith("/min"):
            raise InputError(f"--fail-if {text}: no minimum is recorded. Put the negative in `info`, and use its /max.")
        if name.rpartition("/")[2] not in STATISTICS or "/" not in name:
            raise InputError(f"--fail-if {text}: say which of {name}/mean, {name}/max and {name}/last is meant.")
        return cls(f"info/{name}", relation, limit)

    def __str__(self) -> str:
        return f"has {self.metric} {_RELATIONS[self.relation][1]} {self.limit:g}"

    def require_among(self, recorded: Collection[str]) -> None:
        """Raise InputError unless this condition's metric is among the names that the episodes `recorded`."""
        name = self.metric.removeprefix("info/").rpartition("/")[0]
        if self.metric in recorded:
            return
        if members := [x for x in recorded if x.startswith(f"info/{name}.")]:
            raise InputError(f"--fail-if: {name} is a group of metrics. Name one of them, such as {members[0]}.")
        raise InputError(
            f"--fail-if: no episode recorded {self.metric}. Every episode must give {name} as one number in `info`, "
            f"and not as an array, a text or NaN. It must be among the first {MAX_METRICS} numbers there, or be "
            f"listed under `metrics:`. {suggest(self.metric, recorded)}"
        )

    def _values(self, episodes: Episodes) -> np.ndarray:
        """Return the metric of each episode, with NaN where it is not known."""
        values = episodes.info.get(self.metric, np.full(len(episodes), math.nan))
        return np.where(episodes.unreadable.get(self.metric, False), math.nan, values)

    def unmeasured(self, episodes: Episodes) -> np.ndarray:
        """Return which episodes lack a readable value of the metric, as (episodes,) bool."""
        return np.isnan(self._values(episodes))

    def holds(self, episodes: Episodes) -> np.ndarray:
        """Return which episodes fail by this condition, as (episodes,) bool.

        An episode in which the metric was not measured fails too, since it is no evidence of success.
        """
        return np.asarray(_RELATIONS[self.relation][0](self._values(episodes), self.limit) | self.unmeasured(episodes))

    def margin(self, episodes: Episodes) -> np.ndarray:
        """Return each episode's margin to the limit in the metric's units, with shape (episodes,).

        The margin is negative beyond the limit, and NaN if the metric was not measured.
        """
        return np.asarray((self._values(episodes) - self.limit) * (1 if self.relation[0] == "<" else -1))
