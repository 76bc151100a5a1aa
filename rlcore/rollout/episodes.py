"""The collector's bookkeeping: the episodes that are still to come, those under way, and those that have ended."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rlcore.contexts.space import ContextSpace
from rlcore.rollout.info_metrics import InfoAccumulator
from rlcore.support.jit import kernel

DrawContexts = Callable[[int, np.random.Generator], np.ndarray]
"""A function `draw(count, rng)` that returns contexts with shape (count, parameters)."""

DRAWN_AT_ONCE = 256
RETURN, LEARNED, LENGTH, WEIGHT, BEST_FLAG = range(5)
"""These name the columns of `EpisodeTracker.totals`. `WEIGHT` is the discount factor of the next reward."""
NO_TOTALS = (0.0, 0.0, 0.0, 1.0, math.nan)
FIGURES = 7
"""A finished episode is stored as this many numbers (its own number and its results), followed by its context."""


@kernel
def accumulate(
    running: np.ndarray,
    inputs: np.ndarray,
    rewards: np.ndarray,
    success: np.ndarray,
    discount: float,
    totals: np.ndarray,
) -> int:
    """Add one step to the `totals` of the running environments.

    `running`, `rewards` and `success` have shape (envs,), and `inputs` has shape (envs, inputs). Return the index of
    the first environment whose reward, or else whose inputs, are not finite. Return -1 if all are finite.
    """
    for env in range(len(running)):
        if running[env]:
            if not math.isfinite(rewards[env]):
                return env
            totals[env, RETURN] += totals[env, WEIGHT] * rewards[env]
            totals[env, LENGTH] += 1
            totals[env, WEIGHT] *= discount
            totals[env, BEST_FLAG] = np.fmax(totals[env, BEST_FLAG], success[env])
    return first_non_finite(running, inputs)


@kernel
def first_non_finite(running: np.ndarray, inputs: np.ndarray) -> int:
    """Return the index of the first running environment with an input that is not finite, or -1 if there is none."""
    for env in range(len(inputs)):
        for column in range(inputs.shape[1]):
            if running[env] and not math.isfinite(inputs[env, column]):
                return env
    return -1


@dataclass(frozen=True)
class Episodes:
    """The results of complete episodes. Each array has shape (episodes,), except for `contexts`."""

    contexts: np.ndarray
    """The context that each episode was played in, with shape (episodes, parameters)."""
    returns: np.ndarray
    """The sum of the environment's own rewards, discounted by the collector's `discount`."""
    learned_returns: np.ndarray
    """The same sum of the learned reward. It is zero if the run has no learned reward."""
    lengths: np.ndarray
    """The number of steps in each episode."""
    successes: np.ndarray
    """This is 1 or 0, as `env.success` defines success, and NaN if the environment does not report it."""
    passing_successes: np.ndarray
    """This is 1 where an episode reported success on some step and yet does not count as a success."""
    diverged: np.ndarray
    """This is 1 where an episode was cut short because its simulation blew up."""
    info: dict[str, np.ndarray] = field(default_factory=dict)
    """The user's metrics, under keys such as `info/NAME/mean`. An episode that never reported a name has NaN."""
    unreadable: dict[str, np.ndarray] = field(default_factory=dict)
    """For each key of `info`, this is True where the figure leaves out a step at which the environment gave NaN."""

    def __len__(self) -> int:
        return len(self.returns)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return all arrays by name, except for the user's metrics."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @staticmethod
    def join(parts: Sequence["Episodes"]) -> "Episodes":
        """Return the episodes of all `parts`, one after another."""

        def metrics(field: str, missing: float) -> dict[str, np.ndarray]:
            tables = [(getattr(part, field), np.full(len(part), missing)) for part in parts]
            names = dict.fromkeys(name for table, _ in tables for name in table)
            return {name: np.concatenate([table.get(name, blank) for table, blank in tables]) for name in names}

        arrays = {name: np.concatenate([part.arrays()[name] for part in parts]) for name in parts[0].arrays()}
        return Episodes(**arrays, info=metrics("info", np.nan), unreadable=metrics("unreadable", False))

    def info_means(self) -> dict[str, float]:
        """Return the mean of each of the user's metrics over the episodes that have it."""
        return {name: float(np.nanmean(values)) for name, values in self.info.items()}


class ResetBatch(NamedTuple):
    """The contexts and seeds that some episodes begin from."""

    contexts: np.ndarray
    """The contexts in the curriculum's coordinates, with shape (episodes, parameters)."""
    values: np.ndarray
    """The parameters' physical values, with shape (episodes, parameters)."""
    seeds: np.ndarray
    """The seed of each episode, with shape (episodes,)."""

    def at(self, envs: slice | np.ndarray) -> "ResetBatch":
        """Return the entries at the given indices."""
        return ResetBatch(self.contexts[envs], self.values[envs], self.seeds[envs])

    @staticmethod
    def join(parts: Sequence["ResetBatch"]) -> "ResetBatch":
        """Return the entries of all `parts`, one after another."""
        return ResetBatch(*map(np.concatenate, zip(*parts, strict=True)))


