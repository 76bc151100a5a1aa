"""Checks that a log agrees with itself: its timestamps with its readings, and its velocities with its positions."""

import math
from collections import defaultdict

import numpy as np
from scipy.integrate import cumulative_trapezoid

from rlcore.errors import InputError
from rlcore.fitting.logs.log import Log
from rlcore.fitting.state_layout import StateLayout

MOST_BUNCHED = 0.05  # the largest fraction of rows with bunched timestamps that the robust loss can absorb


def require_true_times(log: Log, horizon: float) -> None:
    """Raise `InputError` if a log's rows were timestamped on arrival in packets, or by too coarse a clock.

    Uneven sampling is allowed. It is told apart by the readings, which then change less between rows that are close in
    time. `horizon` is the length of a replay in seconds.
    """
    together = defaultdict(list)
    for entry, known in enumerate(~np.isnan(log.states.T)):
        together[known.tobytes()].append(entry)
    for entries in together.values():
        rows = np.flatnonzero(~np.isnan(log.states[:, entries[0]]))
        waits, moves = np.diff(log.time[rows]), np.abs(np.diff(log.states[rows][:, entries], axis=0))
        if len(waits) < 10:
            continue
        is_short = waits <= np.minimum(waits, np.quantile(waits, 0.99)).mean() / 4
        # A row that only repeats these columns, since it was written for another sensor, is no second reading.
        is_new = moves.any(1)
        bunched, apart = is_short & is_new & np.roll(is_new, 1), ~is_short & is_new
        if bunched.mean() <= MOST_BUNCHED or (apart.any() and np.median(waits[apart]) < horizon / 100):
            continue
        if (
            apart.any()
            and waits[bunched].any()
            and (np.median(moves[bunched], 0) < np.median(moves[apart], 0) / 2).any()
        ):
            continue
        raise InputError(
            f"{log.where(int(rows[bunched.argmax() + 1]))}: {bunched.sum():,} of its {len(rows):,} rows repeat the "
            "timestamp before them, or nearly, although their readings differ. They seem to be stamped in packets, "
            "or by a coarse clock. Name the sensor's own clock in logs.time or, if no row was lost, give logs.rate."
        )


def rate_ratio(log: Log, position: int, velocity: int) -> float | None:
    """Return the ratio of the state column `velocity` to the time derivative of the state column `position`.

    Both arguments are column indices. The result is None if the two are not strongly correlated, or if under 30 rows
    have both.
    """
    known = ~np.isnan(log.states[:, [position, velocity]]).any(1)
    if known.sum() < 30:
        return None
    time, places, speeds = log.time[known], log.states[known, position], log.states[known, velocity]
    span, integral = max(len(time) // 200, 2), cumulative_trapezoid(speeds, time, initial=0)
    moved, travelled, lasted, crossed = (x[span:] - x[:-span] for x in (places, integral, time, log.episode[known]))
    moved, travelled = (x[(lasted <= 2 * np.median(lasted)) & (crossed == 0)] for x in (moved, travelled))
    if (moved @ travelled) ** 2 <= 0.8 * (moved @ moved) * (travelled @ travelled):
        return None
    return float((travelled @ travelled) / (moved @ travelled))


def is_rate_of(log: Log, position: int, velocity: int) -> bool:
    """Return whether the state column with index `velocity` is about the time derivative of the column `position`."""
    return 0.7 < (rate_ratio(log, position, velocity) or 0) < 1.4


def require_matching_rates(log: Log, state_layout: StateLayout) -> None:
    """Raise `InputError` if a logged velocity is in another unit than its position, or belongs to another position."""
    names = log.state_names
    for position, velocity in state_layout.rate_of.items():
        if is_rate_of(log, position, velocity):
            continue
        if ratio := rate_ratio(log, position, velocity):
            raise InputError(
                f"{log.path}: '{names[velocity]}' is {ratio:.3g} times the rate at which '{names[position]}' changes"
                f"{_likely_cause(ratio, names[position], names[velocity])}. Give the units of these columns and of "
                "the time in logs.units."
            )
        if np.isnan(log.states[:, [position, velocity]]).any(1).all():
            continue
        others = [(x, velocity) for x in state_layout.rate_of if x != position] + [(velocity, position)]
        for moving, rate in others:
            # Two joints that move alike have each other's velocities too.
            if is_rate_of(log, moving, rate) and not is_rate_of(log, moving, state_layout.rate_of.get(moving, moving)):
                raise InputError(
                    f"{log.path}: logs.state has '{names[velocity]}' as the velocity of '{names[position]}', but "
                    f"'{names[rate]}' is the rate at which '{names[moving]}' changes. Check the order of logs.state."
                )


def _likely_cause(ratio: float, position: str | None, velocity: str | None) -> str:
    causes = {
        math.degrees(1): f"'{velocity}' were in degrees",
        math.radians(1): f"'{position}' were in degrees",
        60 / math.tau: f"'{velocity}' were in rpm",
        -1: "one had the other sign, which the factor -1 turns",
    }
    return next((f", as if {cause}" for size, cause in causes.items() if 0.8 < ratio / size < 1.25), "")
