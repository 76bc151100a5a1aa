"""The places that a failure search has confirmed, from which it takes its worst case and its margin."""

from typing import Any

import numpy as np

from rlcore.evaluation.failures.history import SearchHistory


class Cases:
    """Sets of parameter values that were measured on new seeds, after something had pointed to them.

    Every place that a search reports is one of these, so none can be worse than the worst. A case is given by the
    indices in `history` of the episodes that measured it.
    """

    def __init__(self, history: SearchHistory) -> None:
        self._history = history
        self._episodes: dict[tuple[float, ...], np.ndarray] = {}

    def add(self, episodes: np.ndarray) -> np.ndarray:
        """Record new episodes that were all played at one place, and return all that have measured that place."""
        place = tuple(self._history.values[episodes[0]])
        self._episodes[place] = np.r_[self._episodes.get(place, episodes[:0]), episodes]
        return self._episodes[place]

    def confirm(self, values: np.ndarray, episodes: int) -> np.ndarray:
        """Return the case at these physical values. If there is none yet, play so many `episodes` there first."""
        known = self._episodes.get(tuple(values))
        return self.add(self._history.play_values(values[None], episodes)[0]) if known is None else known

    def fails(self, case: np.ndarray) -> bool:
        """Return whether at least half of the case's episodes failed."""
        return bool(self._history.failed[case].mean() >= 0.5)

    def worst(self) -> np.ndarray:
        """Return the case with the lowest mean return or margin, among those that fail if any does."""
        return min(self._episodes.values(), key=lambda case: (not self.fails(case), self._history.safety[case].mean()))

    def describe(self, case: np.ndarray) -> dict[str, Any]:
        """Return the case's parameter values and results, as evaluation.json holds them."""
        history = self._history
        return {
            "parameters": dict(zip(history.space.names, history.values[case[0]].tolist(), strict=True)),
            "return": float(history.returns[case].mean()),
            "episodes": len(case),
            "failures": int(history.failed[case].sum()),
            "fails": self.fails(case),
        }

    def margin(self) -> dict[str, Any] | None:
        """Describe the failing case that is nearest to the nominal values, or return None if no case fails."""
        history, nominal = self._history, self._history.space.base()

        def distance(case: np.ndarray) -> float:
            return float(np.linalg.norm(history.points[case[0]] - history.points_of(nominal)))

        if (nearest := min(filter(self.fails, self._episodes.values()), key=distance, default=None)) is None:
            return None
        named = dict(zip(history.space.names, nominal.tolist(), strict=True))
        return self.describe(nearest) | {"distance": distance(nearest), "nominal": named}
