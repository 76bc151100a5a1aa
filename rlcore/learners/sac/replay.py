"""SAC's replay buffer, which grows by one block in each call of `train` and never changes an earlier block."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlcore.learners.sac.weighting import episode_weights
from rlcore.support.tensor_file import Arrays


class Rows(NamedTuple):
    """The states that were visited, each with the step that led to it. A state is thus stored only once.

    Links between rows are distances, which stay true wherever their block lies. A distance of 0 means no link.
    """

    inputs: np.ndarray
    """The critic's inputs before standardisation, with shape (rows, critic inputs)."""
    actions: np.ndarray
    """The unscaled action that led here, with shape (rows, action size)."""
    rewards: np.ndarray
    terminated: np.ndarray
    back: np.ndarray
    """The distance to the episode's previous state."""
    ahead: np.ndarray
    """The distance to the episode's next state."""
    episodes: np.ndarray
    """The index of the episode among its block's contexts."""


class Windows(NamedTuple):
    """Stretches of up to n steps, each of which gives the critics one target: `returns + discounts · V(reached)`."""

    inputs: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    discounts: np.ndarray
    reached: np.ndarray


class _Block(NamedTuple):
    start: int
    contexts: np.ndarray
    """The context of each of its episodes, with shape (episodes, parameters)."""
    steps: np.ndarray
    """The number of steps that it holds of each episode."""


