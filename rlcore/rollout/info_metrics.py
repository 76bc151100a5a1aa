"""Summarises the numbers in each step's `info` as each episode's mean, maximum and last value."""

import copy
import logging
import math
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Self

import numpy as np

from rlcore.envs.info import ABSENT, LARGEST, Info
from rlcore.support.jit import kernel

MAX_METRICS = 32
STATISTICS = ("mean", "max", "last")
SUM, COUNT, HIGHEST, LAST, ANY_NAN, LAST_NAN = range(6)
BLANK = (0.0, 0.0, -math.inf, 0.0, 0.0, 0.0)


def matches(name: str, pattern: str) -> bool:
    """Return whether a pattern from the config's `metrics` selects the `info` entry called `name`.

    The pattern may have wildcards. It may also be written as the metric is logged, as in `info/speed/mean`.
    """
    stem, _, statistic = (pattern := pattern.removeprefix("info/")).rpartition("/")
    stem = stem if statistic in STATISTICS and stem else pattern
    return name in (pattern, stem) or name.startswith(f"{stem}.") or fnmatchcase(name, stem)


@cache
def _warn_of_too_many() -> None:
    logging.getLogger("rlcore").warning(
        "`info` has more than %d numbers, and only the first are recorded. Choose some with `metrics:`.", MAX_METRICS
    )


@kernel
def add_step(running: np.ndarray, values: np.ndarray, places: np.ndarray, totals: np.ndarray) -> None:
    """Add one step's `values`, of shape (envs, names), to the `totals` of the running environments.

    `places` gives each name's index in `totals`, or -1 for a name that is not recorded.
    """
    for env in range(len(running)):
        for column, place in enumerate(places):
            if not running[env] or place < 0 or values[env, column] == ABSENT:
                continue
            if math.isnan(values[env, column]):
                totals[env, place, ANY_NAN] = totals[env, place, LAST_NAN] = 1
            else:
                totals[env, place, LAST_NAN] = 0
                value = min(max(values[env, column], -LARGEST), LARGEST)
                totals[env, place, SUM] += value
                totals[env, place, COUNT] += 1
                totals[env, place, HIGHEST] = max(totals[env, place, HIGHEST], value)
                totals[env, place, LAST] = value


class InfoAccumulator:
    """Accumulates the user's metrics over each environment's episode. A name may first appear at any step.

    `totals` has shape (envs, names, 6), and holds the running sum, count, maximum, last value and two flags for NaN.
    """

    def __init__(self, envs: int, wanted: Sequence[str] | None) -> None:
        self._wanted = wanted
        self.names: list[str] = []
        self.totals = np.zeros((envs, 0, len(BLANK)))
        self._finished: list[tuple[np.ndarray, np.ndarray]] = []
        self._known: tuple[tuple[str, ...], np.ndarray] = (), np.zeros(0, np.int64)

    def places(self, names: Iterable[str]) -> np.ndarray:
        """Return the index in `totals` of each name, or -1 if it is not recorded. New names replace `totals`."""
        if (names := tuple(names)) != self._known[0]:
            new = [
                name
                for name in names
                if name not in self.names and (self._wanted is None or any(matches(name, x) for x in self._wanted))
            ]
            if len(self.names) + len(new) > MAX_METRICS:
                _warn_of_too_many()
            new = new[: MAX_METRICS - len(self.names)]
            self.names = self.names + new
            self.totals = np.concatenate([self.totals, np.tile(BLANK, (len(self.totals), len(new), 1))], axis=1)
            self._known = names, np.array([self.names.index(x) if x in self.names else -1 for x in names], np.int64)
        return self._known[1]

    def add(self, info: Info, running: np.ndarray) -> None:
        """Add one step's `info` for the environments where `running`, of shape (envs,), is True."""
        places = self.places(info)
        if self.names:
            add_step(running, np.array(list(info.values()), float).T, places, self.totals)

    def begin(self, envs: np.ndarray) -> None:
        """Clear the totals of the environments `envs`, which begin new episodes."""
        if self.names:
            self.totals[envs] = BLANK

    def record(self, numbers: np.ndarray, totals: np.ndarray) -> None:
        """Store the final `totals` of the episodes with these numbers."""
        if self.names:
            self._finished.append((numbers, totals))

    def under_way(self) -> Self:
        """Return a copy that holds only the episodes under way."""
        duplicate = copy.copy(self)
        duplicate.totals, duplicate._finished = self.totals.copy(), []
        return duplicate

    def columns(self, numbers: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return `Episodes.info` and `Episodes.unreadable` for the episodes with these numbers, in rising order."""
        table = np.tile(BLANK, (len(numbers), len(self.names), 1))
        for ended, totals in self._finished:
            table[numbers.searchsorted(ended), : totals.shape[1]] = totals
        columns: dict[str, np.ndarray] = {}
        unreadable: dict[str, np.ndarray] = {}
        for name in sorted(self.names):
            total, count, highest, last, any_nan, last_nan = table[:, self.names.index(name)].T
            figures = np.where(count > 0, [total / np.maximum(count, 1), highest, last], math.nan)
            if count.any():
                keys = [f"info/{name}/{statistic}" for statistic in STATISTICS]
                columns |= zip(keys, figures, strict=True)
                unreadable |= zip(keys, (any_nan > 0, any_nan > 0, last_nan > 0), strict=True)
        return columns, unreadable
