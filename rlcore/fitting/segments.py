"""Cuts logs into segments of one horizon each, and resamples their actions to the simulator's steps."""

import copy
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


@dataclass(frozen=True)
class Segments:
    """Short stretches of logs, each of which is replayed from its own start state.

    The first axis of every array runs over the segments, and indexing selects some of them. States and actions are in
    the simulator's units.
    """

    log: np.ndarray
    """The index of each segment's log, with shape (segments,)."""
    begins: np.ndarray
    """Each segment's start time within its log, in seconds, with shape (segments,)."""
    starts: np.ndarray
    """The logged start states, with shape (segments, state entries), and NaN for entries that are not logged."""
    actions: np.ndarray
    """The action at each simulator step, with shape (segments, lead + steps, action entries)."""
    at: np.ndarray
    """The time of each sample in simulator steps from the segment's start, with shape (segments, samples). A segment
    with fewer samples repeats its last time.
    """
    seen: np.ndarray
    """The measured states, with shape (segments, samples, state entries), and NaN where nothing was measured."""
    logged_values: np.ndarray
    """The mean over each segment of the parameters' values that the log gives, with shape (segments, values)."""
    powered: np.ndarray
    """Whether the motors are on at each simulator step, with shape (segments, lead + steps)."""

    def __len__(self) -> int:
        return len(self.log)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))


def _measured(log: Log) -> np.ndarray:
    return np.flatnonzero(~np.isnan(log.states).all(1))


