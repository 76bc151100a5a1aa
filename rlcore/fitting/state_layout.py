"""Probes a simulator to find its state's angles and velocities, and how long its actions keep acting."""

from typing import NamedTuple

import numpy as np

from rlcore.errors import InputError, RunError
from rlcore.fitting.replay import Replayer, Replays

TURN = 2 * np.pi
NUDGE = 0.01
LONGEST_MEMORY = 8  # in horizons


class StateLayout(NamedTuple):
    """Says which entries of a simulator's state vector are angles, and which are velocities."""

    angles: np.ndarray
    """A mask, with shape (entries,), of the angles in radians, to which adding a full turn changes nothing."""
    rate_of: dict[int, int]
    """Maps the index of a position to the index of its velocity."""
    velocities: np.ndarray
    """A mask, with shape (entries,), of the velocities."""


def wrapped(angles: np.ndarray) -> np.ndarray:
    """Return `angles`, in radians, wrapped into [-π, π)."""
    return (angles + np.pi) % TURN - np.pi


def _replay(replayer: Replayer, values: np.ndarray, starts: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return each replay's state after its last action. The earlier actions only fill delays and filters."""
    count = len(actions)
    values, starts = (np.broadcast_to(x, (count, x.shape[-1])) for x in (values, starts))
    return replayer.run(Replays(values, starts, actions, np.zeros(count, np.int64)), actions.shape[1] - 1)[:, 1]


def idle_action(replayer: Replayer) -> np.ndarray:
    """Return the allowed action nearest to zero, or the first discrete action, with shape (action entries,)."""
    layout = replayer.actions
    return (
        np.zeros(layout.size).clip(layout.low, layout.high)
        if layout.continuous
        else layout.start + np.zeros(layout.size)
    )


def find_state_layout(replayer: Replayer) -> StateLayout:
    """Find the state's angles and velocities, by perturbing each entry and simulating one step.

    Raises `InputError` if setting the state has no effect on the simulator.
    """
    free, width = replayer.free_parameters, len(replayer.home)
    shifts = np.vstack([np.zeros(width), *(size * np.eye(width) for size in (NUDGE, 1.0, TURN))])
    actions = np.tile(idle_action(replayer), (len(shifts), 1, 1))
    after = _replay(
        replayer,
        free.values(free.points(free.nominal)),
        replayer.home + shifts,
        actions,
    )
    if np.isnan(after[0]).any():
        raise RunError(replayer.last_fault)
    nudged, shifted, turned = np.nan_to_num(after[1:] - after[0], nan=1e12).reshape(3, width, width)
    if not (nudged.any() or shifted.any()):
        raise InputError("env: setting its state does not change its next step. Name a function in logs.set_state.")
    own = np.eye(width, dtype=bool)
    depends = np.abs(np.where(own, wrapped(shifted - 1), shifted)).max(1)
    repeats = np.abs(np.where(own, wrapped(turned), turned)).max(1) < 0.01 * depends + 1e-5
    angles = repeats & (np.abs(wrapped(nudged.diagonal())) > NUDGE / 2) & ((depends > 1e-4) | (turned.diagonal() < 1))

    # In one step a velocity moves its position by velocity * dt, or by half of that for a quaternion's entry.
    moves = np.where(own, 0, wrapped(nudged) / (NUDGE * replayer.dt))
    rate_of, velocities = {}, np.zeros(width, bool)
    for position in range(width):
        velocity = int(np.abs(moves[:, position] - 1).argmin())
        if not velocities[position] and velocity not in rate_of and 0.3 < moves[velocity, position] < 1.3:
            velocities[velocity] = True
            if moves[velocity, position] > 0.7:
                rate_of[position] = velocity
    if units := replayer.names.units:  # a stiff servo would fool the test above
        velocities = np.array([unit.endswith("/s") for unit in units])
        rate_of = {x: y for x, y in rate_of.items() if velocities[y] and not velocities[x]} | replayer.names.rates
    return StateLayout(angles & ~velocities, rate_of, velocities)


def find_memory(replayer: Replayer, actions: np.ndarray, steps: int) -> int:
    """Return the number of steps for which an action keeps acting through the simulator's delays and filters.

    `actions`, with shape (rows, action entries), gives the range of actions to probe with, and `steps` is the length of
    a horizon. Raises `InputError` if the effect lasts longer than `LONGEST_MEMORY` horizons.
    """
    free, low, high = replayer.free_parameters, np.nanmin(actions, 0), np.nanmax(actions, 0)
    values = free.values(np.linspace(0, 1, 3)[:, None].repeat(len(free.names), 1))
    ends, later = np.array([low, high]), low
    if replayer.actions.continuous:
        # Mid-range actions saturate no filter, and unequal amplitudes keep two motors from cancelling each other.
        later = (low + high) / 2
        ends = later + (ends - later) * np.linspace(1, 0.6, len(low))

    def differences(lags: np.ndarray, length: int) -> np.ndarray:
        """Return how much the state depends on all but the last `lags` of `length` actions.

        The shape is (lags, parameter settings, state entries).
        """
        agreed = np.arange(length)[:, None] >= length - lags[:, None, None, None]
        histories = np.where(agreed, later, ends[:, None]).reshape(-1, length, len(low))
        after = _replay(replayer, values.repeat(len(histories), 0), replayer.home, np.tile(histories, (3, 1, 1)))
        one, other = after.reshape(3, len(lags), 2, -1).transpose(2, 1, 0, 3)
        return np.asarray(np.abs(np.nan_to_num(one - other)))

    usual, longest = (horizons * steps + replayer.longest_delay + 1 for horizons in (1, LONGEST_MEMORY))
    whole, remembered, late, lasting = differences(np.array([0, 1, usual, longest]), longest + longest // 2)
    floor = 1e-3 * whole.max(1, keepdims=True) + 1e-12
    if not (remembers := remembered > floor).any():
        return 0
    if (lasting > 0.1 * whole + floor).any():
        raise InputError(
            f"The simulator still acts on an action after {longest * replayer.dt:.3g} s, through something outside "
            "its state, such as an actuator's integrator, so no replay can begin amid a log. Log that too, and name "
            "functions for the whole state in logs.get_state and logs.set_state. If it fades, lengthen logs.horizon."
        )
    faded = np.where(remembers, np.maximum(0.01 * remembered, floor / 10), np.inf)
    last = usual if (late <= faded).all() else longest
    lags = np.unique(np.r_[np.geomspace(1, last, 12).round().astype(int), replayer.longest_delay + 1])
    forgotten = (differences(lags, last + last // 2 + 2) <= faded).all((1, 2))
    return int(lags[forgotten.argmax()]) - 1 if forgotten.any() else last
