"""Minibatches for a recurrent policy, which hold whole sequences of steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Minibatch(NamedTuple):
    picked: np.ndarray
    """Steps of the flattened rollout, one sequence after another."""
    slots: np.ndarray
    places: np.ndarray
    """Both as in `trunk.Sequences`."""
    starts: np.ndarray
    """Each sequence's first step in the rollout."""


def minibatches(
    first: np.ndarray, longest: int, size: int, epochs: int, rng: np.random.Generator
) -> Iterator[Minibatch]:
    """Each has about `size` steps. A sequence ends with its episode, with the rollout, or after `longest` steps."""
    steps, rows = first.shape
    times = np.arange(steps)[:, None]
    ages = times - np.maximum.accumulate(times * first, axis=0)
    row, time = (ages % longest == 0).T.nonzero()
    all_starts, all_lengths = time * rows + row, np.diff(row * steps + time, append=first.size)
    for _ in range(epochs):
        order = rng.permutation(len(all_starts))
        groups = (all_lengths[order].cumsum() - all_lengths[order]) // size
        for chosen in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
            starts, lengths = all_starts[chosen], all_lengths[chosen]
            sequence, age = (np.arange(lengths.max()) < lengths[:, None]).nonzero()
            slots = np.zeros((lengths.max(), len(chosen)), np.int64)
            slots[age, sequence] = np.arange(len(age))
            yield Minibatch(starts[sequence] + age * rows, slots, age * len(chosen) + sequence, starts)
