"""What the entries of a state are, and how long the simulator remembers actions. Both are found by trying."""

from typing import NamedTuple

import numpy as np

from rlcore.errors import InputError, RunError
from rlcore.fitting.replay import Replayer

TURN = 2 * np.pi
NUDGE = 0.01


class Anatomy(NamedTuple):
    angles: np.ndarray
    """(entries,) bool: a full turn in radians changes nothing."""
    rate_of: dict[int, int]
    """For a position's entry, that of its velocity."""
    velocities: np.ndarray
    """(entries,) bool"""


def wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % TURN - np.pi


def _replay(replayer: Replayer, values: np.ndarray, starts: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """The state after each row's last action."""
    rows = len(actions)
    values, starts = (np.broadcast_to(x, (rows, x.shape[-1])) for x in (values, starts))
    return replayer.run(values, starts, actions, actions.shape[1] - 1, np.zeros(rows, np.int64))[:, 1]


def idle_action(replayer: Replayer) -> np.ndarray:
    layout = replayer.actions
    return (
        np.zeros(layout.size).clip(layout.low, layout.high)
        if layout.continuous
        else layout.start + np.zeros(layout.size)
    )


def find_anatomy(replayer: Replayer) -> Anatomy:
    unknowns, width = replayer.unknowns, len(replayer.home)
    shifts = np.vstack([np.zeros(width), *(size * np.eye(width) for size in (NUDGE, 1.0, TURN))])
    actions = np.tile(idle_action(replayer), (len(shifts), 1, 1))
    after = _replay(replayer, unknowns.values(unknowns.points(unknowns.nominal)), replayer.home + shifts, actions)
    if np.isnan(after[0]).any():
        raise RunError(replayer.last_fault)
    nudged, shifted, turned = np.nan_to_num(after[1:] - after[0], nan=1e12).reshape(3, width, width)
    if not (nudged.any() or shifted.any()):
        raise InputError("env: setting its state does not change its next step. Name a function in logs.set_state.")
    own = np.eye(width, dtype=bool)
    depends = np.abs(np.where(own, wrapped(shifted - 1), shifted)).max(1)
    repeats = np.abs(np.where(own, wrapped(turned), turned)).max(1) < 0.01 * depends + 1e-5
    angles = repeats & (np.abs(wrapped(nudged.diagonal())) > NUDGE / 2) & ((depends > 1e-4) | (turned.diagonal() < 1))

    # A velocity moves its position by a step's worth, and half of that if the position is a quaternion's entry.
    moves = np.where(own, 0, wrapped(nudged) / (NUDGE * replayer.dt))
    rate_of, velocities = {}, np.zeros(width, bool)
    for position in range(width):
        velocity = int(np.abs(moves[:, position] - 1).argmin())
        if not velocities[position] and velocity not in rate_of and 0.3 < moves[velocity, position] < 1.3:
            velocities[velocity] = True
            if moves[velocity, position] > 0.7:
                rate_of[position] = velocity
    return Anatomy(angles & ~velocities, rate_of, velocities)


def find_memory(replayer: Replayer, actions: np.ndarray, steps: int) -> int:
    """For how many steps an action acts through delays and filters, up to twice `steps` beyond rlcore's own delays."""
    unknowns = replayer.unknowns
    ends = np.array([np.nanmin(actions, 0), np.nanmax(actions, 0)])

    def differences(lags: np.ndarray, length: int) -> np.ndarray:
        """Between two histories that agree in the last `lags` actions, at the lowest, middle and highest values."""
        agreed = np.arange(length)[:, None] >= length - lags[:, None, None, None]
        histories = np.where(agreed, ends[0], ends[:, None]).reshape(-1, length, ends.shape[1])
        values = unknowns.values(np.linspace(0, 1, 3)[:, None].repeat(len(unknowns.names), 1))
        after = _replay(replayer, values.repeat(len(histories), 0), replayer.home, np.tile(histories, (3, 1, 1)))
        return np.abs(np.nan_to_num(np.diff(after.reshape(3, len(lags), 2, -1), axis=2))).max((2, 3))

    first = differences(np.arange(2), 3)
    if not (remembers := first[:, 1] > 1e-3 * first[:, 0] + 1e-12).any():
        return 0
    longest = 2 * steps + replayer.longest_delay
    lags = np.unique(np.r_[np.geomspace(1, longest, 10).round().astype(int), replayer.longest_delay + 1])
    left = differences(lags, longest + 2)[remembers]
    forgotten = (left <= 0.01 * left[:, :1]).all(0)
    return int(lags[forgotten.argmax()]) - 1 if forgotten.any() else longest
