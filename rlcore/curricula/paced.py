"""The base class of SPDR and DORAEMON, which update their distribution by a KL-constrained optimisation step."""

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
"""How often a step with too few effective samples is solved again, each time with a third of the KL limit."""


class PacedConfig(BoundedConfig):
    """The settings that SPDR and DORAEMON share."""

    success_rate: float | None = Field(None, gt=0, le=1)
    """The fraction of episodes that must succeed. If given, this constraint replaces the one on the mean return."""
    success: Literal["return", "flag"] = "return"
    """Defines success for `success_rate`. With `return` an episode succeeds if its return meets `performance_bound`,
    and with `flag` if the environment sets `info["is_success"]`.
    """
    kl_step: float = Field(0.3, gt=0)
    """The largest KL(old ‖ new) between the distributions of consecutive iterations. Raise it to move faster."""
    below_bound: Literal["hold", "ease_first", "ease"] = "hold"
    """Selects what happens while performance is below its bound: `hold` stays put, `ease` moves to easier contexts, and
    `ease_first` does so only until the bound has been met once.
    """
    min_effective_samples: float = Field(10, ge=0)
    """The smallest effective sample size of the importance weights behind a step. A step with fewer is shortened or,
    failing that, not taken.
    """
    estimator: Estimator = "normalised"
    """Selects how performance under the new distribution is estimated. `normalised` divides the importance weights by
    their sum. `plain` does not, as published, which is unsafe for negative returns.
    """
    solver: Method = "trust-constr"
    """The SciPy method that solves the constrained step."""

    @model_validator(mode="after")
    def _can_take_steps(self) -> Self:
        if self.success == "flag" and not self.success_rate:
            raise ValueError("`success: flag` needs a `success_rate`")
        if self.particles in ("fresh", "ended") and self.episodes <= self.min_effective_samples:
            raise ValueError(
                f"with {self.episodes} episodes no step could be taken; raise `episodes` or lower "
                f"`min_effective_samples` ({self.min_effective_samples:g})"
            )
        return self

    def has_own_bound(self) -> bool:
        return self.success == "flag" or super().has_own_bound()

    def search_space(self) -> dict[str, Axis]:
        return {"kl_step": by_factors(0.05, 2)}


class Paced(Bounded, Generic[Distribution]):
    """A curriculum that moves a parametric `distribution` by a step of `solver.solve_step` in each iteration.

    This class shortens or rejects steps whose importance weights have too few effective samples. A subclass sets
    `distribution` and implements `chart`.
    """

    config: PacedConfig
    distribution: Distribution
    cures: ClassVar = {
        Reason.LIMITED_BY_KL_STEP: "it was still moving as fast as it may. Raise curriculum.kl_step or {budget}",
        **dict.fromkeys(
            (Reason.LIMITED_BY_SAMPLES, Reason.TOO_FEW_SAMPLES),
            "too few episodes supported its steps. Set `particles: both`, and raise curriculum.episodes",
        ),
    }

    def __init__(self, config: PacedConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self.bound_met = False

    @abstractmethod
    def chart(self, contexts: np.ndarray) -> Chart[Distribution]:
        """Return the solver's coordinates around the current distribution.

        `contexts` are the sampled episodes' contexts, with shape (episodes, parameters).
        """

    def constraint(self, particles: Particles, outlook: Outlook) -> tuple[np.ndarray, float | None]:
        if self.config.success == "flag":
            if np.isnan(particles.successes).all():
                raise InputError("curriculum.success: the environment gives no info['is_success']. Set it to `return`.")
            return np.nan_to_num(particles.successes), self.config.success_rate
        returns, bound = super().constraint(particles, outlook)
        if self.config.success_rate and bound is not None:
            return (returns >= bound) * 1.0, self.config.success_rate
        return returns, bound

    def kl_limit(self) -> float:
        return self.config.kl_step

    def constrained(self) -> tuple[str, str]:
        return ("success rate", "curriculum.success_rate") if self.config.success_rate else super().constrained()

    def move(self, contexts: np.ndarray, scores: np.ndarray, bound: float) -> Update:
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
