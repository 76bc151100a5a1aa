"""A collector's books: the episodes to come, those under way and those that have ended."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rlcore.contexts.space import ContextSpace
from rlcore.rollout.info_metrics import InfoAccumulator

DrawContexts = Callable[[int, np.random.Generator], np.ndarray]

DRAWN_AT_ONCE = 256
RETURN, LEARNED, LENGTH, WEIGHT, BEST_FLAG = range(5)
"""The columns of `EpisodeTracker.totals`. `WEIGHT` is the discount so far."""
NO_TOTALS = (0.0, 0.0, 0.0, 1.0, math.nan)
FIGURES = 7
"""A finished episode's row has its number and the figures of `Episodes`, and then its context."""


@dataclass(frozen=True)
class Episodes:
    """Complete episodes, one a row."""

    contexts: np.ndarray
    returns: np.ndarray
    """Of the environment's own reward."""
    learned_returns: np.ndarray
    """Of the learned reward; zero without one."""
    lengths: np.ndarray
    successes: np.ndarray
    """1 or 0, as `env.success` defines it; NaN if the environment does not say."""
    passing_successes: np.ndarray
    """1 where an episode succeeded on some step, and yet does not count as a success."""
    diverged: np.ndarray
    """1 where an episode was cut short because its simulation blew up."""
    info: dict[str, np.ndarray] = field(default_factory=dict)
    """The user's metrics, as `info/NAME/mean` and so on. NaN where an episode never had that name."""
    unreadable: dict[str, np.ndarray] = field(default_factory=dict)
    """For each of those, True where the figure leaves out a step at which the environment gave NaN."""

    def __len__(self) -> int:
        return len(self.returns)

    def arrays(self) -> dict[str, np.ndarray]:
        """All but the user's metrics."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def info_means(self) -> dict[str, float]:
        return {name: float(np.nanmean(values)) for name, values in self.info.items()}


class ResetBatch(NamedTuple):
    """What episodes begin from, one a row."""

    contexts: np.ndarray
    values: np.ndarray
    seeds: np.ndarray

    def at(self, rows: slice | np.ndarray) -> "ResetBatch":
        return ResetBatch(self.contexts[rows], self.values[rows], self.seeds[rows])

    @staticmethod
    def join(parts: Sequence["ResetBatch"]) -> "ResetBatch":
        return ResetBatch(*map(np.concatenate, zip(*parts, strict=True)))


class ResetQueue:
    """A queue that fills itself in equal blocks, so that looking ahead changes no draw."""

    def __init__(
        self,
        space: ContextSpace,
        draw: DrawContexts | None,
        rng: np.random.Generator,
        script: tuple[np.ndarray, np.ndarray] | None,
    ) -> None:
        self._space, self._draw, self._rng = space, draw, rng
        values, seeds = script or (np.zeros((0, len(space.names))), np.zeros(0, np.int64))
        self._waiting = ResetBatch(values, values, seeds)

    def peek(self, least: int) -> ResetBatch:
        blocks, count = [self._waiting], len(self._waiting.seeds)
        while count < least:
            assert self._draw, "the script has no more episodes"
            contexts = self._draw(DRAWN_AT_ONCE, self._rng)
            blocks.append(
                ResetBatch(contexts, self._space.values(contexts), self._rng.integers(2**31, size=len(contexts)))
            )
            count += len(contexts)
        if len(blocks) > 1:
            self._waiting = ResetBatch.join(blocks)
        return self._waiting

    def take(self, count: int) -> ResetBatch:
        waiting = self.peek(count)
        self._waiting = waiting.at(slice(count, None))
        return waiting.at(slice(count))


class EpisodeTracker:
    def __init__(
        self, rows: int, parameters: int, upcoming: ResetQueue, any_step_succeeds: bool, info: InfoAccumulator
    ) -> None:
        self.upcoming, self.any_step_succeeds, self.info = upcoming, any_step_succeeds, info
        self.contexts, self.values = np.zeros((2, rows, parameters))
        self.seeds, self.numbers = np.zeros((2, rows), np.int64)
        self.totals = np.zeros((rows, len(NO_TOTALS)))
        self.begun = self.offset = 0
        """Episodes in all, and those before the last `Collector.start`, from which `numbers` count."""
        self.finished: list[np.ndarray] = []
        self._unpaired: ResetBatch | None = None

    def begin(self, rows: np.ndarray, draws: ResetBatch) -> None:
        """A row that is named twice keeps its last episode."""
        self.contexts[rows], self.values[rows], self.seeds[rows] = draws
        self.totals[rows] = NO_TOTALS
        self.info.begin(rows)
        first = self.begun - self.offset
        self.numbers[rows] = np.arange(first, first + len(rows))
        self.begun += len(rows)

    def take_pairs(self, count: int) -> ResetBatch:
        """Each draw twice over."""
        owed = (self.begun - self.offset) % 2
        fresh = self.upcoming.take((count - owed + 1) // 2)
        known = ResetBatch.join([self._unpaired, fresh]) if owed and self._unpaired else fresh
        self._unpaired = known.at(slice(-1, None))
        return known.at((np.arange(count) + owed) // 2)

    def close(self, rows: np.ndarray, success: np.ndarray, diverged: np.ndarray) -> None:
        """`success` and `diverged` are the last step's, of all rows."""
        numbers = self.offset + self.numbers[rows]
        self.record(numbers, self.totals[rows], success[rows], diverged[rows], self.contexts[rows])
        if self.info.names:
            self.info.record(numbers, self.info.totals[rows])

    def record(
        self, numbers: np.ndarray, totals: np.ndarray, success: np.ndarray, diverged: np.ndarray, contexts: np.ndarray
    ) -> None:
        table, best = np.empty((len(numbers), FIGURES + contexts.shape[1])), totals[:, BEST_FLAG]
        counted = best if self.any_step_succeeds else success
        table[:, 0], table[:, 1:4], table[:, 4] = numbers, totals[:, :WEIGHT], counted
        table[:, 5], table[:, 6], table[:, FIGURES:] = (best == 1) & (counted != 1), diverged, contexts
        self.finished.append(table)

    def add_learned(self, numbers: np.ndarray, amounts: np.ndarray, since: int) -> None:
        """To the episodes of these numbers, which are under way or among `finished[since:]`."""
        first = numbers.min()
        sums = np.append(np.bincount(numbers - first, amounts), 0.0)

        def owed(episodes: np.ndarray) -> np.ndarray:
            places = episodes.astype(np.int64) - first
            return sums[np.where((places >= 0) & (places < len(sums)), places, -1)]

        self.totals[:, LEARNED] += owed(self.offset + self.numbers)
        for table in self.finished[since:]:
            table[:, 1 + LEARNED] += owed(table[:, 0])

    def episodes(self) -> Episodes:
        """In the order in which they began."""
        table = np.concatenate([np.zeros((0, FIGURES + self.contexts.shape[1])), *self.finished])
        table = table[table[:, 0].argsort()]
        info, unreadable = self.info.columns(table[:, 0])
        episodes = Episodes(table[:, FIGURES:].copy(), *table[:, 1:FIGURES].T.copy())
        return replace(episodes, info=info, unreadable=unreadable)
