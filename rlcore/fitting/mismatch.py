"""Replays log segments in the simulator, and measures how far the replays are from the measurements."""

from dataclasses import replace
from typing import Self

import numpy as np

from rlcore.fitting.limbs import packed
from rlcore.fitting.replay import Replayer, Replays
from rlcore.fitting.segments import Segments
from rlcore.fitting.state_layout import StateLayout, wrapped

LOST = 30  # the error assigned to a replay that diverged, in units of `Mismatch.motion`
NUDGE = 1e-3
GLANCE_SECONDS = 0.1
REPLAYS_AT_ONCE = 1000


class Mismatch:
    """The objective of a fit: the errors between some log segments and their replays in the simulator.

    Errors have shape (..., segments, samples, entries), where an entry is one number of the state. They are divided by
    `motion`, each entry's typical change over a segment, and are 0 where nothing was measured.

    `lead` is the number of earlier actions that are played before each segment to fill delays and filters. `present` is
    a mask of the measured samples, and `logged` of the entries that are measured at all.
    """

    def __init__(
        self, replayer: Replayer, segments: Segments, lead: int, layout: StateLayout, motion: np.ndarray | None = None
    ) -> None:
        self.replayer, self.segments, self._lead, self._layout = replayer, segments, lead, layout
        self.free_parameters, self.present = replayer.free_parameters, ~np.isnan(segments.seen)
        self.logged = self.present.any((0, 1))
        squares = np.nan_to_num(segments.seen - segments.starts[:, None]) ** 2
        if motion is None:
            motion = np.sqrt(squares.sum((0, 1)) / np.maximum(self.present.sum((0, 1)), 1))
            motion = np.where(self.logged, np.maximum(motion, 1e-4 * motion.max() or 1), 1)
        self.motion: np.ndarray = motion
        self.liveliness = np.sqrt((squares / motion**2).sum((1, 2)) / np.maximum(self.present.sum((1, 2)), 1))
        """How much the state moves in each segment, with shape (segments,). The average is about 1."""

    def only(self, chosen: np.ndarray) -> Self:
        """Return the same objective for only the segments that the indices or mask `chosen` select."""
        return type(self)(self.replayer, self.segments[chosen], self._lead, self._layout, self.motion)

    def with_actions(self, actions: np.ndarray) -> Self:
        """Return the same objective with other actions, with shape (segments, lead + steps, action entries)."""
        return type(self)(self.replayer, replace(self.segments, actions=actions), self._lead, self._layout, self.motion)

    def with_noise(self, noise: np.ndarray, rng: np.random.Generator) -> Self:
        """Return the same objective with white noise on all readings, of deviations `noise` with shape (entries,)."""
        starts, seen = (x + noise * rng.standard_normal(x.shape) for x in (self.segments.starts, self.segments.seen))
        noisier = replace(self.segments, starts=starts, seen=seen)
        return type(self)(self.replayer, noisier, self._lead, self._layout, self.motion)

    def telling(self, count: int) -> np.ndarray:
        """Return the indices of about `count` segments from all over the logs, favouring those with much motion."""
        if len(self.segments) <= count:
            return np.arange(len(self.segments))
        reached = np.cumsum(np.minimum(self.liveliness, 1.5) + 1e-3)
        return np.unique(reached.searchsorted((np.arange(count) + 0.5) / count * reached[-1]))

    def predictions(self, values: np.ndarray, starts: np.ndarray, steps: int | None = None) -> np.ndarray:
        """Return the simulated states at the logged sample times, with shape (cases, segments, samples, entries).

        `values` holds physical parameters, with shape (cases, parameters), and `starts` holds start states, with shape
        (cases, segments, entries). Either may have a single case, which is broadcast. If `steps` is given, only that
        many steps are simulated, and later samples are NaN.
        """
        cases, limbs = max(len(values), len(starts)), self.replayer.limbs
        values, starts = (np.broadcast_to(x, (cases, *x.shape[1:])) for x in (values, starts))
        if limbs is None or cases == 1:
            return self._replayed(values, starts, steps)
        values, starts, sources = packed(limbs.of_entries, self.replayer.limbs_of_columns(), values, starts)
        return np.take_along_axis(self._replayed(values, starts, steps), sources[:, None, None], 0)

    def _replayed(self, values: np.ndarray, starts: np.ndarray, steps: int | None) -> np.ndarray:
        segments, count, cases, angles = self.segments, len(self.segments), len(values), self._layout.angles
        actions = segments.actions[:, : steps and self._lead + steps]
        last = actions.shape[1] - self._lead - 1
        before = np.minimum(segments.at, last).astype(int)
        share = np.where(segments.at < last + 1.6, segments.at - before, np.nan)[..., None]
        result = np.empty((cases * count, *segments.seen.shape[1:]))
        for replays in np.array_split(np.arange(cases * count), -(-cases * count // REPLAYS_AT_ONCE)):
            case, segment = np.divmod(replays, count)
            seeds = (segments.begins[segment] / self.replayer.dt).astype(np.int64)
            logged = segments.logged_values[segment], segments.powered[segment, : actions.shape[1]]
            chosen = Replays(values[case], starts[case, segment], actions[segment], seeds, *logged)
            states = self.replayer.run(chosen, self._lead)
            moves = np.diff(states[..., angles], axis=1)  # unwrap angles, which the simulator may have wrapped
            states[:, 1:, angles] += np.cumsum(np.where(np.abs(moves) > np.pi, wrapped(moves) - moves, 0), 1)
            first, second = (states[np.arange(len(replays))[:, None], before[segment] + x] for x in (0, 1))
            result[replays] = first + share[segment] * (second - first)
        return result.reshape(cases, *segments.seen.shape)

    def errors(self, points: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Return the scaled replay errors, with shape (cases, segments, samples, entries).

        `points` holds parameters scaled to [0, 1], with shape (cases, parameters). `starts` holds start states, with
        shape (cases, segments, entries).
        """
        errors = (self.predictions(self.free_parameters.values(points), starts) - self.segments.seen) / self.motion
        return np.where(self.present, np.nan_to_num(errors, nan=LOST).clip(-LOST, LOST), 0)

    def cost(self, errors: np.ndarray) -> np.ndarray:
        """Reduce errors with shape (..., segments, samples, entries) to a cost with shape (...).

        The cost is the mean over state entries of the logarithm of their mean absolute error, so it needs no weights
        between entries.
        """
        means = np.abs(errors).sum((-3, -2))[..., self.logged] / self.present.sum((0, 1))[self.logged]
        return np.asarray(np.log(means + 1e-6).mean(-1))

    def nudged(self, starts: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Return start states for finite differences, with shape (1 + len(entries), segments, all entries).

        The first case is `starts` itself. Each further case shifts one of `entries` by `NUDGE` times its typical
        motion.
        """
        return starts + np.vstack([np.zeros_like(self.motion), np.diag(NUDGE * self.motion)[entries]])[:, None]

    def logged_starts(self, values: np.ndarray, horizon: int | None = None) -> np.ndarray:
        """Return each segment's logged start state, with shape (segments, entries).

        Entries that no log has, such as velocities, are estimated by replays with the physical parameters `values`,
        from the first fifth of each segment or of `horizon` steps, but from at most `GLANCE_SECONDS`.
        """
        segments = self.segments
        starts = np.where(np.isnan(segments.starts), self.replayer.home, segments.starts)
        hidden = np.flatnonzero(~self.logged)
        if not len(hidden):
            return starts
        third_sample = np.quantile(segments.at[:, min(2, segments.at.shape[1] - 1)], 0.9)
        glance = min((horizon or segments.at.max()) / 5, GLANCE_SECONDS / self.replayer.dt)
        steps = max(int(np.ceil(max(glance, third_sample) - 0.1)), 1)
        within = np.where((segments.at <= steps + 0.5)[..., None], segments.seen - starts[:, None], np.nan)
        seconds = segments.at[..., None] * self.replayer.dt * ~np.isnan(within)
        rates = np.nansum(within * seconds, 1) / np.maximum(np.square(seconds).sum(1), 1e-12)
        for position, velocity in self._layout.rate_of.items():
            if self.logged[position] and not self.logged[velocity]:
                starts[:, velocity] = rates[:, position]
        best, least = starts.copy(), np.full(len(starts), np.inf)
        for is_last in (False, False, True):
            tried = starts[None] if is_last else self.nudged(starts, hidden)
            predicted = self.predictions(values[None], tried, steps) / self.motion
            errors = (predicted[0] - segments.seen / self.motion).reshape(len(segments), -1, 1)
            # Where friction holds a joint, its velocity seems to have no effect, and a step would be far too long.
            losses = np.where(np.isnan(errors).all((1, 2)), np.inf, np.nansum(errors**2, (1, 2)))
            is_sound = losses < least + 1  # an error as large as the whole motion
            best[is_sound], least = starts[is_sound], np.minimum(least, losses)
            if not is_last:
                slopes = ((predicted[1:] - predicted[0]) / NUDGE).reshape(len(hidden), len(segments), -1)
                slopes = np.nan_to_num(slopes.transpose(1, 2, 0)) * ~np.isnan(errors)
                gram = slopes.mT @ slopes
                damping = (1e-4 * np.trace(gram, axis1=1, axis2=2) + 1e-12)[:, None, None] * np.eye(len(hidden))
                starts[:, hidden] -= np.linalg.solve(gram + damping, slopes.mT @ np.nan_to_num(errors))[..., 0]
        return best
