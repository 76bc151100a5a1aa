"""Continuing unfinished episodes in the next training iteration, even after the process has been restarted.

A simulator's state is never saved. An episode is restored by replaying its actions from its seed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlcore.envs.batch import Batch, RawObservation
from rlcore.policies.observer import Observer
from rlcore.rollout.info_metrics import InfoAccumulator


class PartialEpisodes(NamedTuple):
    """The unfinished episode of each environment, as a checkpoint stores it."""

    contexts: np.ndarray
    """The context of each episode, with shape (envs, parameters)."""
    seeds: np.ndarray
    """The seed of each episode, with shape (envs,)."""
    totals: np.ndarray
    """A copy of `EpisodeTracker.totals`, with shape (envs, 5). Column 2 is each episode's length so far."""
    actions: np.ndarray
    """The actions, with shape (length of the longest episode, envs, ...). A shorter episode took only the last ones."""

    def fingerprint(self) -> bytes:
        """Return bytes that are equal for two instances only if they describe the same episodes."""
        return b"".join(array.tobytes() for array in self)

    def of(self, envs: slice) -> "PartialEpisodes":
        """Return the episodes of some of the environments."""
        begins = len(self.actions) - int(self.totals[envs, 2].max())
        return PartialEpisodes(self.contexts[envs], self.seeds[envs], self.totals[envs], self.actions[begins:, envs])

    @staticmethod
    def join(parts: Sequence["PartialEpisodes"]) -> "PartialEpisodes":
        """Return the episodes of all `parts`, one after another."""
        longest = max(len(part.actions) for part in parts)
        # A shorter episode has not begun at the earlier steps, but its environment needs a valid action all the same.
        actions = [part.actions[np.maximum(np.arange(-longest, 0) + len(part.actions), 0)] for part in parts]
        columns = zip(*(part[:3] for part in parts), strict=True)
        contexts, seeds, totals = map(np.concatenate, columns)
        return PartialEpisodes(contexts, seeds, totals, np.concatenate(actions, axis=1))


class EnvSnapshot(NamedTuple):
    """The state that a collector needs in order to continue `PartialEpisodes` in a batch that is already in them."""

    seen: RawObservation
    """The current observations."""
    history: np.ndarray
    """The observer's history of earlier observations and actions."""
    running: np.ndarray
    """A mask of shape (envs,). It is False where a non-deterministic episode ended during the replay."""
    info: InfoAccumulator
    """The running totals of the user's metrics."""


def replay(
    batch: Batch, observer: Observer, episodes: PartialEpisodes, values: np.ndarray, info: InfoAccumulator
) -> EnvSnapshot:
    """Bring `batch` to the current step of `episodes` by replaying their actions, and return its state.

    `values` has the physical parameter values, with shape (envs, parameters). Shorter episodes are reset later, so that
    all reach their current step together. The replayed steps' metrics are added to `info`.
    """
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
