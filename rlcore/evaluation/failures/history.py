"""The record of every episode of a failure search, and the model that is fitted to them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.unit_box import UnitBox

Play = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""A function that plays episodes from their physical values, of shape (episodes, parameters), and their seeds.

It returns their returns and whether each failed. If failure depends on more than the return, it also returns each
episode's margin to failure. Each result has shape (episodes,).
"""

MOST_LEARNED = 4000  # episodes that one model is fitted to


class SearchHistory:
    """All episodes of a failure search so far, with the means to play more of them within a budget.

    The search works with *points* in the unit cube, where 0 and 1 are each parameter's lower and upper bound. `points`
    and the physical `values` have shape (episodes, parameters). `returns`, `failed`, `seeds` and `safety` have shape
    (episodes,).
    """

    def __init__(self, play: Play, space: ContextSpace, budget: int, rng: np.random.Generator) -> None:
        self._play, self.space, self.box, self.budget, self.rng = play, space, UnitBox(space), budget, rng
        self.points, self.values = np.zeros((2, 0, self.box.dimensions))
        self.returns, self.failed, self.seeds = np.zeros(0), np.zeros(0, bool), np.zeros(0, np.int64)
        self.safety = np.zeros(0)
        """What the search minimises: each episode's margin to failure or, if none is given, its return."""
        self.unbiased = 0
        """The number of episodes at the start that were drawn at random, before returns guided the search."""

    @property
    def left(self) -> int:
        """The number of episodes that the budget still allows."""
        return self.budget - len(self.returns)

    @contextmanager
    def keeping(self, episodes: int) -> Iterator[None]:
        """Keep so many episodes out of the budget during a `with` block, for what comes after it."""
        self.budget -= episodes
        yield
        self.budget += episodes

    def values_at(self, points: np.ndarray) -> np.ndarray:
        """Return the physical values at points of the unit cube. Both have shape (..., parameters)."""
        return self.space.values(self.box.contexts(points))

    def points_of(self, values: np.ndarray) -> np.ndarray:
        """Return the points of the unit cube that physical values stand for. Both have shape (..., parameters)."""
        return self.box.shares(self.space.contexts(values))

    def add(
        self,
        values: np.ndarray,
        seeds: np.ndarray,
        returns: np.ndarray,
        failed: np.ndarray,
        safety: np.ndarray | None = None,
    ) -> np.ndarray:
        """Record episodes that have been played, and return their indices in this history."""
        first = len(self.returns)
        self.points, self.values = np.vstack([self.points, self.points_of(values)]), np.vstack([self.values, values])
        self.returns, self.failed = np.r_[self.returns, returns], np.r_[self.failed, failed]
        self.seeds, self.safety = np.r_[self.seeds, seeds], np.r_[self.safety, returns if safety is None else safety]
        return np.arange(first, len(self.returns))

    def play(self, points: np.ndarray, times: int = 1) -> np.ndarray:
        """Play `times` episodes with new seeds at each point, and return their indices with shape (points, times)."""
        return self.play_values(self.values_at(points), times)

    def play_values(self, values: np.ndarray, times: int) -> np.ndarray:
        """Do what `play` does, at physical values with shape (points, parameters)."""
        values = values.repeat(times, 0)
        assert 0 < len(values) <= self.left
        seeds = self.rng.integers(2**31, size=len(values))
        return self.add(values, seeds, *self._play(values, seeds)).reshape(-1, times)

    def worst_episode(self) -> int:
        """Return the index of the episode with the lowest `safety`, among those that failed if any did."""
        return int(np.lexsort((self.safety, ~self.failed))[0])

    def scores(self) -> np.ndarray:
        """Return each episode's rank by `safety` as a standard normal quantile, with shape (episodes,). Failures rank
        lowest.

        Unlike returns, these scores do not depend on the scale of the rewards, and they spread out the worst episodes.
        """
        ranks = stats.rankdata(stats.rankdata(self.safety) - len(self.returns) * self.failed)
        return np.asarray(stats.norm.ppf(ranks / (len(ranks) + 1)))

    def model(self, outcomes: np.ndarray, columns: np.ndarray | slice = slice(None)) -> ExtraTreesRegressor:
        """Return a regression model that predicts `outcomes`, of shape (episodes,), from the given `columns` of a
        point.

        It is a forest of extremely randomized trees, which need no tuning, ignore irrelevant parameters and can fit
        sharp edges.
        """
        rows = np.arange(len(outcomes))
        if len(rows) > MOST_LEARNED:
            rows = np.union1d(self.rng.choice(rows, MOST_LEARNED // 2), rows[-MOST_LEARNED // 2 :])
        points = self.points[rows][:, columns]
        seed, features = int(self.rng.integers(2**31)), min(points.shape[1], 30)
        trees = ExtraTreesRegressor(32, min_samples_leaf=3, max_features=features, random_state=seed)
        return trees.fit(points, outcomes[rows])
