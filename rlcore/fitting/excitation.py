"""Designs a motion to record next, which narrows what the logs so far leave open.

The motion grows a piece at a time. Several random pieces are simulated from where the last one ended, and each limb
keeps the one that most shrinks the parameters' variances, as the Fisher information predicts them.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlcore.errors import InputError
from rlcore.fitting.limbs import SHARED, find_limbs, packed, touching_trees
from rlcore.fitting.replay import Replayer, Replays
from rlcore.fitting.state_layout import idle_action

PIECE_SECONDS, CANDIDATES = 1.0, 12
SLOWEST, FASTEST = 0.15, 4.0  # in Hz
STEEPEST = 12.0  # an action moves by at most this many amplitudes in a second
MARGIN = 0.05  # the share of a joint's range that is kept clear at each end
DOUBTED = 4  # draws of the parameters under which a piece must be safe too
STEP, SAMPLES = 0.01, 25


class Designer:
    """Designs motions for a replayer whose free parameters are known as far as `samples`, in physical values, show.

    `size` is the largest amplitude, as a share of half of each action's range.
    """

    def __init__(self, replayer: Replayer, samples: np.ndarray, size: float, rng: np.random.Generator) -> None:
        if not replayer.actions.continuous:
            raise InputError("A motion can only be designed for continuous actions.")
        self._replayer, self._rng, free = replayer, rng, replayer.free_parameters
        self._steps, self._lead = max(round(PIECE_SECONDS / replayer.dt), 5), replayer.longest_delay
        self._centre, self._low, self._high, self._limits = _room(replayer, size)
        points = free.points(samples)
        self._prior = np.atleast_2d(np.cov(points[:, free.smooth].T)) + 1e-8 * np.eye(free.smooth.sum())
        middle = np.median(points, 0)
        self._moves = np.where(middle > 0.5, -STEP, STEP)[free.smooth]
        nudged = middle + np.eye(len(middle))[free.smooth] * self._moves[:, None]
        self._values = free.values(np.vstack([middle, nudged, points[rng.integers(len(points), size=DOUBTED)]]))
        width, model = len(replayer.home), replayer.model
        self._of_entries, self._of_actions = np.zeros(width, int), np.zeros(replayer.actions.size, int)
        if model is not None:
            self._touching = touching_trees(model, replayer.home[None, : model.nq])
            if limbs := find_limbs(model, replayer.parameters, self._touching):
                replayer.limbs, self._of_entries = limbs, limbs.of_entries
                self._of_actions = limbs.of_entries[model.jnt_qposadr[model.actuator_trnid[:, 0]]]

    def motion(self, seconds: float, measured: np.ndarray, candidates: int = CANDIDATES) -> np.ndarray:
        """Return the actions, as (steps, entries), for a machine that measures the state's entries in `measured`.

        With one candidate, the motion is merely random and safe.
        """
        count = max(round(seconds / (self._steps * self._replayer.dt)), 1)
        actions, state = np.tile(self._centre, (self._lead + 1, 1)), self._replayer.home
        information, noise = np.linalg.inv(self._prior), None
        for number in range(count):
            pieces = self._pieces(actions[-1], candidates, number == count - 1)
            states = self._played(state, actions[len(actions) - self._lead :], pieces)
            rows = np.linspace(1, self._steps, min(SAMPLES, self._steps)).astype(int)
            slopes = np.nan_to_num(states[1:-DOUBTED, :, rows] - states[0][:, rows]) / self._moves[:, None, None, None]
            if noise is None:
                noise = self._noise(slopes, count)
            slopes, state, chosen = slopes * measured / noise, state.copy(), pieces[0].copy()
            for limb in np.unique(self._of_entries):
                own = slopes[..., self._of_entries == limb].reshape(len(slopes), len(pieces), -1).transpose(1, 0, 2)
                gains = own @ own.mT
                left = np.log(np.linalg.inv(information + gains).diagonal(axis1=1, axis2=2)).sum(1)
                best = self._best_safe(states, limb, left if candidates > 1 else np.arange(len(pieces)))
                information = information + gains[best]
                chosen[:, self._of_actions == limb] = pieces[best][:, self._of_actions == limb]
                state[self._of_entries == limb] = states[0, best, -1, self._of_entries == limb]
            actions = np.vstack([actions, chosen])
        return self._made_safe(actions[self._lead :])

    def _noise(self, slopes: np.ndarray, pieces: int) -> np.ndarray:
        """Return each entry's noise, taken as such that a typical motion would shrink the present doubt tenfold."""
        spread = np.einsum("pcse,pq,qcse->e", slopes, self._prior, slopes) / slopes.shape[1]
        return np.asarray(np.sqrt(np.maximum(spread, 1e-6 * spread.max() + 1e-30) * pieces / 100))

    def _pieces(self, last: np.ndarray, count: int, is_last: bool) -> np.ndarray:
        """Return random waves that go on from the action `last`. Gentler ones follow, and finally the first pose."""
        rng, shape = self._rng, (count, 1, len(last))
        time = np.arange(1, self._steps + 1)[:, None] * self._replayer.dt
        hertz, phase = SLOWEST * (FASTEST / SLOWEST) ** rng.random((2, *shape)), rng.uniform(0, 2 * np.pi, (2, *shape))
        waves = np.sin(2 * np.pi * hertz * time + phase) * np.minimum(STEEPEST / (2 * np.pi * hertz), 1)
        share = rng.random(shape)
        waves = share * waves[0] + (1 - share) * waves[1]
        waves = np.concatenate([waves, waves[:1] / 2, waves[:1] / 5, 0 * waves[:1]])
        waves *= 1 - is_last * _eased(time / time[-1] * 2 - 1)
        wanted = self._centre + waves * np.where(waves > 0, self._high - self._centre, self._centre - self._low)
        return np.asarray(last + _eased(time / (0.3 * time[-1])) * (wanted - last))

    def _played(self, state: np.ndarray, before: np.ndarray, pieces: np.ndarray) -> np.ndarray:
        """Return the states under each row of the values, with shape (values, pieces, steps + 1, entries)."""
        replayer, starts = self._replayer, np.tile(state, (len(self._values), 1, 1))
        of_columns = replayer.limbs_of_columns() if replayer.limbs else np.full(self._values.shape[1], SHARED)
        values, _, sources = packed(self._of_entries, of_columns, self._values, starts)
        actions = np.concatenate([np.tile(before, (len(pieces), 1, 1)), pieces], axis=1)
        count = len(values) * len(pieces)
        replays = values.repeat(len(pieces), 0), np.tile(state, (count, 1)), np.tile(actions, (len(values), 1, 1))
        states = replayer.run(Replays(*replays, np.zeros(count, np.int64)), len(before))
        return np.take_along_axis(
            states.reshape(len(values), len(pieces), *states.shape[1:]), sources[:, None, None], 0
        )

    def _best_safe(self, states: np.ndarray, limb: int, costs: np.ndarray) -> int:
        own = self._of_entries == limb
        for piece in np.argsort(costs).tolist():
            moved = np.where(own, states[np.r_[0, -DOUBTED:0], piece], self._replayer.home)
            if self._is_safe(moved.reshape(-1, len(own))):
                return piece
        return len(costs) - 1

    def _is_safe(self, states: np.ndarray) -> bool:
        """Return whether the joints stay within their limits, and nothing touches that did not in the first pose."""
        if not ((states >= self._limits[0]) & (states <= self._limits[1])).all():
            return False
        model = self._replayer.model
        return model is None or not (touching_trees(model, states[::4, : model.nq]) & ~self._touching).any()

    def _made_safe(self, actions: np.ndarray) -> np.ndarray:
        """Return the motion, shrunk until it is safe as a whole. Its pieces were tried from one state only."""
        values, home = self._values[np.r_[0, -DOUBTED:0]], self._replayer.home
        starts, seeds = np.tile(home, (len(values), 1)), np.zeros(len(values), np.int64)
        for share in (1, 0.9, 0.75, 0.5):
            smaller = self._centre + share * (actions - self._centre)
            states = self._replayer.run(Replays(values, starts, np.tile(smaller, (len(values), 1, 1)), seeds), 0)
            if self._is_safe(states.reshape(-1, len(home))):
                return np.asarray(smaller)
        raise InputError(
            "In simulation the motion comes near a joint's limit, or a limb touches something, under some of the "
            "possible parameters. Nothing was written. Give a smaller --size, or narrower ranges."
        )