def evenly(count: int, most: int) -> np.ndarray:
    """Return at most `most` evenly spaced indices into a sequence of length `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


class Cutter:
    """Cuts logs into `Segments` that last `horizon` seconds, or `steps` simulator steps.

    No segment crosses the end of an episode or a gap in the logged actions.
    """

    def __init__(self, logs: Sequence[Log], horizon: float | None, dt: float, blends: bool) -> None:
        """Choose the horizon for `logs`, unless `horizon` gives it in seconds.

        `dt` is the duration of a simulator step in seconds. `blends` says whether actions are continuous, so that they
        may be averaged over a step.
        """
        apart = max(spacing(log.time[_measured(log)]) for log in logs)
        if not horizon and apart > 100 * max(dt, 0.002):
            horizon = DEFAULT_HORIZON  # the times are probably not seconds, which `_windows` will report
        self.horizon = horizon or max(DEFAULT_HORIZON, 5 * dt, 5 * apart)
        self.dt, self.steps, self._blends = dt, math.ceil(self.horizon / dt - 1e-6), blends
        self.lead = 0
        """The number of steps of earlier actions that each segment includes, to fill delays and filters."""
        if not dt <= self.horizon * (1 + 1e-6) <= dt * MAX_STEPS:
            raise InputError(f"logs.horizon: it must be 1 to {MAX_STEPS:,} of the simulator's steps of {dt:g} s.")

    def _ends(self, log: Log, *, despite_empty_actions: bool = False) -> np.ndarray:
        """For a segment that starts at each measured row, return the index of its last row, or -1 if none fits.

        Indices count only the rows that have a measurement.
        """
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
            # Each action column may be logged on different rows.
            for logged in {x.tobytes(): x for x in ~np.isnan(log.actions[episode].T) | despite_empty_actions}.values():
                fits &= self._has_actions(time, every_row[logged], slack)
            parts.append(np.where(fits, first + ends, -1))
        return np.concatenate([np.zeros(0, int), *parts])

    def _has_actions(self, time: np.ndarray, acted: np.ndarray, slack: float) -> np.ndarray:
        """Return whether an action logged at the times `acted` is known throughout a segment from each `time`."""
        if not len(acted):
            return np.zeros(len(time), bool)
        waits = np.diff(acted)
        # If rows come in pairs, the median would be the short wait within a pair.
        usual = np.quantile(waits[waits > 0], 0.75) if waits.any() else 0.0
        gaps = np.flatnonzero(waits > max(1.75 * usual, self.horizon / 10))
        firsts, lasts = acted[np.r_[0, gaps + 1]], acted[np.r_[gaps, -1]] + spacing(acted)
        stretch = np.maximum(firsts.searchsorted(time, "right") - 1, 0)
        settled = firsts + np.minimum(self.lead * self.dt - slack, (lasts - firsts) / 2).clip(0)
        return np.asarray(
            (time >= settled[stretch]) & (time + self.horizon <= np.minimum(lasts[stretch], time[-1]) + slack)
        )

    def lost_to_empty_actions(self, log: Log) -> str | None:
        """Return a warning if empty cells in an action's column cost the log most of its segments, or else None."""
        if 2 * np.sum(self._ends(log) >= 0) >= np.sum(self._ends(log, despite_empty_actions=True) >= 0):
            return None
        empty = np.isnan(log.actions).sum(0)
        return (
            f"{log.path}: '{log.action_names[empty.argmax()]}' is empty on {empty.max():,} of {len(log.time):,} rows, "
            "and no segment crosses a stretch whose actions may have been lost. If the logger writes an action only "
            "when it changes, set logs.actions_on_change: true."
        )

    def _windows(self, log: Log, stride: float) -> np.ndarray:
        """Return each segment's first and last index among the measured rows, with shape (segments, 2).

        A segment begins `stride` of the way through the one before it.
        """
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
        firsts, place = [] if stride else possible.tolist(), 0
        while stride and place < len(possible):
            firsts.append(first := possible[place])
            place = int(possible.searchsorted(math.ceil(first + stride * (ends[first] - first))))
        return np.column_stack([firsts, ends[firsts]])

    def count(self, log: Log) -> int:
        """Return how many half-overlapping segments `log` holds. Raises `InputError` if it holds none."""
        return len(self._windows(log, 0.5))

    def cut(self, logs: Sequence[Log], most: int, stride: float, most_numbers: int) -> Segments:
        """Return about `most` segments, divided among `logs` in proportion to their lengths.

        A segment begins `stride` of the way through the one before it, or at any row if that is 0. The rows are thinned
        so that the segments hold about `most_numbers` measurements at most.
        """
        windows = [self._windows(log, stride) for log in logs]
        total = sum(map(len, windows))
        windows = [each[evenly(len(each), max(most * len(each) // total, 8))] for each in windows]
        affordable = most_numbers // (sum(map(len, windows)) * logs[0].states.shape[1])
        samples = min(max(np.diff(each).max() + 1 for each in windows), max(affordable, 16), 256)
        parts = [
            self._cut(log, number, each, samples) for number, (log, each) in enumerate(zip(logs, windows, strict=True))
        ]
        return Segments(*map(np.concatenate, zip(*parts, strict=True)))

    def stretches(self, log: Log) -> list[slice]:
        """Return the rows of each longest stretch that segments cover without a break."""
        windows = _measured(log)[self._windows(log, 0)]
        breaks = np.flatnonzero(windows[1:, 0] > windows[:-1, 1]) + 1
        return [slice(run[0, 0], run[-1, 1] + 1) for run in np.split(windows, breaks)]

    def whole(self, log: Log) -> Segments:
        """Return one of `stretches` as a single segment, with all of its rows."""
        longer, count = copy.copy(self), len(_measured(log))
        longer.steps = math.ceil(log.time[-1] / self.dt)
        return Segments(*longer._cut(log, 0, np.array([[0, count - 1]]), count))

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
        episodes, of_segment = log.episodes(), log.episode[rows[:, 0]]
        for episode in np.unique(of_segment):
            own, time = of_segment == episode, log.time[span := episodes[episode]]
            starts[own] = np.column_stack([_between(begins[own], time, column) for column in log.states[span].T])
            actions[own] = np.stack([self._held(time, column, edges[own]) for column in log.actions[span].T], -1)
        powered = log.powered[np.maximum(log.time.searchsorted(edges[:, 1:] - self.dt / 2, "right") - 1, 0)]
        return np.full(len(begins), number), begins, starts, actions, at, seen, log.values[rows].mean(1), powered

    def _held(self, time: np.ndarray, actions: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Return the action for each simulator step between consecutive `edges`, which are in seconds.

        A continuous action is averaged over the step, and a discrete one is read at the step's midpoint.
        """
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
