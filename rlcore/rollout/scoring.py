"""Rewards from a net, which is far cheaper to ask once for many steps than once for each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rlcore.envs.batch import Observations
from rlcore.envs.spaces import concatenate, map_observations
from rlcore.rollout.episodes import WEIGHT, EpisodeTracker

MOST_NUMBERS = 2_000_000  # of observations in one call

Step = tuple[Observations, np.ndarray, Observations, np.ndarray, np.ndarray]
"""(observations, actions, next observations, terminated, truncated)"""


class LearnedReward(NamedTuple):
    function: Callable[[Observations, np.ndarray, Observations, np.ndarray, np.ndarray], np.ndarray]
    """A `Step` → (n,)"""
    weight: float
    """Its share of what the learner gets. The rest is the environment's own reward."""
    stepwise: bool = False
    """Whether it may change with every call, and so has to be asked at every step."""


class Unscorable(NamedTuple):
    """An episode in which the net gave no finite reward."""

    values: np.ndarray
    seed: int


class RewardBuffer:
    """Steps that the net has not scored yet."""

    def __init__(self, reward: LearnedReward, ledger: EpisodeTracker, width: int) -> None:
        """`width` is the number of numbers in one observation."""
        self._reward, self._ledger = reward, ledger
        self._room = 0 if reward.stepwise else MOST_NUMBERS // max(width * len(ledger.seeds), 1)
        self._steps: list[tuple] = []
        self._rewards: list[tuple[np.ndarray, np.ndarray]] = []
        self._since = 0

    @property
    def is_full(self) -> bool:
        return len(self._steps) > self._room

    def add(self, step: Step, running: np.ndarray, rewards: np.ndarray) -> None:
        """Before the ledger takes the step in. `rewards` is the array that `settle` blends in place."""
        ledger, rows = self._ledger, running.nonzero()[0]
        if not self._steps:
            self._since = len(ledger.finished)
        books = ledger.offset + ledger.numbers, ledger.totals[:, WEIGHT], ledger.values, ledger.seeds
        self._steps.append(map_observations(lambda array: array[rows], (step, *books)))
        self._rewards.append((rewards, rows))

    def settle(self) -> Unscorable | None:
        steps, targets, self._steps, self._rewards = self._steps, self._rewards, [], []
        if not steps:
            return None
        step, numbers, weights, values, seeds = concatenate(steps)
        learned, share = self._reward.function(*step), self._reward.weight
        if (bad := ~np.isfinite(learned)).any():
            return Unscorable(values[bad.argmax()], seeds[bad.argmax()])
        self._ledger.add_learned(numbers, weights * learned, self._since)
        parts = np.split(learned, np.cumsum([len(rows) for _, rows in targets[:-1]], dtype=int))
        for (rewards, rows), part in zip(targets, parts, strict=True):
            rewards[rows] = share * part + (1 - share) * rewards[rows]
        return None
