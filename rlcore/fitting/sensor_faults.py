"""Detects readings in a log's column that are not real measurements: failed reads, spikes and stale repeats."""

import numpy as np
from scipy.ndimage import find_objects, label, median_filter

FEWEST_VALUES = 10  # a column with fewer is a flag or a mode, which may jump
JUMP = 8  # a jump is a change of more than this many times the column's usual change between readings


def _runs(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices of the measured rows, the run of equal readings that each belongs to, and each run's value."""
    rows = np.flatnonzero(~np.isnan(column))
    is_new = np.diff(column[rows], prepend=np.nan) != 0
    return rows, np.cumsum(is_new) - 1, column[rows][is_new]


def _usual_step(values: np.ndarray) -> float:
    steps = np.abs(np.diff(values))
    return float(np.quantile(steps[steps > 0], 0.75))


def failed_reads(column: np.ndarray, period: float | None = None) -> np.ndarray:
    """Return a mask of the spikes and sensor error codes in a log's `column`, with shape (rows,).

    These are readings that the column jumps to and back from. A jump by a whole `period` is a wrapped angle, and does
    not count. A failed sensor repeats one code, so a run of equal readings is judged as one reading.
    """
    rows, run, values = _runs(column)
    failed = np.zeros(len(column), bool)
    if len(np.unique(values)) <= FEWEST_VALUES:
        return failed
    bad = _error_code(values) | _bursts(values)
    rest = values[~bad]
    smooth = median_filter(rest, 5, mode="mirror")
    limit, off = max(JUMP * _usual_step(rest), 0.05 * np.ptp(smooth)), np.abs(rest - smooth)
    bad[~bad] = (off > limit) & (np.abs(off - period) > limit if period else True)
    failed[rows] = bad[run]
    return failed


def _error_code(values: np.ndarray) -> np.ndarray:
    """Return a mask of the most frequent value, if the column jumps to and from it as it would for an error code.

    Such a code can be so frequent that a median filter misses it.
    """
    distinct, counts = np.unique(values, return_counts=True)
    is_code = values == distinct[counts.argmax()]
    places, others = np.flatnonzero(is_code), np.flatnonzero(~is_code)
    # A real velocity may jump to zero or from zero, but hardly both, so the smaller jump counts.
    after = others.searchsorted(places)
    jumps = np.abs(values[others[_inside(np.array([after - 1, after]), others)]] - values[places[0]]).min(0)
    return np.asarray(is_code & (len(places) > 2) & (np.median(jumps) > JUMP * _usual_step(values[others])))


def _inside(places: np.ndarray, array: np.ndarray) -> np.ndarray:
    return places.clip(0, len(array) - 1)


def _bursts(values: np.ndarray) -> np.ndarray:
    """Return a mask of the stretches far outside the column's usual range that begin and end with a jump.

    A real motion would get there or back gradually.
    """
    low, high = np.quantile(values, [0.1, 0.9])
    distances, bursts = np.abs(values - (low + high) / 2), np.zeros(len(values), bool)
    for (stretch,) in find_objects(label(distances > 4 * (high - low))[0]):
        ends = distances[[stretch.start, stretch.stop - 1]]
        beside = distances[_inside(np.array([stretch.start - 1, stretch.stop]), values)]
        is_inner = np.array([stretch.start > 0, stretch.stop < len(values)])
        bursts[stretch] = ((ends > 10 * beside) & (ends > distances[stretch].max() / 100))[is_inner].all()
    return bursts


def stale_reads(column: np.ndarray) -> np.ndarray:
    """Return a mask of the readings in `column` that only repeat the previous one during a motion.

    They come from a sensor that is slower than the logger. Both arrays have shape (rows,).
    """
    rows, run, values = _runs(column)
    stale = np.zeros(len(column), bool)
    if len(np.unique(values)) <= FEWEST_VALUES:
        return stale
    steps = np.abs(np.diff(values))
    # Genuine repeats, at rest or between an encoder's counts, have small changes on either side.
    is_large = steps > max(2.5 * steps.min(), _usual_step(values) / 10)
    is_amid_motion = np.r_[False, is_large] & np.r_[is_large, False] & (values != 0)
    lengths = np.bincount(run)
    is_always_held = np.mean(is_amid_motion & (lengths > 1)) > 0.1
    is_frozen = is_amid_motion & (lengths > 3)  # a noisy reading repeats by chance, but not for long
    stale[rows] = (np.diff(run, prepend=-1) == 0) & (is_frozen[run] | is_always_held)
    return stale
