"""What the curricula that take constrained steps share: their options, and the guards around the solver."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.base import Outlook, Particles, Reason, Update
from rlcore.curricula.bounded import Bounded, BoundedConfig
from rlcore.curricula.solver import Chart, Estimator, Method, solve_step
from rlcore.errors import InputError
from rlcore.support.search_space import Axis, by_factors

Distribution = TypeVar("Distribution")

SHORTENINGS = 4


class PacedConfig(BoundedConfig):
    success_rate: float | None = Field(None, gt=0, le=1)
    """Constrain the share of episodes that succeed to at least this, in place of the mean return."""
    success: Literal["return", "flag"] = "return"
    """For `success_rate`: an episode succeeds by meeting `performance_bound`, or by its `info["is_success"]`."""
    kl_step: float = Field(0.2, gt=0)
    """The most KL(old ‖ new) in one iteration. Raise it to move faster."""
    below_bound: Literal["hold", "ease_first", "ease"] = "hold"
    """Under the bound: stay put, seek easier contexts until it has been met once, or always seek them."""
    min_effective_samples: float = Field(10, ge=0)
    """A step whose estimate rests on fewer effective samples is shortened, or else refused."""
    estimator: Estimator = "normalised"
    """`plain` leaves importance weights unnormalised, as published. It is unsafe for negative returns."""
    solver: Method = "trust-constr"
    """SciPy's method for the constrained step."""

    @model_validator(mode="after")
    def _can_take_steps(self) -> Self:
        if self.success == "flag" and not self.success_rate:
            raise ValueError("`success: flag` needs a `success_rate`")
        if self.particles == "fresh" and self.episodes <= self.min_effective_samples:
            raise ValueError(
                f"with {self.episodes} episodes no step could be taken; raise `episodes` or lower "
                f"`min_effective_samples` ({self.min_effective_samples:g})"
            )
        return self

    def search_space(self) -> dict[str, Axis]:
        return {"kl_step": by_factors(0.05, 2)}


class Paced(Bounded, Generic[Distribution]):
    config: PacedConfig
    distribution: Distribution
    cures: ClassVar = {
        Reason.LIMITED_BY_KL_STEP: "it was still moving as fast as it may. Raise curriculum.kl_step or {budget}",
        **dict.fromkeys(
            (Reason.LIMITED_BY_SAMPLES, Reason.TOO_FEW_SAMPLES),
            "too few episodes supported its steps. Raise curriculum.episodes, or set `particles: both`",
        ),
    }

    def __init__(self, config: PacedConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self.bound_met = False

    @abstractmethod
    def chart(self, contexts: np.ndarray) -> Chart[Distribution]:
        """The solver's coordinates around the current distribution."""

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        if self.config.success == "return":
            return super().update(particles, outlook)
        if np.isnan(particles.successes).all():
            raise InputError("curriculum.success: the environment gives no info['is_success']. Set it to `return`.")
        assert self.config.success_rate
        return self._step(particles.contexts, np.nan_to_num(particles.successes), self.config.success_rate)

    def move(self, particles: Particles, bound: float) -> Update:
        if self.config.success_rate:
            return self._step(particles.contexts, (particles.returns >= bound) * 1.0, self.config.success_rate)
        return self._step(particles.contexts, particles.returns, bound)

    def kl_limit(self) -> float:
        return self.config.kl_step

    def constrained(self) -> tuple[str, str]:
        return ("success rate", "curriculum.success_rate") if self.config.success_rate else super().constrained()

    def _step(self, contexts: np.ndarray, scores: np.ndarray, bound: float) -> Update:
        config, chart = self.config, self.chart(contexts)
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
                return replace(update, reason=Reason.LIMITED_BY_SAMPLES) if shortenings else update
        return replace(
            update,
            outcome="held",
            reason=Reason.TOO_FEW_SAMPLES,
            objective_output=chart.target_kl(np.zeros(chart.size))[0],
            step_kl=0.0,
            estimated_performance=update.performance,
        )

    def save(self) -> dict[str, Any]:
        return super().save() | {"bound_met": self.bound_met}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self.bound_met = state["bound_met"]
