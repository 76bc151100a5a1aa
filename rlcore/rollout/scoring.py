"""Computing a learned reward for many steps at once, which is much cheaper than calling the reward net each step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlcore.envs.batch import Observations
from rlcore.envs.spaces import concatenate, map_observations
from rlcore.rollout.episodes import WEIGHT, EpisodeTracker

MOST_NUMBERS = 2_000_000  # the most observation entries that go to the reward net in one call

Step = tuple[Observations, np.ndarray, Observations, np.ndarray, np.ndarray]
"""A batch of transitions: observations, actions, next observations, terminated and truncated, each of length n."""


class LearnedReward(NamedTuple):
    """A reward net that replaces, or is blended with, the environment's own reward."""

    function: Callable[[Observations, np.ndarray, Observations, np.ndarray, np.ndarray], np.ndarray]
    """Takes the five arrays of a `Step`, and returns rewards of shape (n,)."""
    weight: float
    """The learned reward's share of what the learner gets, from 0 to 1. The rest is the environment's own reward."""
    stepwise: bool = False
    """Whether each call may change the net, as running statistics do. It must then be called once for each step."""


class Unscorable(NamedTuple):
    """Identifies an episode in which the reward net gave a non-finite reward, by its parameter values and seed."""

    values: np.ndarray
    seed: int


class RewardBuffer:
    """Holds the transitions that the reward net has not scored yet, and later fills in their rewards."""

    def __init__(self, reward: LearnedReward, tracker: EpisodeTracker, width: int) -> None:
        """`width` is the number of entries in one observation, which limits how many steps the buffer holds."""
        self._reward, self._tracker = reward, tracker
        self._capacity = 0 if reward.stepwise else MOST_NUMBERS // max(width * len(tracker.seeds), 1)
        self._steps: list[tuple] = []
        self._rewards: list[tuple[np.ndarray, np.ndarray]] = []
        self._since = 0

    @property
    def is_full(self) -> bool:
        """Whether `settle` should be called before another step is added."""
        return len(self._steps) > self._capacity

    def add(self, step: Step, running: np.ndarray, rewards: np.ndarray) -> None:
        """Store one step of the `running` environments. Call this before the tracker accumulates that step.

        `rewards` has shape (envs,) and holds the environment's own rewards. `settle` will change it in place.
        """
        tracker, envs = self._tracker, running.nonzero()[0]
        if not self._steps:
            self._since = len(tracker.finished)
        tracked = tracker.offset + tracker.numbers, tracker.totals[:, WEIGHT], tracker.values, tracker.seeds
        self._steps.append(map_observations(lambda array: array[envs], (step, *tracked)))
        self._rewards.append((rewards, envs))

    def settle(self) -> Unscorable | None:
        """Score the stored steps, blend the results into their reward arrays, and add them to the learned returns.

        Return None, or the first episode with a non-finite learned reward, in which case nothing is updated.
        """
        steps, targets, self._steps, self._rewards = self._steps, self._rewards, [], []
        if not steps:
            return None
        step, numbers, weights, values, seeds = concatenate(steps)
        learned, share = self._reward.function(*step), self._reward.weight
        if (bad := ~np.isfinite(learned)).any():
            return Unscorable(values[bad.argmax()], seeds[bad.argmax()])
        self._tracker.add_learned(numbers, weights * learned, self._since)
        parts = np.split(learned, np.cumsum([len(envs) for _, envs in targets[:-1]], dtype=int))
        for (rewards, envs), part in zip(targets, parts, strict=True):
            rewards[envs] = share * part + (1 - share) * rewards[envs]
        return None
