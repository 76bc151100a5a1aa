"""Episodes that are under way between two iterations. Replaying its seed and actions restores an episode."""

from typing import NamedTuple

import numpy as np

from rlcore.envs.batch import Batch, RawObservation
from rlcore.policies.observer import Observer
from rlcore.rollout.info_metrics import InfoAccumulator


class PartialEpisodes(NamedTuple):
    """One episode for each row."""

    contexts: np.ndarray
    seeds: np.ndarray
    totals: np.ndarray
    """The collector's, whose column 2 is the length so far."""
    actions: np.ndarray
    """(steps of the longest, rows, ...). A shorter episode took only the last ones."""

    def fingerprint(self) -> bytes:
        return b"".join(array.tobytes() for array in self)


class EnvSnapshot(NamedTuple):
    """Where a batch stands in those episodes."""

    seen: RawObservation
    history: np.ndarray
    running: np.ndarray
    """False where an episode ended while it was replayed, in an environment that does not repeat itself."""
    info: InfoAccumulator


def replay(
    batch: Batch, observer: Observer, episodes: PartialEpisodes, values: np.ndarray, info: InfoAccumulator
) -> EnvSnapshot:
    """Each row is reset so late that all reach the present together."""
    begins = len(episodes.actions) - episodes.totals[:, 2]
    history, running = observer.blank_history(batch.size), np.zeros(batch.size, bool)
    batch.halt()
    for step in range(len(episodes.actions) + 1):
        if (first := begins == step).any():
            seen = batch.reset(first, values, episodes.seeds)
            running |= first
        if step < len(episodes.actions):
            history = observer.history_after(observer.view(seen, history, None, first), episodes.actions[step])
            seen, _, terminated, truncated, _, _, metrics = batch.step(episodes.actions[step])
            if metrics:
                info.add(metrics, running)
            running &= ~(terminated | truncated)
    return EnvSnapshot(seen, history, running, info)
