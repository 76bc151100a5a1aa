"""CURROT (Klink et al., 2022), which moves a set of contexts toward the target by optimal transport."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.base import ParticleSource, Reason, Update
from rlcore.curricula.bounded import Bounded, BoundedConfig
from rlcore.curricula.unit_box import UnitBox
from rlcore.support.search_space import Axis, by_factors
from rlcore.support.seeds import stage_rng
from rlcore.support.settings import Fixed

TRIES = 64  # candidate positions that are tried for each context
RECENT = 500  # recent episodes used to estimate returns, in addition to the stored successes
BANDWIDTH = 0.3  # the kernel width of that estimate, as a fraction of `max_distance`


class CurrotConfig(BoundedConfig):
    """The settings of the `currot` curriculum."""

    under_own_bound: ClassVar = BoundedConfig.under_own_bound | {"particles": "training"}

    particles: ParticleSource = "ended"
    """Selects the episodes that update the curriculum: the training episodes that have `ended` by themselves, all of
    `training` played to their end, `fresh` ones of the frozen policy, or `both` of those. If you give `episodes` or a
    bound, or if attempts can be retried, the default is `training`.
    """
    size: Annotated[int, Fixed] = Field(100, ge=2, le=2000)
    """The number of contexts that make up the training distribution."""
    max_distance: float = Field(0.05, gt=0, le=1)
    """How far a context may move in one iteration, as a fraction of the diagonal of the bounds."""

    def search_space(self) -> dict[str, Axis]:
        return {"max_distance": by_factors(0.02, 0.3)}


def matched(points: np.ndarray, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair `points` (n, d) with `goals` (m, d) so that the total squared distance is least.

    Return the row indices of the pairs in each array, both with shape (min(n, m),).
    """
    return linear_sum_assignment(cdist(points, goals, "sqeuclidean"))


class Currot(Bounded):
    """A curriculum that trains on a finite set of contexts, and moves each toward a paired draw from the target.

    A context moves only to where its estimated return meets the performance bound. `points` holds the set as positions
    in the `UnitBox`, with shape (size, parameters).
    """

    Config = CurrotConfig
    config: CurrotConfig
    band_meaning = "about its range"
    shows_draws = True
    distance_name = "Wasserstein distance"
    near_enough = 0.01
    cures: ClassVar = {
        Reason.LIMITED_BY_DISTANCE: "it was still moving as fast as it may. Raise curriculum.max_distance or {budget}"
    }

    def __init__(self, config: CurrotConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self._box, self._updates = UnitBox(space), 0
        self.points = self._box.draw_anywhere(config.size, stage_rng(0, "currot"))
        # Each row is (position in the unit box, return).
        self._successes = self._recent = np.zeros((0, self._box.dimensions + 1))

    def draw_own(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._box.contexts(self.points[rng.integers(len(self.points), size=count)])

    def own_moments(self) -> tuple[np.ndarray, np.ndarray]:
        contexts = self._box.contexts(self.points)
        return contexts.mean(0), np.atleast_2d(np.cov(contexts.T, ddof=0))

    def own_band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.space.band(mean, std, deviations=3**0.5)

    def move(self, contexts: np.ndarray, scores: np.ndarray, bound: float) -> Update:
        self._updates += 1
        rng, size = stage_rng(0, "currot", self._updates), self.config.size
        goals = self._box.draw_target(size, rng)
        episodes = np.column_stack([self._box.shares(contexts), scores])
        self._recent = np.vstack([self._recent, episodes])[-RECENT:]
        solved = np.vstack([self._successes, episodes[scores >= bound][-5 * size :]])
        self._successes = solved[matched(solved[:, :-1], goals)[0]]
        # Until there are enough successful episodes, the failures with the highest returns fill the set.
        failures = self._recent[self._recent[:, -1] < bound]
        anchors = np.vstack([self._successes, failures[np.argsort(-failures[:, -1], kind="stable")]])[:size, :-1]
        anchors = np.resize(anchors, goals.shape)
        goals = goals[matched(anchors, goals)[1]]
        self.points, feasible = self._advance(anchors, goals, bound, rng)

        before, after = (float(np.sqrt(np.mean((x - goals) ** 2))) for x in (anchors, self.points))
        facts: dict[str, Any] = {
            "objective_output": after,
            "performance": float(scores.mean()),
            "bound": bound,
        }
        facts["metrics"] = {"solvable_share": feasible}
        if not feasible:
            return Update("eased", Reason.BELOW_BOUND, **facts)
        full_step = before - after > self.config.max_distance / 2
        reason = Reason.LIMITED_BY_DISTANCE if full_step else Reason.LIMITED_BY_BOUND
        return Update("moved", Reason.ARRIVED if after < 1e-3 else reason, **facts)

    def _advance(
        self, anchors: np.ndarray, goals: np.ndarray, bound: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        """Move each anchor by at most `max_distance`, to the solvable candidate position nearest to its goal. An anchor
        with no solvable candidate takes the one with the highest estimated return.

        Return the new positions, with shape (size, parameters), and the fraction of anchors that had a solvable
        candidate.
        """
        radius = self.config.max_distance * math.sqrt(self._box.dimensions)
        directions = rng.standard_normal((len(anchors), TRIES, self._box.dimensions))
        lengths = radius * rng.random((len(anchors), TRIES, 1)) ** (1 / self._box.dimensions)
        steps = lengths * directions / np.linalg.norm(directions, axis=2, keepdims=True)
        ahead = goals - anchors
        steps[:, 0] = ahead * np.minimum(radius / (np.linalg.norm(ahead, axis=1, keepdims=True) + 1e-12), 1)
        steps[:, 1], steps[:, 2] = steps[:, 0] / 2, 0
        places, known = (anchors[:, None] + steps).clip(0, 1), np.vstack([self._successes, self._recent])
        # Nadaraya-Watson regression, as in the authors' later version.
        closeness = (-cdist(tries, known[:, :-1], "sqeuclidean") / (2 * (BANDWIDTH * radius) ** 2) for tries in places)
        expected = np.array([softmax(weights, axis=1) @ known[:, -1] for weights in closeness])
        solvable = expected >= bound
        distances = np.where(solvable, np.linalg.norm(places - goals[:, None], axis=2), np.inf)
        best = np.where(solvable.any(1), distances.argmin(1), expected.argmax(1))
        return places[np.arange(len(places)), best], float(solvable.any(1).mean())

    def save(self) -> dict[str, Any]:
        arrays = {"points": self.points, "successes": self._successes, "recent": self._recent}
        return super().save() | {name: array.tolist() for name, array in arrays.items()} | {"updates": self._updates}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self.points, self._updates = np.array(state["points"]), state["updates"]
        self._successes, self._recent = (
            np.reshape(state[name], (-1, self._box.dimensions + 1)) for name in ("successes", "recent")
        )