class Replay:
    """Holds the newest blocks of steps, and draws from them as if the current curriculum had played them all.

    A block is made by `begin_block`, any number of `add` calls, and `end_block`.
    """

    def __init__(self, inputs: int, actions: int) -> None:
        floats = [np.zeros(shape, np.float32) for shape in ((0, inputs), (0, actions), 0)]
        self._rows = Rows._make([*floats, np.zeros(0, bool), *np.zeros((3, 0), np.int32)])
        self._size, self._blocks = 0, list[_Block]()
        self._reach = np.zeros(0)
        """The running sum of the rows' weights."""
        self.steps = 0
        """The number of steps that are stored."""

    @property
    def blocks(self) -> int:
        """The number of finished blocks that are stored."""
        return len(self._blocks)

    @property
    def episodes(self) -> int:
        """The number of episodes that are stored, while a block is open. One that spans blocks counts in each."""
        return sum(len(block.steps) for block in self._blocks) + len(self._contexts)

    def begin_block(self, contexts: np.ndarray, steps: int, capacity: int) -> float:
        """Make room for `steps` more steps, whose contexts will be distributed like the sample `contexts`.

        The oldest blocks are dropped until the new one fits into `capacity` steps. The others are weighted toward
        `contexts`. Return the effective share of the steps: 1 if all weigh the same, and less the more they differ.
        """
        dropped = 0
        while self._blocks and self.steps + steps > capacity:
            self.steps -= int(self._blocks.pop(0).steps.sum())
            dropped = self._blocks[0].start if self._blocks else self._size
        if dropped:
            self._size -= dropped
            for column in self._rows:
                flat, width = column.reshape(-1), column[0].size  # NumPy moves only a flat array without a copy
                flat[: self._size * width] = flat[dropped * width : (dropped + self._size) * width]
            self._blocks = [block._replace(start=block.start - dropped) for block in self._blocks]

        # The sample stands in for the steps to come, so that the curriculum's contexts are always among the stored.
        known = np.concatenate([contexts, *(block.contexts for block in self._blocks)])
        counts = np.concatenate([np.full(len(contexts), steps / len(contexts)), *(x.steps for x in self._blocks)])
        weights = episode_weights(known, counts, contexts)
        firsts = np.cumsum([len(contexts), *(len(block.steps) for block in self._blocks)])[:-1]
        lengths = np.diff([*(block.start for block in self._blocks), self._size])
        held = self._held(0)
        np.cumsum(weights[np.repeat(firsts, lengths) + held.episodes] * (held.back > 0), out=self._reach[: self._size])
        self._new_weight, self._start = float(weights[: len(contexts)].mean()), self._size
        self._contexts: list[np.ndarray] = []
        self._current: np.ndarray | None = None
        """The row of each environment's state."""
        return float((counts @ weights) ** 2 / (counts @ weights**2) / counts.sum())

    def begin_episodes(self, first: np.ndarray, inputs: np.ndarray, contexts: np.ndarray) -> None:
        """Store the states from which the environments marked in `first` go on. A block's first call takes them all."""
        if self._current is None:
            self._current, first = np.zeros(len(first), np.int64), np.ones(len(first), bool)
        if count := int(first.sum()):
            episodes = len(self._contexts) + np.arange(count)
            self._current[first] = self._append(Rows._make([inputs[first], *np.zeros((5, 1)), episodes]), 0)
            self._contexts.extend(contexts[first].astype(np.float32))

    def add(self, actions: np.ndarray, rewards: np.ndarray, terminated: np.ndarray, reached: np.ndarray) -> None:
        """Store one step of every environment."""
        before = self._current
        assert before is not None
        distances = self._size + np.arange(len(before)) - before
        rows = Rows(reached, actions, rewards, terminated, distances, np.zeros(1), self._rows.episodes[before])
        self._current = self._append(rows, self._new_weight)
        self._rows.ahead[before] = distances
        self.steps += len(before)

    def end_block(self) -> None:
        """Close the block. Its episodes end here without a terminal state, so windows bootstrap at their last rows."""
        if self._contexts:
            self._close(self._start, np.array(self._contexts))

    def draw(self, count: int, span: int, gamma: float, rng: np.random.Generator) -> Windows:
        """Return `count` random windows of `span` steps, or of fewer where their episode or their block ends."""
        rows, reach = self._rows, self._reach[: self._size]
        firsts = last = reach.searchsorted(rng.random(count) * reach[-1], "right")
        returns, discounts = rows.rewards[firsts], np.full(count, gamma, np.float32)
        for _ in range(span - 1):
            ahead = rows.ahead[last]
            last = last + ahead
            returns += (ahead > 0) * discounts * rows.rewards[last]
            discounts[ahead > 0] *= gamma
        discounts[rows.terminated[last]] = 0
        return Windows(
            rows.inputs[firsts - rows.back[firsts]], rows.actions[firsts], returns, discounts, rows.inputs[last]
        )

    def newest_block(self) -> Arrays:
        """Return the last finished block as arrays, which are only valid until the next `begin_block`."""
        return self._held(self._blocks[-1].start)._asdict() | {"contexts": self._blocks[-1].contexts}

    def load_block(self, arrays: Arrays) -> None:
        """Append a block that `newest_block` returned."""
        start = self._size
        self._append(Rows(*(arrays[name] for name in Rows._fields)), 0)
        self._close(start, arrays["contexts"])
        self.steps += int(self._blocks[-1].steps.sum())

    def _close(self, start: int, contexts: np.ndarray) -> None:
        held = self._held(start)
        self._blocks.append(_Block(start, contexts, np.bincount(held.episodes, held.back > 0, len(contexts))))

    def _held(self, start: int) -> Rows:
        return Rows(*(column[start : self._size] for column in self._rows))

    def _append(self, rows: Rows, weight: float) -> np.ndarray:
        start, end = self._size, self._size + len(rows.inputs)
        if end > len(self._reach):
            *columns, self._reach = _enlarged([*self._rows, self._reach], start, 2 * end)
            self._rows = Rows(*columns)
        for column, values in zip(self._rows, rows, strict=True):
            column[start:end] = values
        self._reach[start:end] = (self._reach[start - 1] if start else 0) + weight * np.arange(1, end - start + 1)
        self._size = end
        return np.arange(start, end)


def _enlarged(columns: Sequence[np.ndarray], used: int, size: int) -> list[np.ndarray]:
    """Return copies with `size` rows. The unused ones take no memory until they are written."""
    larger = [np.zeros((size, *column.shape[1:]), column.dtype) for column in columns]
    for new, old in zip(larger, columns, strict=True):
        new[:used] = old[:used]
    return larger