def _eased(share: np.ndarray) -> np.ndarray:
    return np.asarray(np.sin(np.pi / 2 * share.clip(0, 1)) ** 2)


def _room(replayer: Replayer, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the action that holds the first pose, the lowest and the highest action, and the state's limits."""
    layout, home = replayer.actions, replayer.home
    model: Any = replayer.model
    centre, low, high = idle_action(replayer), np.array(layout.low, float), np.array(layout.high, float)
    limits = np.outer([-1, 1], np.full(len(home), np.inf))
    for joint in np.flatnonzero(model.jnt_limited & (model.jnt_type >= 2)) if model is not None else ():
        place, ends = model.jnt_qposadr[joint], model.jnt_range[joint]
        margin = MARGIN * np.ptp(ends)  # unless the first pose lies that near a limit
        limits[:, place] = (
            min(ends[0] + margin, home[place] - margin / 5),
            max(ends[1] - margin, home[place] + margin / 5),
        )
    for actuator, place, gear in _servos(model):
        centre[actuator] = gear * home[place]
        span = np.sort(gear * np.clip(limits[:, place], home[place] - np.pi / 2, home[place] + np.pi / 2))
        low[actuator], high[actuator] = max(low[actuator], span[0]), min(high[actuator], span[1])
    if not (np.abs(np.r_[low, high]) < 1e9).all():
        raise InputError("An action has no bounds, so rlcore cannot tell how large a motion may be. Give it a range.")
    reach = size * (high - low) / 2
    return centre, np.maximum(low, centre - reach), np.minimum(high, centre + reach), limits


def _servos(model: Any) -> Iterator[tuple[int, int, float]]:
    """Yield the index, the joint's place in qpos and the gear of each position servo of a MuJoCo model or None."""
    if model is not None:
        from rlcore.envs.physics.mjcf import actuators

        for actuator in range(actuators.count(model)):
            if (joint := actuators.driven_joint(model, actuator)) is not None and actuators.kp(model, actuator):
                yield actuator, model.jnt_qposadr[joint], actuators.gear(model, actuator).own or 1.0
