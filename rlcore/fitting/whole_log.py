"""Measures the error in the positions when a whole log is replayed from its first row."""

from collections.abc import Sequence

import numpy as np

from rlcore.fitting.logs.log import Log
from rlcore.fitting.mismatch import LOST
from rlcore.fitting.problem import IdentificationProblem

MOST_STEPS = 30_000  # that are replayed of one log


def whole_log_errors(problem: IdentificationProblem, logs: Sequence[Log], values: np.ndarray) -> dict[str, float]:
    """Return the `rmse` and the `mae` under the physical `values`, and the `nominal_rmse`, over all of `logs`.

    A new episode, or a gap in the actions, begins a new replay.
    """
    models, errors = np.array([problem.replayer.free_parameters.nominal, values]), []
    for log in logs:
        left = MOST_STEPS * problem.cutter.dt
        for rows in problem.cutter.stretches(log):
            stretch = log.only(rows)
            stretch = stretch.only(slice(0, stretch.time.searchsorted(left, "right")))
            if stretch.time[-1] < problem.cutter.horizon / 2:
                continue
            mismatch = problem.whole(stretch)
            starts = np.array([mismatch.logged_starts(model, problem.cutter.steps) for model in models])
            misses = np.nan_to_num(mismatch.predictions(models, starts), nan=LOST) - mismatch.segments.seen
            errors.append(misses[:, mismatch.present & problem.positions])
            if (left := left - stretch.time[-1]) < problem.cutter.horizon:
                break
    nominal, fitted = np.hstack(errors)
    rmse, nominal_rmse = (float(np.sqrt(np.mean(x**2))) for x in (fitted, nominal))
    return {"rmse": rmse, "mae": float(np.abs(fitted).mean()), "nominal_rmse": nominal_rmse}
