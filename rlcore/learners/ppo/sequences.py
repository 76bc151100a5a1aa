"""Splitting a rollout into minibatches of whole sequences, for backpropagation through time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Minibatch(NamedTuple):
    """The indices that select one minibatch of sequences from a rollout that is flattened in time order."""

    picked: np.ndarray
    """The index of each step in the flattened rollout, one sequence after another, with shape (steps,)."""
    slots: np.ndarray
    """The index in `picked` of each sequence's steps, with shape (longest, sequences). Padding is 0."""
    places: np.ndarray
    """The index of each picked step in the flattened `slots`, with shape (steps,)."""
    starts: np.ndarray
    """The index of each sequence's first step in the flattened rollout, with shape (sequences,)."""


def minibatches(
    first: np.ndarray, longest: int, size: int, epochs: int, rng: np.random.Generator
) -> Iterator[Minibatch]:
    """Yield shuffled minibatches of about `size` steps, which cover the rollout once in each epoch.

    `first` has shape (time, envs), and is True where an episode begins. A sequence ends with its episode, with the
    rollout, or after `longest` steps.
    """
    steps, envs = first.shape
    times = np.arange(steps)[:, None]
    ages = times - np.maximum.accumulate(times * first, axis=0)
    env, time = (ages % longest == 0).T.nonzero()
    all_starts, all_lengths = time * envs + env, np.diff(env * steps + time, append=first.size)
    for _ in range(epochs):
        order = rng.permutation(len(all_starts))
        groups = (all_lengths[order].cumsum() - all_lengths[order]) // size
        for chosen in np.split(order, np.flatnonzero(np.diff(groups)) + 1):
            starts, lengths = all_starts[chosen], all_lengths[chosen]
            sequence, age = (np.arange(lengths.max()) < lengths[:, None]).nonzero()
            slots = np.zeros((lengths.max(), len(chosen)), np.int64)
            slots[age, sequence] = np.arange(len(age))
            yield Minibatch(starts[sequence] + age * envs, slots, age * len(chosen) + sequence, starts)
