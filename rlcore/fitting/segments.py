"""Logs cut into pieces of one horizon, with their actions on the simulator's steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from rlcore.errors import InputError
from rlcore.fitting.logs.clock import spacing
from rlcore.fitting.logs.log import Log

DEFAULT_HORIZON = 0.25
MAX_STEPS = 10_000
FEWEST_SAMPLES = 3
MOST_NUMBERS = 400_000  # of measurements in one fit; denser logs are thinned


@dataclass(frozen=True)
class Segments:
    log: np.ndarray
    """(pieces,) its place among the logs."""
    begins: np.ndarray
    """(pieces,) seconds into that log."""
    starts: np.ndarray
    """(pieces, entries), NaN for those that are not logged."""
    actions: np.ndarray
    """(pieces, lead + steps, entries)"""
    at: np.ndarray
    """(pieces, samples), in steps from the start. Shorter pieces repeat their last."""
    seen: np.ndarray
    """(pieces, samples, entries), NaN where nothing was measured."""

    def __len__(self) -> int:
        return len(self.log)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))


def _measured(log: Log) -> np.ndarray:
    return np.flatnonzero(~np.isnan(log.states).all(1))


def evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


class Cutter:
    def __init__(self, logs: Sequence[Log], horizon: float | None, dt: float, blends: bool) -> None:
        """`blends` says whether actions may be averaged over a step."""
        apart = max(spacing(log.time[_measured(log)]) for log in logs)
        if not horizon and apart > 100 * max(dt, 0.002):
            horizon = DEFAULT_HORIZON  # the times are hardly seconds, which `_windows` will say
        self.horizon = horizon or max(DEFAULT_HORIZON, 5 * dt, 5 * apart)
        self.dt, self.steps, self._blends = dt, math.ceil(self.horizon / dt - 1e-6), blends
        self.lead = 0
        """Steps of earlier actions before each piece."""
        if not dt <= self.horizon * (1 + 1e-6) <= dt * MAX_STEPS:
            raise InputError(f"logs.horizon: it must be 1 to {MAX_STEPS:,} of the simulator's steps of {dt:g} s.")

    def _ends(self, log: Log, *, despite_empty_actions: bool = False) -> np.ndarray:
        """For each measured row, the place among those of the last in a piece that starts there, or -1."""
        measured, parts = _measured(log), []
        for episode in log.episodes():
            first, end = measured.searchsorted([episode.start, episode.stop])
            if first == end:
                continue
            time, every_row = log.time[measured[first:end]], log.time[episode]
            slack = min(spacing(time), self.dt) / 2
            ends = time.searchsorted(time + self.horizon + slack * 0.999, "right") - 1
            fits = (ends - np.arange(len(time)) >= min(FEWEST_SAMPLES - 1, self.steps)) & (
                time[ends] - time > self.horizon / 2
            )
            # Each action may come on rows of its own.
            for logged in {x.tobytes(): x for x in ~np.isnan(log.actions[episode].T) | despite_empty_actions}.values():
                fits &= self._has_actions(time, every_row[logged], slack)
            parts.append(np.where(fits, first + ends, -1))
        return np.concatenate([np.zeros(0, int), *parts])

    def _has_actions(self, time: np.ndarray, acted: np.ndarray, slack: float) -> np.ndarray:
        """Whether an action that is logged at the times `acted` is known throughout a piece from each `time`."""
        if not len(acted):
            return np.zeros(len(time), bool)
        waits = np.diff(acted)
        usual = np.quantile(waits[waits > 0], 0.75) if waits.any() else 0.0  # the median would miss rows in pairs
        gaps = np.flatnonzero(waits > max(1.75 * usual, self.horizon / 10))
        firsts, lasts = acted[np.r_[0, gaps + 1]], acted[np.r_[gaps, -1]] + spacing(acted)
        stretch = np.maximum(firsts.searchsorted(time, "right") - 1, 0)
        settled = firsts + np.minimum(self.lead * self.dt - slack, (lasts - firsts) / 2).clip(0)
        return np.asarray(
            (time >= settled[stretch]) & (time + self.horizon <= np.minimum(lasts[stretch], time[-1]) + slack)
        )

    def lost_to_empty_actions(self, log: Log) -> str | None:
        """Return a sentence that names the action, if empty cells in its column cost the log most of its pieces."""
        if 2 * np.sum(self._ends(log) >= 0) >= np.sum(self._ends(log, despite_empty_actions=True) >= 0):
            return None
        empty = np.isnan(log.actions).sum(0)
        return (
            f"{log.path}: '{log.action_names[empty.argmax()]}' is empty on {empty.max():,} of {len(log.time):,} rows, "
            "and no piece crosses a stretch whose actions may have been lost. If the logger writes an action only "
            "when it changes, set logs.actions_on_change: true."
        )

    def _windows(self, log: Log, from_any_row: bool) -> np.ndarray:
        """(pieces, 2): the places of the first and last among the measured rows."""
        ends = self._ends(log)
        possible = np.flatnonzero(ends >= 0)
        if not len(possible):
            episodes = f" in {log.episode[-1] + 1:,} episodes" * bool(log.episode[-1])
            raise InputError(
                self.lost_to_empty_actions(log)
                or f"{log.path} has no stretch of {self.horizon:g} s with {FEWEST_SAMPLES} rows and no gap: its "
                f"{len(log.time):,} rows are {spacing(log.time):.3g} s apart, and span {log.time[-1]:.3g} s{episodes}. "
                "Change logs.horizon or, if its times are not in seconds, give their unit in logs.units."
            )
        firsts, place = possible.tolist() if from_any_row else [], 0
        while not from_any_row and place < len(possible):
            firsts.append(first := possible[place])
            place = int(possible.searchsorted((first + ends[first] + 1) // 2))
        return np.column_stack([firsts, ends[firsts]])

    def count(self, log: Log) -> int:
        return len(self._windows(log, False))

    def cut(self, logs: Sequence[Log], most: int, *, from_any_row: bool = False) -> Segments:
        """About `most` pieces, shared by the logs' lengths.

        They overlap by half, since with a free start a piece says little about its two ends.
        """
        windows = [self._windows(log, from_any_row) for log in logs]
        total = sum(map(len, windows))
        windows = [each[evenly(len(each), max(most * len(each) // total, 8))] for each in windows]
        room = MOST_NUMBERS // (sum(map(len, windows)) * logs[0].states.shape[1])
        samples = min(max(np.diff(each).max() + 1 for each in windows), max(room, 16), 256)
        parts = [
            self._cut(log, number, each, samples) for number, (log, each) in enumerate(zip(logs, windows, strict=True))
        ]
        return Segments(*map(np.concatenate, zip(*parts, strict=True)))

    def _cut(self, log: Log, number: int, windows: np.ndarray, samples: int) -> tuple[np.ndarray, ...]:
        first, spans = windows[:, :1], np.diff(windows)
        offsets = np.minimum(np.arange(samples) * np.maximum(spans / (samples - 1), 1), spans).round().astype(int)
        rows = _measured(log)[first + offsets]
        begins, repeated = log.time[rows[:, 0]], np.diff(rows, prepend=-1) == 0
        at, seen = (log.time[rows] - begins[:, None]) / self.dt, np.where(repeated[..., None], np.nan, log.states[rows])
        edges = begins[:, None] + np.arange(-self.lead, self.steps + 1) * self.dt
        starts, actions = (
            np.empty((len(begins), log.states.shape[1])),
            np.empty((*edges[:, 1:].shape, log.actions.shape[1])),
        )
        episodes, of_piece = log.episodes(), log.episode[rows[:, 0]]
        for episode in np.unique(of_piece):
            own, time = of_piece == episode, log.time[span := episodes[episode]]
            starts[own] = np.column_stack([_between(begins[own], time, column) for column in log.states[span].T])
            actions[own] = np.stack([self._held(time, column, edges[own]) for column in log.actions[span].T], -1)
        return np.full(len(begins), number), begins, starts, actions, at, seen

    def _held(self, time: np.ndarray, actions: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """The mean action between each two edges or, for a choice, the one in the middle."""
        time, actions = time[~np.isnan(actions)], actions[~np.isnan(actions)]

        def latest(moments: np.ndarray) -> np.ndarray:
            return np.maximum(time.searchsorted(moments, "right") - 1, 0)

        if not self._blends:
            return np.asarray(actions[latest(edges[:, 1:] - self.dt / 2)])
        rows = latest(edges)
        integral = np.r_[0, np.cumsum(actions[:-1] * np.diff(time))][rows] + actions[rows] * (edges - time[rows])
        return np.asarray((np.diff(integral) / self.dt).clip(actions.min(), actions.max()))


def _between(moments: np.ndarray, time: np.ndarray, column: np.ndarray) -> np.ndarray:
    known = ~np.isnan(column)
    return np.interp(moments, time[known], column[known]) if known.any() else np.full(len(moments), np.nan)
