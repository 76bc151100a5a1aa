"""How well the nominal and the fitted model predict a log, one horizon ahead of its own states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlcore.fitting.logs.log import Log
from rlcore.fitting.mismatch import LOST
from rlcore.fitting.problem import IdentificationProblem

STEPS_ON_A_HELD_OUT_LOG, STEPS_ON_A_FITTED_LOG = 40_000, 8_000


class Prediction(NamedTuple):
    """Only of the entries that are logged. The first axis of `states` and `errors` is (nominal, fitted)."""

    name: str
    held_out: bool
    columns: list[str]
    log_time: np.ndarray
    log_states: np.ndarray
    time: np.ndarray
    """(pieces, samples)"""
    states: np.ndarray
    """(2, pieces, samples, columns)"""
    errors: np.ndarray
    """(2, pieces, columns), at the horizon's end."""
    motion: np.ndarray
    """(pieces, columns): the errors of predicting that nothing moves."""


def predict(rig: IdentificationProblem, log: Log, name: str, values: np.ndarray, held_out: bool) -> Prediction:
    steps = STEPS_ON_A_HELD_OUT_LOG if held_out else STEPS_ON_A_FITTED_LOG
    mismatch = rig.mismatch([log], int(np.clip(steps // rig.cutter.steps, 64, 2000)), from_any_row=True)
    pieces, logged = mismatch.pieces, mismatch.logged
    models = np.array([mismatch.unknowns.nominal, values])
    states = mismatch.predictions(models, np.array([mismatch.logged_starts(model) for model in models]))
    lasts = pieces.at.shape[1] - 1 - mismatch.present[:, ::-1].argmax(1)[:, None]

    def at_the_end(array: np.ndarray) -> np.ndarray:
        ends = np.broadcast_to(lasts, (*array.shape[:-2], *lasts.shape[1:]))
        return np.take_along_axis(array, ends, -2)[..., 0, logged]

    errors = np.where(np.isnan(states), LOST * mismatch.motion, states - pieces.seen)
    return Prediction(
        name,
        held_out,
        [str(log.state_names[entry]) for entry in np.flatnonzero(logged)],
        log.time,
        log.states[:, logged],
        pieces.begins[:, None] + pieces.at * rig.cutter.dt,
        states[..., logged],
        at_the_end(errors),
        at_the_end(pieces.seen - pieces.starts[:, None]),
    )


def scores(predictions: Sequence[Prediction]) -> dict[str, dict[str, float]]:
    """Root mean square errors by column, over all of these logs."""
    nominal, fitted = np.concatenate([prediction.errors for prediction in predictions], axis=1)
    motion = np.concatenate([prediction.motion for prediction in predictions])
    # Second differences leave little of a smooth motion, and six times the variance of white noise.
    jitter = np.concatenate([np.diff(prediction.log_states, 2, axis=0) for prediction in predictions]) / np.sqrt(6)
    jitter = np.where(np.isnan(jitter).all(0), 0, jitter)
    return {
        key: dict(zip(predictions[0].columns, np.sqrt(np.nanmean(errors**2, 0)).tolist(), strict=True))
        for key, errors in (("rmse", fitted), ("nominal_rmse", nominal), ("rms_motion", motion), ("noise", jitter))
    }
