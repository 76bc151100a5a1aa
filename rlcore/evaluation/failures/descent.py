"""The first phase of the failure search: an evolutionary search for the worst parameter values, guided by a model."""

import numpy as np
from scipy.spatial.distance import cdist

from rlcore.evaluation.failures.history import SearchHistory

GENERATION = 64
PROPOSALS = 16  # mutations for each episode, of which the model picks one
ELITE, NICHES, CONTENDERS = 10, 6, 1500


def generation_size(episodes: int) -> int:
    """Return how many of `episodes` to play in each generation: about 8 to 40 generations, as wide as a batch if
    possible.
    """
    return max(episodes // 40, min(max(episodes // 8, 8), GENERATION))


def _parents(history: SearchHistory, expected: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two sets of points to mutate, each with shape (points, parameters).

    The first has the points with the lowest `expected` score. The second has low points that lie furthest from any
    lower one, which stand for other local minima. `weights` scales each parameter in that distance.
    """
    order = expected.argsort(kind="stable")
    low = order[: max(int(np.sum(expected <= np.quantile(expected[: history.unbiased], 0.15))), ELITE)]
    low = low[np.linspace(0, len(low) - 1, min(len(low), CONTENDERS)).astype(int)]
    distances = cdist(history.points[low] * weights, history.points[low] * weights)
    distances[np.triu_indices(len(low))] = np.inf
    leaders = low[np.argsort(-distances.min(1), kind="stable")[1 : NICHES + 1]]
    return history.points[order[:ELITE]], history.points[leaders]


def mutated(points: np.ndarray, rng: np.random.Generator, least: float = 0.02, most: float = 0.4) -> np.ndarray:
    """Return `points`, of shape (points, parameters), with Gaussian noise on a random subset of each one's parameters.

    Points lie in the unit cube, whose sides are the parameters' ranges. At least one parameter of each point moves.
    Each point's standard deviation is log-uniform between `least` and `most`. The result is clipped to the unit cube.
    """
    count, dimensions = points.shape
    moves = rng.random(points.shape) < rng.uniform(0.1, 1, (count, 1))
    moves[np.arange(count), rng.integers(dimensions, size=count)] = True
    steps = np.exp(rng.uniform(np.log(least), np.log(most), (count, 1)))
    return np.asarray((points + moves * steps * rng.standard_normal(points.shape)).clip(0, 1))


def descend(history: SearchHistory, episodes: int, *, greed: float = 0.5, until_failures: float = np.inf) -> None:
    """Play up to `episodes` episodes in generations that move toward lower returns or margins, and add them to
    `history`.

    Each episode is the most promising of several mutations, as a model of all episodes so far predicts. `greed` is the
    share of the episodes that start from the worst points so far, and the rest explore other local minima. The descent
    stops early once `history` holds `until_failures` failures.
    """
    rng, size, end = history.rng, generation_size(episodes), history.left - episodes
    while (count := min(size, history.left - end)) > 0 and history.failed.sum() < until_failures:
        model = history.model(history.scores())
        elite, niches = _parents(history, model.predict(history.points), np.sqrt(model.feature_importances_))
        exploits = rng.random((count, 1)) < greed
        origins = np.where(exploits, rng.choice(elite, count), rng.choice(niches, count)).repeat(PROPOSALS, 0)
        crossed = exploits.repeat(PROPOSALS, 0) & (rng.random(origins.shape) < 0.3)
        proposals = mutated(np.where(crossed, rng.choice(elite, len(origins)), origins), rng)
        proposals = proposals.reshape(count, PROPOSALS, -1)
        picks = model.predict(proposals.reshape(count * PROPOSALS, -1)).reshape(count, -1).argmin(1)
        # Some episodes ignore the model's pick, and a few are uniform draws, to correct the model's mistakes.
        lots = rng.random(count)
        chosen = proposals[np.arange(count), np.where(lots < 0.2, 0, picks)]
        history.play(np.where((lots < 0.05)[:, None] | (np.ptp(history.safety) == 0), rng.random(chosen.shape), chosen))


def confirm_worst(history: SearchHistory, episodes: int) -> np.ndarray:
    """Find the worst point by replaying the main candidates, and return the indices of new episodes at that point.

    Those episodes had no part in choosing the point, so their mean is an unbiased estimate. In all, about `episodes`
    are played.
    """
    scores = history.scores()
    expected = history.model(scores).predict(history.points)
    order = np.r_[scores.argmin(), (scores + 2 * expected).argsort(kind="stable")]
    _, firsts = np.unique(history.points[order], axis=0, return_index=True)
    rivals = history.points[order[np.sort(firsts)][: int(np.clip(episodes // 12, 2, 8))]]
    for _ in range(2):  # the worse half goes on
        played = history.play(rivals, max(episodes // 3 // len(rivals), 1))
        ranking = np.lexsort((history.safety[played].mean(1), history.failed[played].mean(1) < 0.5))
        rivals = rivals[ranking[: max(len(rivals) // 2, 1)]]
    return np.asarray(history.play(rivals[:1], episodes // 3)[0])
