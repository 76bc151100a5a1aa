"""Solves one self-paced curriculum step, for any family of distributions.

Given the current distribution p, the next distribution q solves

```text
minimise KL(q ‖ target)   subject to   KL(p ‖ q) ≤ kl_step   and   J(q) ≥ bound.
```

J(q) = Σ wᵢ sᵢ / Σ wᵢ estimates the performance under q by importance sampling, with wᵢ = q(cᵢ) / p(cᵢ). The contexts cᵢ
were drawn from p, and their episodes scored sᵢ (a return or a success flag).
"""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar

import numpy as np
from scipy.optimize import BFGS, NonlinearConstraint, OptimizeResult, minimize

from rlcore.curricula.base import Reason, Update

Distribution = TypeVar("Distribution", covariant=True)
Method = Literal["trust-constr", "slsqp"]
Estimator = Literal["normalised", "plain"]
Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Margins = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

MAX_ITERATIONS = 150
SAFETY = 1e-5  # solvers aim this far inside the scaled constraints, since they may stop just outside
ROUNDING = 1e-12


class Chart(Protocol[Distribution]):
    """A parametrisation of the candidate distributions q around the current distribution p, for `solve_step`.

    A candidate is a vector x with shape (size,), and x = 0 is p. A chart also holds the contexts cᵢ that were sampled
    from p, one for each episode.
    """

    size: int

    def distribution(self, x: np.ndarray) -> Distribution:
        """Return the candidate distribution that the coordinates `x` stand for."""

    def target_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return KL(q ‖ target) for the candidate q at `x`, and its gradient, with shape (size,)."""

    def step_kl(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """Return KL(p ‖ q) from the current distribution p to the candidate q at `x`, and its gradient (size,)."""

    def log_ratios(self, x: np.ndarray) -> np.ndarray:
        """Return the log importance weight log q(cᵢ) - log p(cᵢ) of each sampled context, with shape (episodes,)."""

    def score(self, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return Σᵢ weightsᵢ ∇ₓ log q(cᵢ), with shape (size,), for `weights` with shape (episodes,)."""

    def margins(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return any extra constraints on `x`, with shape (constraints,), and their Jacobian (constraints, size).

        A constraint is met where its value is at least zero. Values should be scaled to be of order one.
        """


@dataclass(frozen=True)
class Step(Generic[Distribution]):
    """The result of one curriculum step: the next training distribution, and the report of how it was reached."""

    distribution: Distribution
    update: Update


def solve_step(
    chart: Chart[Distribution],
    scores: np.ndarray,
    *,
    kl_step: float,
    bound: float,
    ease: bool = False,
    estimator: Estimator = "normalised",
    method: Method = "trust-constr",
) -> Step[Distribution]:
    """Return the distribution nearest to the target that keeps the estimated performance at or above `bound`.

    The step from the current distribution p is limited to KL(p ‖ q) ≤ `kl_step`. `scores` holds the return or success
    flag of each of the chart's episodes, with shape (episodes,).

    If the mean score is already below `bound`, p is kept or, with `ease`, the estimated performance is maximised within
    the step limit. p is also kept if the solver finds no feasible improvement.
    """
    origin = np.zeros(chart.size)
    measured = float(scores.mean())
    below = measured < bound
    spread = float(scores.std()) if np.ptp(scores) > 0 else 1.0

    def performance(x: np.ndarray) -> tuple[float, np.ndarray]:
        log_ratios = chart.log_ratios(x)
        if estimator == "plain":
            terms = np.exp(log_ratios) * scores / len(scores)
            return float(terms.sum()), chart.score(x, terms)
        weights = _normalised(log_ratios)
        estimate = measured + float(weights @ (scores - measured))
        return estimate, chart.score(x, weights * (scores - estimate))

    def shortfall(x: np.ndarray) -> tuple[float, np.ndarray]:
        estimate, gradient = performance(x)
        return (bound - estimate) / spread, -gradient / spread

    # With equal scores every q has the same normalised estimate, and a constraint without slope stalls solvers.
    performance_matters = not below and (estimator == "plain" or np.ptp(scores) > 0)

    def margins(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        distance, gradient = chart.step_kl(x)
        # The KL constraint is on a log scale, since the KL grows exponentially in some coordinates and a long trial
        # step would overflow.
        parts = [(2 * np.log(2 * kl_step / (kl_step + distance)), -2 * gradient / (kl_step + distance))]
        if performance_matters:
            missing, gradient = shortfall(x)
            parts.append((-missing, -gradient))
        own, own_gradients = chart.margins(x)
        return np.append([v for v, _ in parts], own), np.vstack([*(g for _, g in parts), own_gradients])

    def conclude(x: np.ndarray, reason: Reason, result: OptimizeResult | None = None) -> Step[Distribution]:
        distance = max(chart.target_kl(x)[0], 0.0)
        update = Update(
            outcome=("eased" if below else "moved") if x.any() else "held",
            reason=Reason.ARRIVED if x.any() and distance < 1e-3 else reason,
            objective_output=distance,
            status=result and int(result.status),
            cg_stop_cond=result and result.get("cg_stop_cond"),
            step_kl=chart.step_kl(x)[0],
            performance=measured,
            estimated_performance=performance(x)[0],
            bound=bound,
            effective_samples=float(1 / (_normalised(chart.log_ratios(x)) ** 2).sum()),
            solver_iterations=result and int(result.nit),
        )
        return Step(chart.distribution(x), update)

    if below and not ease:
        return conclude(origin, Reason.BELOW_BOUND)
    objective = shortfall if below else chart.target_kl
    before, slope = objective(origin)
    if below and np.linalg.norm(slope) < ROUNDING:
        return conclude(origin, Reason.NOTHING_EASIER)
    if not below and before < 1e-6:
        return conclude(origin, Reason.ALREADY_THERE)

    # Trial points may overflow or repeat a gradient; whatever comes back is checked below.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        result = None
        for choice in dict.fromkeys((method, "slsqp")):  # trust-constr can end outside a very thin feasible set
            with suppress(ValueError, np.linalg.LinAlgError):
                result = _minimise(objective, margins, origin, math.sqrt(kl_step), choice)
                for x in np.outer((1, 0.9999, 0.999, 0.99, 0.9, 0.5, 0.25), result.x):
                    if ((slack := margins(x)[0]) >= -ROUNDING).all() and objective(x)[0] < before:
                        return conclude(x, Reason.BELOW_BOUND if below else _limit(slack, performance_matters), result)
    return conclude(origin, Reason.NOTHING_FEASIBLE, result)


def _limit(margins: np.ndarray, has_performance: bool) -> Reason:
    """Return the reason that names the active constraint, given the constraints' margins at the solution."""
    if has_performance and margins[1] < 0.01:
        return Reason.LIMITED_BY_BOUND
    if margins[0] < 0.05:
        return Reason.LIMITED_BY_KL_STEP
    if (margins[1 + has_performance :] < 0.01).any():
        return Reason.LIMITED_BY_FLOOR
    return Reason.NOTHING_NEARER


def _normalised(log_ratios: np.ndarray) -> np.ndarray:
    weights = np.exp(log_ratios - log_ratios.max())
    return weights / weights.sum()


def _minimise(objective: Objective, margins: Margins, origin: np.ndarray, radius: float, method: str) -> OptimizeResult:
    """Run SciPy's solver in units of `radius`, with the objective scaled so that its first gradient has length one."""
    start, slope = objective(origin)
    scale = float(np.linalg.norm(slope)) * radius or 1.0
    latest: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}

    def scaled_objective(y: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(y * radius)
        return (value - start) / scale, gradient * radius / scale

    def scaled_margins(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # SciPy asks for values and derivatives in separate calls.
        if (key := y.tobytes()) not in latest:
            values, gradients = margins(y * radius)
            latest.clear()
            latest[key] = values - SAFETY, gradients * radius
        return latest[key]

    def values(y: np.ndarray) -> np.ndarray:
        return scaled_margins(y)[0]

    def gradients(y: np.ndarray) -> np.ndarray:
        return scaled_margins(y)[1]

    if method == "slsqp":
        constraints = {"type": "ineq", "fun": values, "jac": gradients}
        extras = {"options": {"maxiter": MAX_ITERATIONS, "ftol": 1e-8}}
    else:
        constraints = NonlinearConstraint(values, 0, np.inf, jac=gradients, hess=BFGS())
        options = {"initial_tr_radius": 1.0, "gtol": 1e-4, "xtol": 1e-6, "maxiter": MAX_ITERATIONS}
        options |= {"initial_barrier_parameter": 1e-4, "initial_barrier_tolerance": 1e-3}
        extras = {"options": options, "hess": BFGS()}
    result = minimize(scaled_objective, origin, jac=True, method=method, constraints=constraints, **extras)
    result.x = result.x * radius
    return result
