"""How far replays of some pieces end up from what was measured."""

from dataclasses import replace
from typing import Self

import numpy as np

from rlcore.fitting.replay import Replayer
from rlcore.fitting.segments import Segments
from rlcore.fitting.state_layout import wrapped

LOST = 30  # the error of a replay that broke down, in typical motions
NUDGE = 1e-3
ROWS_AT_ONCE = 1000


class Mismatch:
    """Errors are (pieces, samples, entries), in each entry's typical motion over a piece, and 0 where unmeasured."""

    def __init__(
        self, replayer: Replayer, pieces: Segments, lead: int, angles: np.ndarray, motion: np.ndarray | None = None
    ) -> None:
        self.replayer, self.pieces, self._lead, self._angles = replayer, pieces, lead, angles
        self.unknowns, self.present = replayer.unknowns, ~np.isnan(pieces.seen)
        self.logged = self.present.any((0, 1))
        squares = np.nan_to_num(pieces.seen - pieces.starts[:, None]) ** 2
        if motion is None:
            motion = np.sqrt(squares.sum((0, 1)) / np.maximum(self.present.sum((0, 1)), 1))
            motion = np.where(self.logged, np.maximum(motion, 1e-4 * motion.max() or 1), 1)
        self.motion: np.ndarray = motion
        self.liveliness = np.sqrt((squares / motion**2).sum((1, 2)) / np.maximum(self.present.sum((1, 2)), 1))
        """(pieces,), about 1 on average."""

    def only(self, chosen: np.ndarray) -> Self:
        return type(self)(self.replayer, self.pieces[chosen], self._lead, self._angles, self.motion)

    def with_actions(self, actions: np.ndarray) -> Self:
        return type(self)(self.replayer, replace(self.pieces, actions=actions), self._lead, self._angles, self.motion)

    def telling(self, count: int) -> np.ndarray:
        """About so many pieces, from all over the logs, and more of them where much happens."""
        if len(self.pieces) <= count:
            return np.arange(len(self.pieces))
        reached = np.cumsum(np.minimum(self.liveliness, 1.5) + 1e-3)
        return np.unique(reached.searchsorted((np.arange(count) + 0.5) / count * reached[-1]))

    def predictions(self, values: np.ndarray, starts: np.ndarray, steps: int | None = None) -> np.ndarray:
        """(cases, pieces, samples, entries), for `values` (cases, parameters) and `starts` (cases, pieces, entries).

        Either may be one case for all. Samples past `steps` are NaN.
        """
        pieces, count = self.pieces, len(self.pieces)
        cases = max(len(values), len(starts))
        values, starts = (np.broadcast_to(x, (cases, *x.shape[1:])) for x in (values, starts))
        actions = pieces.actions[:, : steps and self._lead + steps]
        last = actions.shape[1] - self._lead - 1
        before = np.minimum(pieces.at, last).astype(int)
        share = np.where(pieces.at < last + 1.6, pieces.at - before, np.nan)[..., None]
        result = np.empty((cases * count, *pieces.seen.shape[1:]))
        for rows in np.array_split(np.arange(cases * count), -(-cases * count // ROWS_AT_ONCE)):
            case, piece = np.divmod(rows, count)
            seeds = (pieces.begins[piece] / self.replayer.dt).astype(np.int64)
            states = self.replayer.run(values[case], starts[case, piece], actions[piece], self._lead, seeds)
            moves = np.diff(states[..., self._angles], axis=1)  # the simulator may wrap them
            states[:, 1:, self._angles] += np.cumsum(np.where(np.abs(moves) > np.pi, wrapped(moves) - moves, 0), 1)
            first, second = (states[np.arange(len(rows))[:, None], before[piece] + x] for x in (0, 1))
            result[rows] = first + share[piece] * (second - first)
        return result.reshape(cases, *pieces.seen.shape)

    def errors(self, points: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """With a leading axis of cases, as `predictions` has."""
        errors = (self.predictions(self.unknowns.values(points), starts) - self.pieces.seen) / self.motion
        return np.where(self.present, np.nan_to_num(errors, nan=LOST).clip(-LOST, LOST), 0)

    def cost(self, errors: np.ndarray) -> np.ndarray:
        """The mean logarithm of each column's mean error, which needs no weights between the columns."""
        means = np.abs(errors).sum((-3, -2))[..., self.logged] / self.present.sum((0, 1))[self.logged]
        return np.asarray(np.log(means + 1e-6).mean(-1))

    def nudged(self, starts: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """(1 + entries, pieces, all entries): as they are, and with each of `entries` moved by `NUDGE` motions."""
        return starts + np.vstack([np.zeros_like(self.motion), np.diag(NUDGE * self.motion)[entries]])[:, None]

    def logged_starts(self, values: np.ndarray) -> np.ndarray:
        """With the entries that no log has, such as velocities, estimated from the first fifth of each piece."""
        pieces = self.pieces
        starts = np.where(np.isnan(pieces.starts), self.replayer.home, pieces.starts)
        hidden = np.flatnonzero(~self.logged)
        if not len(hidden):
            return starts
        third_sample = np.quantile(pieces.at[:, min(2, pieces.at.shape[1] - 1)], 0.9)
        steps = max(int(np.ceil(max(pieces.at.max() / 5, third_sample) - 0.1)), 1)
        for _ in range(2):
            predicted = self.predictions(values[None], self.nudged(starts, hidden), steps) / self.motion
            errors = (predicted[0] - pieces.seen / self.motion).reshape(len(pieces), -1, 1)
            slopes = ((predicted[1:] - predicted[0]) / NUDGE).reshape(len(hidden), len(pieces), -1).transpose(1, 2, 0)
            slopes = np.nan_to_num(slopes) * ~np.isnan(errors)
            gram = slopes.mT @ slopes
            damping = (1e-4 * np.trace(gram, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.eye(len(hidden))
            starts[:, hidden] -= np.linalg.solve(gram + damping, slopes.mT @ np.nan_to_num(errors))[..., 0]
        return starts
