"""A linear model of how a sound robot's sensors follow its actions, which exposes signals that were logged miswired.

A replay cannot see such a fault, since the policy really was given what the log holds.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rlcore.diagnosis.faults import Rewiring, ranked
from rlcore.diagnosis.trace import Trace
from rlcore.policies.wiring import CLOCK, COMMAND, PARAMETERS, Wiring

SENSOR_LAGS, ACTION_LAGS = 2, 4
MOST_ROWS, LEADERS = 300, 5
FALLEN = np.radians(50)
DEGREES_OF_FREEDOM = 4  # of Student's t, whose heavy tails forgive a kick or a fall
EVIDENCE = 0.5  # the gain in log-likelihood for each step that it takes to accuse a wiring
LEAST_FACTOR = 1.8  # a real robot may be this much stiffer or noisier than the simulated one


def _sensor_columns(wiring: Wiring) -> np.ndarray:
    sensors = [x.columns for x in wiring.inputs if x.name not in (COMMAND, CLOCK, PARAMETERS, "last_action")]
    return np.concatenate([np.zeros(0, int), *sensors])


def _past(sensors: np.ndarray, actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    earlier = [sensors[rows - lag] for lag in range(1, SENSOR_LAGS + 1)]
    return np.hstack([*earlier, *(actions[rows - lag] for lag in range(1, ACTION_LAGS + 1)), np.ones((len(rows), 1))])


def fit_motion(wiring: Wiring, episodes: Sequence[tuple[np.ndarray, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return the model for `episodes`, which are pairs of flattened observations and outputs. It may be empty."""
    columns = _sensor_columns(wiring)
    parts = [(flat[:, columns], actions, np.arange(ACTION_LAGS, len(flat))) for flat, actions in episodes]
    past = np.vstack([_past(*part) for part in parts]).astype(float)
    present = np.vstack([sensors[rows] for sensors, _, rows in parts]).astype(float)
    if not 0 < 10 * past.shape[1] * bool(len(columns)) < len(past):
        return {}
    products = past.T @ past
    weights = np.linalg.solve(products + np.diag(1e-6 * products.diagonal() + 1e-9), past.T @ present)
    covariance = np.atleast_2d(np.cov((present - past @ weights).T)) + np.diag(1e-4 * present.var(0) + 1e-12)
    return {"weights": weights, "whitening": np.linalg.inv(np.linalg.cholesky(covariance)).T}


def implausible_wiring(wiring: Wiring, trace: Trace) -> Rewiring | None:
    """Return the miswiring without which the logged motion is much more plausible, if there is one."""
    rows = np.concatenate([stretch[ACTION_LAGS:] for stretch in trace.stretches()])[:MOST_ROWS]
    if gravity := wiring.input("gravity"):  # the model knows no robot that has fallen, whichever way gravity is wired
        down = trace.signals[:, gravity.columns]
        down = down / (np.linalg.norm(down, axis=1, keepdims=True) + 1e-12)
        rows = rows[np.logical_and.accumulate(down @ down[0] > np.cos(FALLEN))[rows]]
    if not wiring.motion or not len(rows):
        return None
    columns, signals = _sensor_columns(wiring), trace.signals[: rows[-1] + 1]
    weights, whitening = np.array(wiring.motion["weights"]), np.array(wiring.motion["whitening"])

    def errors(signals: np.ndarray) -> np.ndarray:
        sensors = signals[:, columns]
        return np.asarray(sensors[rows] - _past(sensors, signals[:, wiring.width :], rows) @ weights)

    def misfit(signals: np.ndarray) -> float:
        return float(np.log(np.abs(errors(signals)).mean(0) + 1e-12).sum())

    def surprise(signals: np.ndarray) -> float:
        squares = np.square(errors(signals) @ whitening).sum(1) / DEGREES_OF_FREEDOM
        return float((DEGREES_OF_FREEDOM + len(columns)) / 2 * np.log1p(squares).mean())

    def cost(rewiring: Rewiring, measure: Callable[[np.ndarray], float] = surprise) -> float:
        return measure(rewiring.undo(signals)) + float(np.log(np.abs(rewiring.factor[columns])).sum())

    # On a quiet robot, any signal is likelier if it is made larger. The misfit gains only from better predictions.
    for least, suspect in ranked(wiring, cost, LEAST_FACTOR)[:LEADERS]:
        if min(surprise(signals) - least, misfit(signals) - cost(suspect, misfit)) > EVIDENCE:
            return suspect
    return None
