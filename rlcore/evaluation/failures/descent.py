"""Following the return downhill from several places at once, and confirming the worst."""

import numpy as np
from scipy.spatial.distance import cdist

from rlcore.evaluation.failures.history import SearchHistory

GENERATION = 64
PROPOSALS = 16  # for each episode; the model picks one
ELITE, NICHES, CONTENDERS = 10, 6, 1500


def generation_size(episodes: int) -> int:
    """About a dozen generations or more, each as wide as a batch if that is affordable."""
    return max(episodes // 40, min(max(episodes // 8, 8), GENERATION))


def _parents(history: SearchHistory, expected: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest places, and the low ones that lie furthest from any lower, which stand for other valleys."""
    order = expected.argsort(kind="stable")
    low = order[: max(int(np.sum(expected <= np.quantile(expected[: history.unbiased], 0.15))), ELITE)]
    low = low[np.linspace(0, len(low) - 1, min(len(low), CONTENDERS)).astype(int)]
    distances = cdist(history.places[low] * weights, history.places[low] * weights)
    distances[np.triu_indices(len(low))] = np.inf
    leaders = low[np.argsort(-distances.min(1), kind="stable")[1 : NICHES + 1]]
    return history.places[order[:ELITE]], history.places[leaders]


def mutated(places: np.ndarray, rng: np.random.Generator, least: float = 0.02, most: float = 0.4) -> np.ndarray:
    """Each in some of its parameters, by a step of any size between the two."""
    count, dimensions = places.shape
    moves = rng.random(places.shape) < rng.uniform(0.1, 1, (count, 1))
    moves[np.arange(count), rng.integers(dimensions, size=count)] = True
    steps = np.exp(rng.uniform(np.log(least), np.log(most), (count, 1)))
    return np.asarray((places + moves * steps * rng.standard_normal(places.shape)).clip(0, 1))


def descend(history: SearchHistory, episodes: int, *, greed: float = 0.5, until_failures: float = np.inf) -> None:
    """`greed` is the share of the episodes that go to the deepest valley so far."""
    rng, size, end = history.rng, generation_size(episodes), history.left - episodes
    while (count := min(size, history.left - end)) > 0 and history.failed.sum() < until_failures:
        model = history.model(history.scores())
        elite, niches = _parents(history, model.predict(history.places), np.sqrt(model.feature_importances_))
        exploits = rng.random((count, 1)) < greed
        origins = np.where(exploits, rng.choice(elite, count), rng.choice(niches, count)).repeat(PROPOSALS, 0)
        crossed = exploits.repeat(PROPOSALS, 0) & (rng.random(origins.shape) < 0.3)
        proposals = mutated(np.where(crossed, rng.choice(elite, len(origins)), origins), rng)
        proposals = proposals.reshape(count, PROPOSALS, -1)
        picks = model.predict(proposals.reshape(count * PROPOSALS, -1)).reshape(count, -1).argmin(1)
        # Some go unpicked, and a few anywhere, so that the model's mistakes get corrected.
        lots = rng.random(count)
        chosen = proposals[np.arange(count), np.where(lots < 0.2, 0, picks)]
        history.play(np.where((lots < 0.05)[:, None] | (np.ptp(history.safety) == 0), rng.random(chosen.shape), chosen))


def confirm_worst(history: SearchHistory, episodes: int) -> np.ndarray:
    """The numbers of fresh episodes at the worst place, which had no part in choosing it."""
    scores = history.scores()
    expected = history.model(scores).predict(history.places)
    order = np.r_[scores.argmin(), (scores + 2 * expected).argsort(kind="stable")]
    _, firsts = np.unique(history.places[order], axis=0, return_index=True)
    rivals = history.places[order[np.sort(firsts)][: int(np.clip(episodes // 12, 2, 8))]]
    for _ in range(2):  # the worse half goes on
        played = history.play(rivals, max(episodes // 3 // len(rivals), 1))
        ranking = np.lexsort((history.safety[played].mean(1), history.failed[played].mean(1) < 0.5))
        rivals = rivals[ranking[: max(len(rivals) // 2, 1)]]
    return np.asarray(history.play(rivals[:1], episodes // 3)[0])
