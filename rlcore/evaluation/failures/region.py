"""From some failures to the extent of their region, and to the point of it that is nearest to the nominal values."""

import numpy as np

from rlcore.evaluation.failures.descent import generation_size, mutated
from rlcore.evaluation.failures.history import SearchHistory

REPLAYS = 4


def spread(history: SearchHistory, episodes: int) -> None:
    """Redraw one parameter of a failure at a time, and with it those that have not mattered so far."""
    rng, dimensions, end = history.rng, history.box.dimensions, history.left - episodes
    tried, escaped = np.zeros((2, dimensions))
    pool = np.unique(history.places[history.failed], axis=0)
    while (count := min(generation_size(episodes), history.left - end)) > 0:
        rates = (escaped + 0.5) / (tried + 1)
        idle = (tried >= 4) & (rates < min(rates.min() + 0.1, 0.2))
        chosen = (np.arange(count) + int(tried.sum())) % dimensions
        redrawn = (np.arange(dimensions) == chosen[:, None]) | (idle & (rng.random((count, dimensions)) < 0.7))
        (played,) = history.play(np.where(redrawn, rng.random(redrawn.shape), rng.choice(pool, count))).T
        np.add.at(tried, chosen, 1)
        np.add.at(escaped, chosen, ~history.failed[played])
        # The newest are the best mixed.
        pool = np.vstack([pool[rng.permutation(len(pool))[:count]], history.places[played[history.failed[played]]]])


def nearest_failure(history: SearchHistory, nominal: np.ndarray, known: np.ndarray, episodes: int) -> np.ndarray | None:
    """The numbers of fresh episodes at the nearest place that fails at least half of them. `known` is one that does."""
    rng, end, final = history.rng, history.left - episodes, max(episodes // 12, REPLAYS)

    def distances(places: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(places - nominal, axis=-1))

    def challenge(places: np.ndarray) -> None:
        """The nearest that fails again and again takes over."""
        places = np.unique(places[distances(places) < distances(holders[-1])], axis=0)
        if len(places := places[distances(places).argsort()[: min(2, (history.left - end - 2 * final) // REPLAYS)]]):
            played = history.play(places, REPLAYS)
            holders.extend(places[history.failed[played].mean(1) > 0.5][:1])

    holders, size = [known], max(episodes // 12, 4)
    challenge(nominal[None])
    challenge(history.places[history.failed])
    while history.left - end - 2 * final >= size + REPLAYS and distances(holders[-1]):
        # Toward the nominal values in some parameters, perhaps all the way, and anywhere in others.
        pulls = rng.choice([0, 0, 0.1, 0.3, 1], (size * 30, len(known))) * rng.choice([0.3, 1], (size * 30, 1))
        proposals = holders[-1] + pulls * (nominal - holders[-1])
        proposals = np.where(rng.random(pulls.shape) < 0.3, mutated(proposals, rng, 0.01, 0.15), proposals)
        gains = 1 - distances(proposals) / distances(holders[-1])
        chances = history.model(history.failed * 1.0).predict(proposals)
        worth = np.where(gains > 0, gains * (chances**3 + 1e-4) * rng.random(len(gains)), gains)
        (played,) = history.play(proposals[np.argsort(-worth)[:size]]).T
        challenge(history.places[played[history.failed[played]]])
    for place in holders[:-3:-1]:
        (played,) = history.play(place[None], final)
        if history.failed[played].mean() >= 0.5:
            return np.asarray(played)
    return None