class ResetQueue:
    """The queue of episodes that are still to begin.

    It either follows a script of physical values and seeds, or fills itself from `draw` in blocks of equal size.
    Because the blocks are equal, looking ahead never changes which contexts are drawn.
    """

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
        """Return all waiting episodes, of which there are at least `least`, and leave them in the queue."""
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
        """Remove the next `count` episodes from the queue and return them."""
        waiting = self.peek(count)
        self._waiting = waiting.at(slice(count, None))
        return waiting.at(slice(count))


class EpisodeTracker:
    """Tracks the episode that each environment is playing, and stores the results of those that have ended.

    `contexts` and `values` have shape (envs, parameters). `seeds` and `numbers` have shape (envs,). `totals` has shape
    (envs, 5), and holds the running sums of each episode.
    """

    def __init__(
        self, envs: int, parameters: int, upcoming: ResetQueue, any_step_succeeds: bool, info: InfoAccumulator
    ) -> None:
        self.upcoming, self.any_step_succeeds, self.info = upcoming, any_step_succeeds, info
        self.contexts, self.values = np.zeros((2, envs, parameters))
        self.seeds, self.numbers = np.zeros((2, envs), np.int64)
        self.totals = np.zeros((envs, len(NO_TOTALS)))
        self.begun = self.offset = 0
        """`begun` counts all episodes so far, and `offset` counts those before the last `Collector.start`."""
        self.finished: list[np.ndarray] = []
        self._unpaired: ResetBatch | None = None

    def begin(self, envs: np.ndarray, draws: ResetBatch) -> None:
        """Begin a new episode in each of the environments `envs`. One that is named twice keeps its last episode."""
        self.contexts[envs], self.values[envs], self.seeds[envs] = draws
        self.totals[envs] = NO_TOTALS
        self.info.begin(envs)
        first = self.begun - self.offset
        self.numbers[envs] = np.arange(first, first + len(envs))
        self.begun += len(envs)

    def take_pairs(self, count: int) -> ResetBatch:
        """Take `count` episodes from the queue such that episodes 2k and 2k + 1 have the same context and seed."""
        owed = (self.begun - self.offset) % 2
        fresh = self.upcoming.take((count - owed + 1) // 2)
        known = ResetBatch.join([self._unpaired, fresh]) if owed and self._unpaired else fresh
        self._unpaired = known.at(slice(-1, None))
        return known.at((np.arange(count) + owed) // 2)

    def close(self, envs: np.ndarray, success: np.ndarray, diverged: np.ndarray) -> None:
        """Record the episodes of `envs` as ended. `success` and `diverged` have an entry for every environment."""
        numbers = self.offset + self.numbers[envs]
        self.record(numbers, self.totals[envs], success[envs], diverged[envs], self.contexts[envs])
        if self.info.names:
            self.info.record(numbers, self.info.totals[envs])

    def record(
        self, numbers: np.ndarray, totals: np.ndarray, success: np.ndarray, diverged: np.ndarray, contexts: np.ndarray
    ) -> None:
        """Store the results of episodes that have ended. The first axis of each argument runs over those episodes."""
        table, best = np.empty((len(numbers), FIGURES + contexts.shape[1])), totals[:, BEST_FLAG]
        counted = best if self.any_step_succeeds else success
        table[:, 0], table[:, 1:4], table[:, 4] = numbers, totals[:, :WEIGHT], counted
        table[:, 5], table[:, 6], table[:, FIGURES:] = (best == 1) & (counted != 1), diverged, contexts
        self.finished.append(table)

    def add_learned(self, numbers: np.ndarray, amounts: np.ndarray, since: int) -> None:
        """Add each of `amounts` to the learned return of the episode with the matching entry of `numbers`.

        Each of those episodes must be under way, or among `finished[since:]`.
        """
        first = numbers.min()
        sums = np.append(np.bincount(numbers - first, amounts), 0.0)

        def owed(episodes: np.ndarray) -> np.ndarray:
            places = episodes.astype(np.int64) - first
            return sums[np.where((places >= 0) & (places < len(sums)), places, -1)]

        self.totals[:, LEARNED] += owed(self.offset + self.numbers)
        for table in self.finished[since:]:
            table[:, 1 + LEARNED] += owed(table[:, 0])

    def episodes(self) -> Episodes:
        """Return all episodes that have ended, in the order in which they began."""
        table = np.concatenate([np.zeros((0, FIGURES + self.contexts.shape[1])), *self.finished])
        table = table[table[:, 0].argsort()]
        info, unreadable = self.info.columns(table[:, 0])
        episodes = Episodes(table[:, FIGURES:].copy(), *table[:, 1:FIGURES].T.copy())
        return replace(episodes, info=info, unreadable=unreadable)
