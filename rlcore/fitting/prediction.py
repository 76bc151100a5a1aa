"""Measures how well the nominal and the fitted model predict a log, one horizon ahead of its logged states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rlcore.fitting.logs.log import Log
from rlcore.fitting.mismatch import LOST
from rlcore.fitting.problem import IdentificationProblem

STEPS_ON_A_HELD_OUT_LOG, STEPS_ON_A_FITTED_LOG = 40_000, 8_000


class Prediction(NamedTuple):
    """The nominal and the fitted model's replays of one log, in seconds and the simulator's units.

    `columns` names the logged state entries, and the arrays hold only those.
    """

    name: str
    held_out: bool
    columns: list[str]
    log_time: np.ndarray
    """The time of each row of the log, with shape (rows,)."""
    log_states: np.ndarray
    """The measured states, with shape (rows, columns)."""
    time: np.ndarray
    """The time of each sample of each replayed segment, with shape (segments, samples)."""
    states: np.ndarray
    """The replayed states, with shape (2, segments, samples, columns). The nominal model comes first."""
    errors: np.ndarray
    """The error at each segment's end, with shape (2, segments, columns). The nominal model comes first."""
    motion: np.ndarray
    """The measured change over each segment, with shape (segments, columns). It is the error of predicting no motion.
    """


def predict(problem: IdentificationProblem, log: Log, name: str, values: np.ndarray, held_out: bool) -> Prediction:
    """Replay segments of `log` with the nominal parameters and with the fitted ones, and return both replays.

    `values` holds the fitted physical values, with shape (free parameters,). `name` labels the log in reports. A
    held-out log is covered with more segments.
    """
    steps = STEPS_ON_A_HELD_OUT_LOG if held_out else STEPS_ON_A_FITTED_LOG
    mismatch = problem.mismatch([log], int(np.clip(steps // problem.cutter.steps, 64, 2000)), from_any_row=True)
    segments, logged = mismatch.segments, mismatch.logged
    models = np.array([mismatch.free_parameters.nominal, values])
    states = mismatch.predictions(models, np.array([mismatch.logged_starts(model) for model in models]))
    lasts = segments.at.shape[1] - 1 - mismatch.present[:, ::-1].argmax(1)[:, None]

    def at_the_end(array: np.ndarray) -> np.ndarray:
        ends = np.broadcast_to(lasts, (*array.shape[:-2], *lasts.shape[1:]))
        return np.take_along_axis(array, ends, -2)[..., 0, logged]

    errors = np.where(np.isnan(states), LOST * mismatch.motion, states - segments.seen)
    return Prediction(
        name,
        held_out,
        [str(log.state_names[entry]) for entry in np.flatnonzero(logged)],
        log.time,
        log.states[:, logged],
        segments.begins[:, None] + segments.at * problem.cutter.dt,
        states[..., logged],
        at_the_end(errors),
        at_the_end(segments.seen - segments.starts[:, None]),
    )


def scores(predictions: Sequence[Prediction]) -> dict[str, dict[str, float]]:
    """Return root mean squares over all of these logs, each as a dictionary by column, in the simulator's units.

    The keys are `rmse` (the fitted model's error), `nominal_rmse`, `rms_motion` (the error of predicting no motion) and
    `noise` (the estimated sensor noise).
    """
    nominal, fitted = np.concatenate([prediction.errors for prediction in predictions], axis=1)
    motion = np.concatenate([prediction.motion for prediction in predictions])
    # Second differences leave little of a smooth motion, and six times the variance of white noise.
    jitter = np.concatenate([np.diff(prediction.log_states, 2, axis=0) for prediction in predictions]) / np.sqrt(6)
    jitter = np.where(np.isnan(jitter).all(0), 0, jitter)
    return {
        key: dict(zip(predictions[0].columns, np.sqrt(np.nanmean(errors**2, 0)).tolist(), strict=True))
        for key, errors in (("rmse", fitted), ("nominal_rmse", nominal), ("rms_motion", motion), ("noise", jitter))
    }
