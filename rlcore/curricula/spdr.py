"""Self-paced domain randomization (SPDR; Klink et al., JMLR 2021), which moves a Gaussian toward the target."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeFloat, model_validator

from rlcore.contexts.gaussian import Gaussian
from rlcore.contexts.parameters import require_known
from rlcore.contexts.screening import MANY
from rlcore.contexts.space import ContextSpace
from rlcore.curricula.base import Outlook, Particles, Reason, Update
from rlcore.curricula.gaussian import DiagonalChart, GaussianChart
from rlcore.curricula.paced import Paced, PacedConfig
from rlcore.curricula.solver import Estimator, Method, Step, solve_step
from rlcore.errors import InputError
from rlcore.support.settings import Initial
from rlcore.support.threads import limited_threads

WIDE_STD, FLOOR_STD = 0.25, 0.025  # as fractions of the bounds' width
AT_FLOOR = 0.25  # how many standard deviations a marginal may be from its place at the floor


def solve(
    current: Gaussian,
    target: Gaussian,
    contexts: ArrayLike,
    returns: ArrayLike,
    *,
    kl_step: float,
    performance_bound: float,
    ease: bool = False,
    optimize_mean: bool = True,
    optimize_cov: bool = True,
    std_floor: ArrayLike = 0.0,
    estimator: Estimator = "normalised",
    solver: Method = "trust-constr",
) -> Step[Gaussian]:
    """Take one SPDR step from the Gaussian `current` toward `target`, outside any training run.

    `contexts` has shape (episodes, d) and was drawn from `current`. `returns` has shape (episodes,).

    The new Gaussian minimises the KL divergence to `target`, subject to KL(current ‖ new) ≤ `kl_step` and to an
    importance-weighted mean return of at least `performance_bound`. If the mean return is already below that bound and
    `ease` is set, it maximises the estimated return instead. If no allowed step is an improvement, the result is
    `current`. `std_floor`, a number or an array with shape (d,), limits how far the standard deviations shrink. The
    other options are those of `SpdrConfig`.

    ```python
    contexts = np.random.default_rng(0).standard_normal((100, 2))
    current, target = Gaussian([0, 0], np.eye(2)), Gaussian([3, 0], 0.1 * np.eye(2))
    step = solve(current, target, contexts, 5 - contexts[:, 0], kl_step=0.1, performance_bound=4.0)
    print(step.distribution.mean, step.update.reason)
    ```
    """
    contexts, returns, dims = np.asarray(contexts, float), np.asarray(returns, float), len(current.mean)
    if returns.ndim != 1 or not len(returns) or contexts.shape != (len(returns), dims):
        raise InputError(f"Expected contexts (n, {dims}) and returns (n,), got {contexts.shape} and {returns.shape}.")
    if len(target.mean) != dims:
        raise InputError(f"The target has {len(target.mean)} dimensions and the current distribution {dims}.")
    if not (np.isfinite(contexts).all() and np.isfinite(returns).all() and np.isfinite(performance_bound)):
        raise InputError("Contexts, returns and the performance bound must be finite.")
    if not 0 < kl_step < np.inf:
        raise InputError(f"kl_step must be positive and finite, got {kl_step}.")
    if not (optimize_mean or optimize_cov):
        raise InputError("At least one of optimize_mean and optimize_cov must be true.")
    floor = np.broadcast_to(np.asarray(std_floor, float), dims)
    with limited_threads(1):
        chart = GaussianChart(
            current, target, contexts, free_mean=optimize_mean, free_cov=optimize_cov, std_floor=floor
        )
        return solve_step(
            chart,
            returns,
            kl_step=kl_step,
            bound=performance_bound,
            ease=ease,
            estimator=estimator,
            method=solver,
        )


class SpdrConfig(PacedConfig):
    """The settings of the `spdr` curriculum."""

    under_own_bound: ClassVar = PacedConfig.under_own_bound | {"start": "nominal", "std_floor": {}}

    start: Annotated[Literal["wide", "nominal"], Initial] = "wide"
    """Selects how a parameter without a `start` of its own begins. `wide` is centred between its bounds, with a quarter
    of their width as its standard deviation. `nominal` is a narrow Gaussian at its nominal value, and is the default
    if you give the bound.
    """
    optimize_mean: bool = True
    """If false, the Gaussian keeps the start distribution's mean."""
    optimize_cov: bool = True
    """If false, the Gaussian keeps the start distribution's covariance."""
    std_floor: dict[str, NonNegativeFloat] | None = None
    """A minimum standard deviation for each named parameter, on its scale. It keeps the Gaussian from collapsing early
    when the target is narrow. By default each floor is 2.5% of the width of the parameter's bounds, and the target
    takes over once only these floors hold SPDR back. If you give the bound, or `target_from` is null, there are none.
    """
    kl_threshold: float = Field(0.1, ge=0)
    """`std_floor` stops applying once the KL divergence to the target is at most this."""
    target_share: float = Field(0.0, ge=0, le=0.9)
    """The fraction of episodes that are drawn from the target itself. They train the learner, and do not influence
    SPDR's steps.
    """

    @model_validator(mode="after")
    def _moves_something(self) -> Self:
        if not (self.optimize_mean or self.optimize_cov):
            raise ValueError("at least one of `optimize_mean` and `optimize_cov` must be true")
        return self

    def with_dependent_defaults(self) -> Self:
        self = super().with_dependent_defaults()
        if not (self.optimize_mean and self.optimize_cov):  # the part that is kept must not change at the end either
            self = self.with_defaults(start="nominal", target_from=None)
        # Without `target_from`, nothing would take the Gaussian from the floor to the target.
        return self.with_defaults(std_floor={}) if self.target_from is None else self


