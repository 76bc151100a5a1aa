"""Every episode of a search. A *place* has each parameter as a share of the way across its bounds."""

from collections.abc import Callable

import numpy as np
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.unit_box import UnitBox

Play = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, ...]]
"""(values, seeds) → (returns, whether each failed) and, if returns do not tell that, how safe each was"""

MOST_LEARNED = 4000  # episodes that one model is fitted to


class SearchHistory:
    def __init__(self, play: Play, space: ContextSpace, budget: int, rng: np.random.Generator) -> None:
        self._play, self.space, self.box, self.budget, self.rng = play, space, UnitBox(space), budget, rng
        self.places, self.values = np.zeros((2, 0, self.box.dimensions))
        self.returns, self.failed, self.seeds = np.zeros(0), np.zeros(0, bool), np.zeros(0, np.int64)
        self.safety = np.zeros(0)
        """What the search follows downhill."""
        self.unbiased = 0
        """How many of the first episodes were drawn without regard to any return."""

    @property
    def left(self) -> int:
        return self.budget - len(self.returns)

    def values_at(self, places: np.ndarray) -> np.ndarray:
        return self.space.values(self.box.contexts(places))

    def places_of(self, values: np.ndarray) -> np.ndarray:
        return self.box.shares(self.space.contexts(values))

    def add(
        self,
        values: np.ndarray,
        seeds: np.ndarray,
        returns: np.ndarray,
        failed: np.ndarray,
        safety: np.ndarray | None = None,
    ) -> np.ndarray:
        """Gives the new episodes' numbers."""
        first = len(self.returns)
        self.places, self.values = np.vstack([self.places, self.places_of(values)]), np.vstack([self.values, values])
        self.returns, self.failed = np.r_[self.returns, returns], np.r_[self.failed, failed]
        self.seeds, self.safety = np.r_[self.seeds, seeds], np.r_[self.safety, returns if safety is None else safety]
        return np.arange(first, len(self.returns))

    def play(self, places: np.ndarray, times: int = 1) -> np.ndarray:
        """(places, times): the episodes' numbers. Each has a fresh seed."""
        values = self.values_at(places).repeat(times, 0)
        assert 0 < len(values) <= self.left
        seeds = self.rng.integers(2**31, size=len(values))
        return self.add(values, seeds, *self._play(values, seeds)).reshape(-1, times)

    def scores(self) -> np.ndarray:
        """Normal scores of the episodes' ranks, failures lowest. They spread out the tail, at any scale of rewards."""
        ranks = stats.rankdata(stats.rankdata(self.safety) - len(self.returns) * self.failed)
        return np.asarray(stats.norm.ppf(ranks / (len(ranks) + 1)))

    def model(self, outcomes: np.ndarray, columns: np.ndarray | slice = slice(None)) -> ExtraTreesRegressor:
        """Of `outcomes` over the places. Trees need no tuning, pass over idle parameters and allow for cliffs."""
        rows = np.arange(len(outcomes))
        if len(rows) > MOST_LEARNED:
            rows = np.union1d(self.rng.choice(rows, MOST_LEARNED // 2), rows[-MOST_LEARNED // 2 :])
        places = self.places[rows][:, columns]
        seed, features = int(self.rng.integers(2**31)), min(places.shape[1], 30)
        trees = ExtraTreesRegressor(32, min_samples_leaf=3, max_features=features, random_state=seed)
        return trees.fit(places, outcomes[rows])
