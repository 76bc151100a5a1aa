"""Mapping the failing region around known failures, and finding its nearest point to the nominal parameter values."""

import numpy as np

from rlcore.evaluation.failures.descent import generation_size, mutated
from rlcore.evaluation.failures.history import SearchHistory

REPLAYS = 4


def spread(history: SearchHistory, episodes: int) -> None:
    """Play `episodes` episodes that spread the known failures over their region, and add them to `history`.

    Each takes a failing point and redraws one parameter uniformly. Parameters whose redraws have seldom ended a failure
    are redrawn along with it.
    """
    rng, dimensions, end = history.rng, history.box.dimensions, history.left - episodes
    tried, escaped = np.zeros((2, dimensions))
    pool = np.unique(history.points[history.failed], axis=0)
    while (count := min(generation_size(episodes), history.left - end)) > 0:
        rates = (escaped + 0.5) / (tried + 1)
        idle = (tried >= 4) & (rates < min(rates.min() + 0.1, 0.2))
        chosen = (np.arange(count) + int(tried.sum())) % dimensions
        redrawn = (np.arange(dimensions) == chosen[:, None]) | (idle & (rng.random((count, dimensions)) < 0.7))
        (played,) = history.play(np.where(redrawn, rng.random(redrawn.shape), rng.choice(pool, count))).T
        np.add.at(tried, chosen, 1)
        np.add.at(escaped, chosen, ~history.failed[played])
        # Favour the newest failures, which have spread furthest from the first ones.
        pool = np.vstack([pool[rng.permutation(len(pool))[:count]], history.points[played[history.failed[played]]]])


def nearest_failure(history: SearchHistory, nominal: np.ndarray, known: np.ndarray, episodes: int) -> np.ndarray | None:
    """Look for the failing point nearest to `nominal`, in at most `episodes` episodes.

    `known` is a point that fails. Both have shape (parameters,) in the unit cube. Return the indices of new episodes at
    the nearest point found that fails at least half of them, or None if no candidate does.
    """
    rng, end, final = history.rng, history.left - episodes, max(episodes // 12, REPLAYS)

    def distances(points: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(points - nominal, axis=-1))

    def challenge(points: np.ndarray) -> None:
        """Replay the nearest of `points`. If one is nearer than the best so far and fails most replays, it becomes the
        best.
        """
        points = np.unique(points[distances(points) < distances(nearest[-1])], axis=0)
        if len(points := points[distances(points).argsort()[: min(2, (history.left - end - 2 * final) // REPLAYS)]]):
            played = history.play(points, REPLAYS)
            nearest.extend(points[history.failed[played].mean(1) > 0.5][:1])

    nearest, size = [known], max(episodes // 12, 4)
    challenge(nominal[None])
    challenge(history.points[history.failed])
    while history.left - end - 2 * final >= size + REPLAYS and distances(nearest[-1]):
        # Move some parameters toward their nominal values, perhaps all the way, and perturb others at random.
        pulls = rng.choice([0, 0, 0.1, 0.3, 1], (size * 30, len(known))) * rng.choice([0.3, 1], (size * 30, 1))
        proposals = nearest[-1] + pulls * (nominal - nearest[-1])
        proposals = np.where(rng.random(pulls.shape) < 0.3, mutated(proposals, rng, 0.01, 0.15), proposals)
        progress = 1 - distances(proposals) / distances(nearest[-1])
        chances = history.model(history.failed * 1.0).predict(proposals)
        worth = np.where(progress > 0, progress * (chances**3 + 1e-4) * rng.random(len(progress)), progress)
        (played,) = history.play(proposals[np.argsort(-worth)[:size]]).T
        challenge(history.points[played[history.failed[played]]])
    for point in nearest[:-3:-1]:
        (played,) = history.play(point[None], final)
        if history.failed[played].mean() >= 0.5:
            return np.asarray(played)
    return None
