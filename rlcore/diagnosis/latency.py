"""Estimates how long a joint target takes to show in the joint's readings."""

from typing import NamedTuple

import numpy as np

from rlcore.diagnosis.faults import POSITION, VELOCITY
from rlcore.diagnosis.trace import Trace
from rlcore.policies.wiring import Wiring

LAGS = 6
"""The steps after a target over which its effect is measured. The longest latency is two steps less."""
FEWEST_ROWS = 150


class Latency(NamedTuple):
    """The time from a target's computation to its arrival at the servo, plus the age of the joints' readings."""

    seconds: float
    tried: np.ndarray
    """The latencies that were tried, in s."""
    misfits: np.ndarray
    """How badly each of them fits, as a multiple of the best."""


def estimate_latency(wiring: Wiring, trace: Trace, seconds: float) -> Latency | None:
    """Return the latency at which damped servos best explain how the joints answer their targets.

    `seconds` is the time between steps. Return None if the log is too short, or if the policy does not drive servos
    whose positions and velocities it sees.
    """
    position, velocity = wiring.input(POSITION), wiring.input(VELOCITY)
    rows = np.concatenate([stretch[LAGS:] for stretch in trace.stretches()])
    if not (wiring.has_servos and position and velocity and position.size == len(wiring.actions)):
        return None
    if len(rows) < FEWEST_ROWS:
        return None
    tried = np.linspace(0, (LAGS - 2) * seconds, 20 * (LAGS - 2) + 1)
    servos, misfits = _servo_responses(tried, seconds), np.zeros(len(tried))
    for joint in range(position.size):
        states = trace.signals[:, [position.start + joint, velocity.start + joint]]
        response, errors = _pulse_response(states, trace.signals[:, wiring.width + joint], rows)
        expected, measured = (servos / errors).reshape(*servos.shape[:2], -1), (response / errors).ravel()
        gains = np.clip(expected @ measured / np.square(expected).sum(2), 0.5, 1.2)  # a load takes up some of a target
        misfits += np.log(np.square(gains[..., None] * expected - measured).sum(2).min(1))
    misfits = np.exp((misfits - misfits.min()) / position.size)
    return Latency(float(tried[misfits.argmin()]), tried, misfits)


def _pulse_response(states: np.ndarray, targets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a joint's position and velocity after a pulse of its target, with their errors, both as (LAGS, 2).

    They come from a regression on the joint's own past, which stays unbiased although the policy reacts to the joint.
    """
    lagged = rows[:, None] - np.arange(1, LAGS + 1)
    past = np.hstack([targets[lagged], states[lagged].reshape(len(rows), -1), np.ones((len(rows), 1))])
    weights = np.linalg.lstsq(past, states[rows], rcond=None)[0]
    response, feedback = weights[:LAGS].copy(), weights[LAGS:-1].reshape(LAGS, 2, 2)
    for step in range(1, LAGS):
        response[step] += np.einsum("li,lij->j", response[step - 1 :: -1], feedback[:step])
    errors = (states[rows] - past @ weights).std(0) + 1e-9
    return response, errors * np.arange(1, LAGS + 1)[:, None]


def _servo_responses(latencies: np.ndarray, seconds: float) -> np.ndarray:
    """Return the same response for damped springs of many kinds, with shape (latencies, kinds, LAGS, 2)."""
    grid = np.meshgrid(np.geomspace(0.2, 3, 16) / seconds, [0.15, 0.3, 0.5, 0.75, 1.05, 1.5, 2.2])
    rate, damping = (x.reshape(-1, 1) for x in grid)
    fast, slow = (-rate * (damping + sign * np.emath.sqrt(damping**2 - 1)) for sign in (1, -1))
    since = np.maximum(seconds * np.arange(LAGS + 1) - latencies[:, None, None], 0)
    position = 1 + (slow * np.exp(fast * since) - fast * np.exp(slow * since)) / (fast - slow)
    velocity = fast * slow * (np.exp(fast * since) - np.exp(slow * since)) / (fast - slow)
    return np.diff(np.stack([position.real, velocity.real], axis=3), axis=2)
