"""The default curriculum, which trains on the target and adds easier contexts only where the policy is stuck.

Each episode's context comes from one of four sources, whose shares are updated after every iteration:

- `target`: the target distribution.
- `worst`: the tenth of the target with the lowest estimated return.
- `eased`: a short step from a solved context toward an unsolved part of the target.
- `scouting`: anywhere within the bounds, to find out which contexts are easy.

A context's return is estimated from its nearest neighbours among recent training episodes. docs/curricula.md describes
the method.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field
from scipy.spatial import KDTree

from rlcore.contexts.screening import MANY, most_telling
from rlcore.contexts.space import ContextSpace
from rlcore.curricula.base import Curriculum, CurriculumConfig, Ending, Outlook, Particles, Reason, Update
from rlcore.curricula.unit_box import UnitBox
from rlcore.support.search_space import Axis, between
from rlcore.support.seeds import stage_rng

SOURCES = ("target", "worst", "eased", "scouting")
MEMORY = 600  # the number of recent episodes from which returns are estimated
NEIGHBOURS = 8
# With more than ALL_DIMENSIONS parameters, all episodes are about equally far apart. Distances then use only the
# TELLING_DIMENSIONS parameters that best predict the return.
ALL_DIMENSIONS, TELLING_DIMENSIONS = 10, 6
PROBES = 400  # the number of target draws whose returns are estimated in each update
SCOUT_UNTIL, GLANCE_UNTIL, EASE_UNTIL = 0.2, 0.5, 0.8  # fractions of the run at which each phase ends
GLANCE_SHARE = 0.2  # the share of scouting episodes between SCOUT_UNTIL and GLANCE_UNTIL
# The next three are normalised returns: 0 is a random policy's return, and 1 that of the best-solved contexts.
SOLVED = 0.7  # a context above this counts as solved
HOPELESS = 0.3  # a context below this may have no solution
LEARNING = 0.1  # the target counts as improving if it gained this much over the last LEARNING_SPAN of the run
LEARNING_SPAN = 0.1
STRIDE, JITTER = 0.1, 0.03  # the step and the noise of eased contexts, as fractions of the bounds' width


class AutoConfig(CurriculumConfig):
    """The settings of the `auto` curriculum."""

    worst_share: float = Field(0.4, ge=0, le=1)
    """The fraction of the episodes on the target that are drawn from the tenth of it with the lowest estimated return.
    """
    easing_share: float = Field(0.7, ge=0, le=0.95)
    """The largest fraction of episodes that may be drawn outside the target, from easier contexts within the bounds."""

    def search_space(self) -> dict[str, Axis]:
        return {"worst_share": between(0, 0.8)}


class Auto(Curriculum):
    """A curriculum that trains on the target, oversamples its hardest tenth, and adds easier contexts when stuck.

    It needs no performance bound and plays no extra episodes. `shares` maps each source of contexts (see `SOURCES`) to
    its current probability.
    """

    Config = AutoConfig
    config: AutoConfig
    band_meaning = "the target"
    shows_draws = watches_training = True

    def __init__(self, config: AutoConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self._box, self._updates = UnitBox(space), 0
        self._episodes = np.zeros((0, self._box.dimensions + 1))  # each row is (position in the unit box, return)
        self._best_level: float | None = None
        self._target_levels: list[list[float]] = []  # (progress, mean estimated return on the target)
        self._pools = dict.fromkeys(("worst", "eased"), np.zeros((0, self._box.dimensions)))
        low, high = map(self._box.shares, space.target.ends())
        self._target_width = np.maximum(high - low, 1e-6)
        self._can_ease = bool(config.easing_share and self._target_width.min(initial=1) < 0.9)
        self.shares = self._mixture(scouting=config.easing_share * self._can_ease, eased=0.0)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        contexts = self.space.draw_target(count, rng)
        sources = rng.choice(SOURCES, count, p=[self.shares[source] for source in SOURCES])
        scouts = sources == "scouting"
        contexts[scouts] = self._box.contexts(self._box.draw_anywhere(int(scouts.sum()), rng))
        for source, pool in self._pools.items():
            if (chosen := sources == source).any():
                contexts[chosen] = self._box.contexts(rng.choice(pool, chosen.sum()))
        return contexts

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        contexts = self.draw(2000, stage_rng(0, "moments"))
        return contexts.mean(0), np.cov(contexts.T).reshape(self._box.dimensions, self._box.dimensions)

    def band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.space.target_band()

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        if not self.space.names:
            return super().update(particles, outlook)
        self._updates += 1
        rng, before = stage_rng(0, "auto", self._updates), self.shares
        played = np.column_stack([self._box.shares(particles.contexts), particles.returns])
        if self._box.dimensions > MANY:  # keeps checkpoints small
            played[:, :-1] = played[:, :-1].round(3)
        if len(played) > MEMORY:  # subsample at random, since the episodes that began last are the shortest
            played = rng.choice(played, MEMORY, replace=False)
        self._episodes = np.vstack([self._episodes, played])[-MEMORY:]
        probes, scouting, eased = self._box.draw_target(PROBES, rng), 0.0, 0.0
        metrics: dict[str, float] = {}
        known = len(self._episodes) >= 4 * NEIGHBOURS
        if known:
            expected = self._expected(probes, self._target_width, NEIGHBOURS // 2)
            order = np.argsort(expected, kind="stable")
            self._pools["worst"] = probes[self._within_reach(order, expected, outlook)[: PROBES // 10]]

        if not self._can_ease:
            reason = Reason.NO_ROOM
        elif outlook.progress >= EASE_UNTIL:
            reason = Reason.FINISHING
        elif outlook.progress < SCOUT_UNTIL or not known:
            reason, scouting = Reason.SCOUTING, self.config.easing_share
        else:
            scouting = min(GLANCE_SHARE, self.config.easing_share) * (outlook.progress < GLANCE_UNTIL)
            reason, stuck, metrics = self._find_frontier(probes, outlook, rng)
            eased = (self.config.easing_share - scouting) * stuck
        self.shares = self._mixture(scouting, eased)
        metrics |= {f"share/{source}": share for source, share in self.shares.items()}
        outcome: Any = "eased" if eased or scouting > GLANCE_SHARE else "held" if self.shares == before else "moved"
        return Update(outcome, reason, metrics=metrics)

    def _within_reach(self, order: np.ndarray, expected: np.ndarray, outlook: Outlook) -> np.ndarray:
        """Drop from `order` the probes whose estimated return is still near a random policy's.

        This applies only when the bounds offer nothing easier than the target. Such contexts may have no solution, so
        oversampling them would waste episodes.
        """
        if self._can_ease or outlook.progress <= SCOUT_UNTIL:
            return order
        least = outlook.random_return + HOPELESS * (np.quantile(expected, 0.9) - outlook.random_return)
        hopeful = order[expected[order] > least]
        return hopeful if len(hopeful) > PROBES // 10 else order

    def _mixture(self, scouting: float, eased: float) -> dict[str, float]:
        on_target = 1 - scouting - eased
        worst = on_target * self.config.worst_share * bool(len(self._pools["worst"]))
        return dict(zip(SOURCES, (on_target - worst, worst, eased, scouting), strict=True))

    def _expected(
        self, places: np.ndarray, scale: np.ndarray | float = 1.0, neighbours: int = NEIGHBOURS
    ) -> np.ndarray:
        """Estimate the return at each of `places` in the unit box as the mean over its nearest recent episodes."""
        known, columns = self._episodes[:, :-1], np.arange(self._box.dimensions)
        if len(columns) > ALL_DIMENSIONS:
            columns = most_telling(known, self._episodes[:, -1], TELLING_DIMENSIONS)
        _, nearest = KDTree((known / scale)[:, columns]).query((places / scale)[:, columns], neighbours)
        return self._episodes[nearest, -1].mean(1)

    def _find_frontier(
        self, probes: np.ndarray, outlook: Outlook, rng: np.random.Generator
    ) -> tuple[Reason, float, dict[str, float]]:
        """Refill the pool of eased contexts if part of the target is unsolved and not improving.

        Return the reason for the decision, the fraction of the target that needs easing, and metrics to log.
        """
        places = self._episodes[:, :-1]
        smoothed, expected = self._expected(places), self._expected(probes)
        level = float(np.quantile(smoothed, 0.9))
        self._best_level = level if self._best_level is None else max(self._best_level, level)
        span = self._best_level - min(outlook.random_return, float(smoothed.min()))
        threshold = self._best_level - (1 - SOLVED) * span
        unsolved = expected < threshold
        metrics = {"solved_return": threshold, "unsolved_share": float(unsolved.mean())}
        if not unsolved.any():
            return Reason.SOLVED, 0.0, metrics

        recent = [entry for entry in self._target_levels if entry[0] >= outlook.progress - LEARNING_SPAN]
        self._target_levels = [*recent, [outlook.progress, float(expected.mean())]]
        if self._target_levels[-1][1] - self._target_levels[0][1] > LEARNING * span:
            return Reason.LEARNING, 0.0, metrics

        # For each unsolved probe, start at one of its five nearest solved contexts and step toward it.
        solved, goals = places[smoothed >= min(threshold, level)], probes[unsolved]
        _, nearest = KDTree(solved).query(goals, list(range(1, min(len(solved), 5) + 1)))
        origins = solved[nearest[np.arange(len(goals)), rng.integers(nearest.shape[1], size=len(goals))]]
        distances = np.linalg.norm(goals - origins, axis=1, keepdims=True) + 1e-12
        reached = origins + (goals - origins) * np.minimum(rng.uniform(0, STRIDE, distances.shape) / distances, 1)
        self._pools["eased"] = (reached + JITTER * rng.standard_normal(reached.shape)).clip(0, 1)
        return Reason.STUCK, float(unsolved.mean()), metrics

    def diagnose(self, history: Sequence[Update], ending: Ending) -> list[str]:
        last = next((update for update in reversed(history) if "unsolved_share" in update.metrics), None)
        if last is None or last.metrics["unsolved_share"] < 0.5:
            return []
        return [
            f"When easing ended, {last.metrics['unsolved_share']:.0%} of the target still returned under "
            f"{last.metrics['solved_return']:.4g}, well below the easiest contexts within the bounds. "
            f"If more should be possible there, raise {ending.budget}."
        ]

    def save(self) -> dict[str, Any]:
        arrays = {name: array.tolist() for name, array in (self._pools | {"episodes": self._episodes}).items()}
        return arrays | {
            "shares": self.shares,
            "updates": self._updates,
            "best_level": self._best_level,
            "target_levels": self._target_levels,
        }

    def load(self, state: dict[str, Any]) -> None:
        self._pools = {name: np.reshape(state[name], (len(state[name]), self._box.dimensions)) for name in self._pools}
        self._episodes = np.reshape(state["episodes"], (-1, self._box.dimensions + 1))
        self.shares, self._updates = dict(state["shares"]), state["updates"]
        self._best_level, self._target_levels = state["best_level"], list(state["target_levels"])
