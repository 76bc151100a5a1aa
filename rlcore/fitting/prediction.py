"""Measures how well the nominal and the fitted model predict a log, one horizon ahead of its logged states."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rlcore.fitting.logs.log import Log
from rlcore.fitting.mismatch import LOST, Mismatch
from rlcore.fitting.problem import IdentificationProblem

STEPS_ON_A_HELD_OUT_LOG, STEPS_ON_A_FITTED_LOG = 40_000, 8_000
NOISY_REPLAYS = 32
# A column is missed if its error is above both this share of its motion and this multiple of its noise floor.
MISSED_SHARE, MISSED_FLOORS = 0.1, 2.0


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
    noise_floor: np.ndarray
    """The RMSE that the sensors' noise would give even a perfect model, with shape (columns,)."""


def predict(problem: IdentificationProblem, log: Log, name: str, values: np.ndarray, held_out: bool) -> Prediction:
    """Replay segments of `log` with the nominal parameters and with the fitted ones, and return both replays.

    `values` holds the fitted physical values, with shape (free parameters,). `name` labels the log in reports. A
    held-out log is covered with more segments.
    """
    steps = STEPS_ON_A_HELD_OUT_LOG if held_out else STEPS_ON_A_FITTED_LOG
    mismatch = problem.mismatch([log], int(np.clip(steps // problem.cutter.steps, 64, 2000)), stride=0)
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
        _noise_floor(mismatch, log, values, states[1])[logged],
    )


def _rms(values: np.ndarray) -> np.ndarray:
    """Return the root mean square of each column's finite values, or 0 if it has none."""
    return np.asarray(np.sqrt(np.ma.masked_invalid(values**2).mean(0).filled(0)))


def _jitter(states: np.ndarray) -> np.ndarray:
    """Return scaled second differences, which keep little of a smooth motion and all the variance of white noise."""
    return np.asarray(np.diff(states, 2, axis=0) / np.sqrt(6))


def _noise_floor(mismatch: Mismatch, log: Log, values: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return the RMSE that sensor noise alone causes at a replay's end, with shape (entries,).

    Noise also spoils a replay's start, so some of the replays `states` are repeated from readings with as much
    noise again.
    """
    segments = mismatch.segments
    # The jitter of a coarse log is mostly motion. The error right after a start is free of that, and holds two noises.
    at_once = (states - segments.seen)[np.arange(len(segments)), (segments.at > 0.5).argmax(1)] / np.sqrt(2)
    noise = np.minimum(_rms(_jitter(log.states)), np.where(np.isnan(at_once).all(0), np.inf, _rms(at_once)))
    few = mismatch.telling(NOISY_REPLAYS)
    noisier = mismatch.only(few).with_noise(noise, np.random.default_rng(0))
    drift = (noisier.predictions(values[None], noisier.logged_starts(values)[None])[0] - states[few])[:, -1]
    return np.asarray(np.hypot(noise, _rms(drift)))


def scores(predictions: Sequence[Prediction]) -> dict[str, dict[str, float]]:
    """Return root mean squares over all of these logs, each as a dictionary by column, in the simulator's units.

    The keys are `rmse` (the fitted model's error), `nominal_rmse`, `rms_motion` (the error of predicting no motion) and
    `noise` (the estimated sensor noise).
    """
    nominal, fitted = np.concatenate([prediction.errors for prediction in predictions], axis=1)
    motion = np.concatenate([prediction.motion for prediction in predictions])
    jitter = np.concatenate([_jitter(prediction.log_states) for prediction in predictions])
    jitter = np.where(np.isnan(jitter).all(0), 0, jitter)
    return {
        key: dict(zip(predictions[0].columns, np.sqrt(np.nanmean(errors**2, 0)).tolist(), strict=True))
        for key, errors in (("rmse", fitted), ("nominal_rmse", nominal), ("rms_motion", motion), ("noise", jitter))
    }


def missed_columns(predictions: Sequence[Prediction]) -> list[dict[str, Any]]:
    """Return the columns of each log that the fitted model predicts clearly wrongly, the worst first.

    Each has its `log`, its `column`, its `rmse` and its `share`, which is the RMSE over the motion.
    """
    missed: list[dict[str, Any]] = []
    for prediction in predictions:
        own = scores([prediction])
        for column, floor in zip(prediction.columns, prediction.noise_floor, strict=True):
            error, motion = own["rmse"][column], own["rms_motion"][column]
            if motion > 1e-6 and error > max(MISSED_SHARE * motion, MISSED_FLOORS * floor):
                missed.append({"log": prediction.name, "column": column, "rmse": error, "share": error / motion})
    return sorted(missed, key=lambda entry: -entry["share"])