def _wide_start(space: ContextSpace) -> Gaussian:
    """Return the start that is spread over the bounds, except for the parameters that have a `start` of their own.

    A parameter without bounds begins as its target, since nothing says that other values are possible.
    """
    (mean, chol), (target_mean, target_chol), (low, high) = (
        space.gaussian("start"),
        space.gaussian("target"),
        space.reach(),
    )
    is_bounded, has_start = np.isfinite(space.low), [parameter.start is not None for parameter in space.parameters]
    wide_mean = np.where(is_bounded, (low + high) / 2, target_mean)
    wide_std = np.where(is_bounded, WIDE_STD * (high - low), np.linalg.norm(target_chol, axis=1))
    stretch = np.where(has_start, 1, wide_std / np.linalg.norm(chol, axis=1))
    return Gaussian(np.where(has_start, mean, wide_mean), stretch[:, None] * chol)


class Spdr(Paced[Gaussian]):
    """A curriculum whose Gaussian moves from the start toward the target as fast as the performance bound allows.

    A start or target that is not Gaussian is replaced by the Gaussian with the same mean and covariance.
    """

    Config = SpdrConfig
    config: SpdrConfig
    cures: ClassVar = Paced.cures | {
        Reason.LIMITED_BY_FLOOR: "its floor held it back. Lower curriculum.std_floor, or raise curriculum.kl_threshold",
        Reason.NOTHING_NEARER: "no allowed step came nearer. Check curriculum.optimize_mean and optimize_cov",
    }

    def __init__(self, config: SpdrConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        require_known("curriculum.std_floor", config.std_floor or {}, space.names)
        self.distribution = _wide_start(space) if config.start == "wide" else Gaussian(*space.gaussian("start"))
        low, high = space.reach()
        self._floor = FLOOR_STD * (high - low)
        if config.std_floor is not None:
            self._floor = np.array([config.std_floor.get(name, 0.0) for name in space.names])
        self.target = Gaussian(*space.gaussian("target"))

    def draw_own(self, count: int, rng: np.random.Generator) -> np.ndarray:
        contexts = self.space.draw(self.distribution.mean, self.distribution.chol, count, rng)
        if self.config.target_share:
            on_target = rng.random(count) < self.config.target_share
            contexts[on_target] = self.space.draw_target(int(on_target.sum()), rng)
            # A finished episode reports only its context, so the last bit of the context's first coordinate records
            # whether it was drawn from the target.
            bits = contexts.view(np.int64)[:, 0]
            bits[:] = bits & ~1 | on_target
        return contexts

    def own_particles(self, particles: Particles) -> Particles:
        if self.on_target or not self.config.target_share:
            return particles
        own = np.ascontiguousarray(particles.contexts[:, 0]).view(np.int64) & 1 == 0
        can_wait = self.config.particles == "ended"
        return Particles(*(column[own] for column in particles)) if own.any() or can_wait else particles

    def ends_on_arrival(self, update: Update) -> bool:
        if self.config.below_bound == "ease":  # it may yet have to move back
            return False
        if update.reason in (Reason.LIMITED_BY_FLOOR, Reason.NOTHING_NEARER, Reason.NOTHING_FEASIBLE):
            return self.config.std_floor is None and self._is_at_floor()
        return update.reason in (Reason.ARRIVED, Reason.ALREADY_THERE)

    def _is_at_floor(self) -> bool:
        """Return whether every marginal is the target's, except that the floor keeps it wider."""
        std, target_std = (np.sqrt(gaussian.cov.diagonal()) for gaussian in (self.distribution, self.target))
        nearest_std = np.maximum(target_std, np.minimum(self._floor, std))
        gaps = np.hypot(self.distribution.mean - self.target.mean, std - nearest_std)
        return bool((gaps < AT_FLOOR * nearest_std).all())

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        return super().update(self.own_particles(particles), outlook)

    def own_moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.distribution.mean, self.distribution.cov

    def chart(self, contexts: np.ndarray) -> GaussianChart:
        config, floor = self.config, self._floor
        return (DiagonalChart if len(floor) > MANY else GaussianChart)(
            self.distribution,
            self.target,
            contexts,
            free_mean=config.optimize_mean,
            free_cov=config.optimize_cov,
            std_floor=floor if self.distribution.kl(self.target) > config.kl_threshold else None,
        )

    def save(self) -> dict[str, Any]:
        return super().save() | {
            "mean": self.distribution.mean.tolist(),
            "chol": self.distribution.chol.tolist(),
        }

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self.distribution = Gaussian(state["mean"], state["chol"])
