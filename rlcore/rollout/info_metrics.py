"""The user's own metrics, from each step's `info` to each episode's mean, maximum and last value."""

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
    """A pattern may be written as the metric is logged, with `info/` before it and a statistic after."""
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
    for row in range(len(running)):
        for column, place in enumerate(places):
            if not running[row] or place < 0 or values[row, column] == ABSENT:
                continue
            if math.isnan(values[row, column]):
                totals[row, place, ANY_NAN] = totals[row, place, LAST_NAN] = 1
            else:
                totals[row, place, LAST_NAN] = 0
                value = min(max(values[row, column], -LARGEST), LARGEST)
                totals[row, place, SUM] += value
                totals[row, place, COUNT] += 1
                totals[row, place, HIGHEST] = max(totals[row, place, HIGHEST], value)
                totals[row, place, LAST] = value


class InfoAccumulator:
    """Names may first appear at any step."""

    def __init__(self, rows: int, wanted: Sequence[str] | None) -> None:
        self._wanted = wanted
        self.names: list[str] = []
        self.totals = np.zeros((rows, 0, len(BLANK)))
        self._finished: list[tuple[np.ndarray, np.ndarray]] = []
        self._known: tuple[tuple[str, ...], np.ndarray] = (), np.zeros(0, np.int64)

    def places(self, names: Iterable[str]) -> np.ndarray:
        """Where in `totals` each of these is kept, or -1. This may replace `totals` with a wider array."""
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
        places = self.places(info)
        if self.names:
            add_step(running, np.array(list(info.values()), float).T, places, self.totals)

    def begin(self, rows: np.ndarray) -> None:
        if self.names:
            self.totals[rows] = BLANK

    def record(self, numbers: np.ndarray, totals: np.ndarray) -> None:
        if self.names:
            self._finished.append((numbers, totals))

    def under_way(self) -> Self:
        """A copy without the episodes that have ended."""
        twin = copy.copy(self)
        twin.totals, twin._finished = self.totals.copy(), []
        return twin

    def columns(self, numbers: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return `Episodes.info` and `Episodes.unreadable` for the episodes of these rising numbers."""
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
