"""The DQN's replay buffer. It stores both states of each transition, so that no entry depends on its neighbour."""

from typing import NamedTuple

import numpy as np

from rlcore.support.tensor_file import Arrays


class ReplayBatch(NamedTuple):
    """A batch of n transitions."""

    states: np.ndarray
    """The encoded states, with shape (n, history, width)."""
    actions: np.ndarray
    """The index of the choice in each part of the action, with shape (n, parts)."""
    rewards: np.ndarray
    """The rewards, with shape (n,)."""
    terminated: np.ndarray
    """True where the next state is terminal, with shape (n,)."""
    next_states: np.ndarray
    """The encoded next states, with shape (n, history, width)."""
    next_masks: np.ndarray
    """True for the choices that are available in the next state, with shape (n, choices)."""

    def take(self, rows: np.ndarray | slice) -> "ReplayBatch":
        """Return the transitions at the indices `rows`."""
        return ReplayBatch(*(column[rows] for column in self))


class Replay:
    """A ring buffer that holds the latest `capacity` transitions. `size` is the number that it holds now."""

    def __init__(self, capacity: int, state_shape: tuple[int, int], state_type: type, choices: np.ndarray) -> None:
        self.size = self._next = 0
        self._ring = ReplayBatch(
            states=np.zeros((capacity, *state_shape), state_type),
            actions=np.zeros((capacity, len(choices)), np.int64),
            rewards=np.zeros(capacity, np.float32),
            terminated=np.zeros(capacity, bool),
            next_states=np.zeros((capacity, *state_shape), state_type),
            next_masks=np.zeros((capacity, choices.sum()), bool),
        )

    def add(self, transitions: ReplayBatch) -> None:
        """Append `transitions`. Once the buffer is full, they replace the oldest ones."""
        capacity, count = len(self._ring.rewards), len(transitions.rewards)
        slots = (self._next + np.arange(count)) % capacity
        for column, values in zip(self._ring, transitions, strict=True):
            column[slots] = values
        self._next, self.size = (self._next + count) % capacity, min(self.size + count, capacity)

    def draw(self, count: int, priority: float, keep_non_terminal: float, rng: np.random.Generator) -> ReplayBatch:
        """Return `count` random transitions, drawn with replacement.

        With probability `priority`, a draw comes from the transitions with a positive reward. A transition that is not
        terminal is kept with probability `keep_non_terminal`, and otherwise drawn again.
        """
        rewarded = np.flatnonzero(self._ring.rewards[: self.size] > 0)
        kept = np.zeros(0, np.int64)
        while len(kept) < count:
            slots = rng.integers(self.size, size=count)
            if len(rewarded):
                slots = np.where(rng.random(count) < priority, rewarded[rng.integers(len(rewarded), size=count)], slots)
            kept = np.append(kept, slots[self._ring.terminated[slots] | (rng.random(count) < keep_non_terminal)])
        return self._ring.take(kept[:count])

    def save(self) -> Arrays:
        """Return a copy of the stored transitions and the write position, without the states' trailing padding."""
        arrays = self._ring.take(slice(self.size))._asdict()
        for name in ("states", "next_states"):  # mostly padding, for text
            used = np.flatnonzero(arrays[name].any(axis=(0, 1)))
            arrays[name] = arrays[name][:, :, : used.max(initial=0) + 1]
        return {name: array.copy() for name, array in arrays.items()} | {"next": np.array(self._next)}

    def load(self, arrays: Arrays) -> None:
        """Fill a new buffer from the arrays that `save` returned. Its capacity must be enough to hold them."""
        for name, column in self._ring._asdict().items():
            column[tuple(map(slice, arrays[name].shape))] = arrays[name]
        self.size, capacity = len(arrays["rewards"]), len(self._ring.rewards)
        self._next = int(arrays["next"]) % capacity if self.size == capacity else self.size
