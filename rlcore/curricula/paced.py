"""What the curricula that take constrained steps share: their options, the gate and the guards."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from rlcore.curricula.base import Curriculum, Particles, SampledConfig, Update
from rlcore.curricula.solver import Chart, Estimator, Method, solve_step
from rlcore.envs.parameters import ContextSpace

Distribution = TypeVar("Distribution")

SHORTENINGS = 4


class PacedConfig(SampledConfig):
    performance_bound: float
    """The mean return to keep while moving. Raise it to move more cautiously."""
    kl_step: float = Field(0.2, gt=0)
    """The most KL(old ‖ new) in one iteration. Raise it to move faster."""
    below_bound: Literal["hold", "ease_first", "ease"] = "hold"
    """Under the bound: stay put, seek easier contexts until it has been met once, or always seek them."""
    retry_below: float | None = None
    """An attempt whose median return is under this is retried. Default: bound - 0.7 · |bound|."""
    min_effective_samples: float = Field(10, ge=0)
    """A step whose estimate rests on fewer effective samples is shortened, or else refused."""
    estimator: Estimator = "normalised"
    """`plain` leaves importance weights unnormalised, as published. It is unsafe for negative returns."""
    solver: Method = "trust-constr"
    """SciPy's method for the constrained step."""

    @model_validator(mode="after")
    def _has_enough_episodes(self) -> Self:
        if self.particles == "fresh" and self.episodes <= self.min_effective_samples:
            raise ValueError(
                f"with {self.episodes} episodes no step could be taken; raise `episodes` or lower "
                f"`min_effective_samples` ({self.min_effective_samples:g})"
            )
        return self


class Paced(Curriculum, Generic[Distribution]):
    config: PacedConfig
    distribution: Distribution

    def __init__(self, config: PacedConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self.bound_met = False

    @abstractmethod
    def chart(self, contexts: np.ndarray) -> Chart[Distribution]:
        """The solver's coordinates around the current distribution."""

    def return_bound(self) -> float:
        return self.config.performance_bound

    def gate(self, particles: Particles) -> tuple[float, float | None]:
        bound, threshold = self.return_bound(), self.config.retry_below
        return float(np.median(particles.returns)), bound - 0.7 * abs(bound) if threshold is None else threshold

    def update(self, particles: Particles) -> Update:
        config, chart = self.config, self.chart(particles.contexts)
        scores, bound = particles.returns, self.return_bound()
        self.bound_met |= bool(scores.mean() >= bound)
        ease = config.below_bound == "ease" or (config.below_bound == "ease_first" and not self.bound_met)
        for shortenings in range(SHORTENINGS + 1):
            step = solve_step(
                chart,
                scores,
                kl_step=config.kl_step / 3**shortenings,
                bound=bound,
                ease=ease,
                estimator=config.estimator,
                method=config.solver,
            )
            update = step.update
            if update.outcome == "held":
                return update
            if (update.effective_samples or 0) >= config.min_effective_samples:
                self.distribution = step.distribution
                return replace(update, reason="limited by the effective sample size") if shortenings else update
        return replace(
            update,
            outcome="held",
            reason="too few effective samples",
            objective_output=chart.target_kl(np.zeros(chart.size))[0],
            step_kl=0.0,
            estimated_performance=update.performance,
        )

    def save(self) -> dict[str, Any]:
        return {"bound_met": self.bound_met}

    def load(self, state: dict[str, Any]) -> None:
        self.bound_met = state["bound_met"]
