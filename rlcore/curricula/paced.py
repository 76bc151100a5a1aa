"""What the curricula that take constrained steps share: their options, the gate and the guards."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from rlcore.curricula.auto_bound import choose_bound
from rlcore.curricula.base import Curriculum, Outlook, Particles, SampledConfig, Update
from rlcore.curricula.solver import Chart, Estimator, Method, solve_step
from rlcore.envs.parameters import ContextSpace

Distribution = TypeVar("Distribution")

SHORTENINGS = 4


class PacedConfig(SampledConfig):
    performance_bound: float | Literal["auto"] = "auto"
    """The mean return to keep while moving; raise it to move more cautiously. `auto` finds one."""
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
        self._warm_up_returns: list[float] = []
        self._chosen_bound: float | None = None

    @abstractmethod
    def chart(self, contexts: np.ndarray) -> Chart[Distribution]:
        """The solver's coordinates around the current distribution."""

    def return_bound(self) -> float | None:
        given = self.config.performance_bound
        return self._chosen_bound if given == "auto" else given

    def retry_threshold(self) -> float | None:
        bound = self.return_bound()
        if self.config.retry_below is not None or bound is None:
            return self.config.retry_below
        return bound - 0.7 * abs(bound)

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        if self.return_bound() is None:
            self._warm_up_returns.append(float(particles.returns.mean()))
            self._chosen_bound = choose_bound(self._warm_up_returns, outlook.random_return, outlook.progress)
        chart = self.chart(particles.contexts)
        if (bound := self.return_bound()) is None:
            distance, measured = chart.target_kl(np.zeros(chart.size))[0], self._warm_up_returns[-1]
            return Update("held", "the bound is not chosen yet", distance, performance=measured)
        return self._step(chart, particles.returns, bound)

    def _step(self, chart: Chart[Distribution], scores: np.ndarray, bound: float) -> Update:
        config = self.config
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
        return {
            "bound_met": self.bound_met,
            "warm_up_returns": self._warm_up_returns,
            "chosen_bound": self._chosen_bound,
        }

    def load(self, state: dict[str, Any]) -> None:
        self.bound_met = state["bound_met"]
        self._warm_up_returns, self._chosen_bound = list(state["warm_up_returns"]), state["chosen_bound"]
