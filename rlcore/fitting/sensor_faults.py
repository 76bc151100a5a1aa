"""Finding the readings of one column that are no measurements: failed reads, spikes and values that were held."""

import numpy as np
from scipy.ndimage import find_objects, label, median_filter

FEWEST_VALUES = 10  # a column with fewer is a flag or a mode, which may jump
JUMP = 8  # in the column's usual steps


def _runs(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the measured rows, the run of equal readings that each belongs to, and the value of each run."""
    rows = np.flatnonzero(~np.isnan(column))
    is_new = np.diff(column[rows], prepend=np.nan) != 0
    return rows, np.cumsum(is_new) - 1, column[rows][is_new]


def _usual_step(values: np.ndarray) -> float:
    steps = np.abs(np.diff(values))
    return float(np.quantile(steps[steps > 0], 0.75))


def failed_reads(column: np.ndarray, period: float | None = None) -> np.ndarray:
    """Return a mask of the readings that the column jumps to and back from, other than by a whole `period`.

    A failed read gives the same code for as long as it lasts, so each run of equal readings counts as one.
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
    """A code can come so often that it outvotes its neighbours."""
    distinct, counts = np.unique(values, return_counts=True)
    is_code = values == distinct[counts.argmax()]
    places, others = np.flatnonzero(is_code), np.flatnonzero(~is_code)
    # A velocity may well stop at once, or start at once, but hardly both.
    after = others.searchsorted(places)
    jumps = np.abs(values[others[_inside(np.array([after - 1, after]), others)]] - values[places[0]]).min(0)
    return np.asarray(is_code & (len(places) > 2) & (np.median(jumps) > JUMP * _usual_step(values[others])))


def _inside(places: np.ndarray, array: np.ndarray) -> np.ndarray:
    return places.clip(0, len(array) - 1)


def _bursts(values: np.ndarray) -> np.ndarray:
    """Stretches far outside the column's range. A real motion would travel there or back, and not jump both ways."""
    low, high = np.quantile(values, [0.1, 0.9])
    distances, bursts = np.abs(values - (low + high) / 2), np.zeros(len(values), bool)
    for (stretch,) in find_objects(label(distances > 4 * (high - low))[0]):
        ends = distances[[stretch.start, stretch.stop - 1]]
        beside = distances[_inside(np.array([stretch.start - 1, stretch.stop]), values)]
        is_inner = np.array([stretch.start > 0, stretch.stop < len(values)])
        bursts[stretch] = ((ends > 10 * beside) & (ends > distances[stretch].max() / 100))[is_inner].all()
    return bursts


def stale_reads(column: np.ndarray) -> np.ndarray:
    """Return a mask of the repeats of a reading amid a motion, as from a sensor that is slower than the logger."""
    rows, run, values = _runs(column)
    stale = np.zeros(len(column), bool)
    if len(np.unique(values)) <= FEWEST_VALUES:
        return stale
    steps = np.abs(np.diff(values))
    # What comes to rest, or creeps through an encoder's counts, does so by small steps.
    is_large = steps > max(2.5 * steps.min(), _usual_step(values) / 10)
    is_amid_motion = np.r_[False, is_large] & np.r_[is_large, False] & (values != 0)
    lengths = np.bincount(run)
    is_always_held = np.mean(is_amid_motion & (lengths > 1)) > 0.1
    is_frozen = is_amid_motion & (lengths > 3)  # a noisy reading repeats by chance, but not for long
    stale[rows] = (np.diff(run, prepend=-1) == 0) & (is_frozen[run] | is_always_held)
    return stale
