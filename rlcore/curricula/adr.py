"""Automatic domain randomization (ADR; OpenAI, 2019), which widens uniform ranges where the policy performs well."""

import itertools
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.base import ParticleSource, Reason, Update
from rlcore.curricula.bounded import Bounded, BoundedConfig
from rlcore.support.search_space import Axis, between, by_factors
from rlcore.support.settings import Initial

# The two ends of a range stay this far from its centre, as a fraction of the bounds' width. They must differ,
# because an episode's context is the only record of the end that it was pinned to.
HAIR = 1e-6
WIDE = 0.4  # how far they are from it at a wide start


class AdrConfig(BoundedConfig):
    """The settings of the `adr` curriculum."""

    under_own_bound: ClassVar = BoundedConfig.under_own_bound | {"particles": "training", "start": "nominal"}

    particles: ParticleSource = "ended"
    """Selects the episodes that judge the ends of the ranges: the training episodes that have `ended` by themselves,
    all of `training` played to their end, `fresh` ones of the frozen policy, or `both` of those. If you give `episodes`
    or a bound, or if attempts can be retried, the default is `training`.
    """
    start: Annotated[Literal["wide", "nominal"], Initial] = "wide"
    """Selects how each range begins: as the middle 80% of the bounds (`wide`), or as the `nominal` value alone, which
    is the default if you give the bound.
    """
    retreat_below: float | None = None
    """An end of a range moves inward if its mean return is at most this. The default is bound - 0.35 · |bound|, where
    bound is `performance_bound`.
    """
    step: float = Field(0.05, gt=0, le=1)
    """How far an end of a range moves in one update, as a fraction of the width of the parameter's bounds."""
    buffer: int = Field(10, ge=1, le=100_000)
    """The number of episodes that must be played at an end of a range before that end is judged."""
    boundary_probability: float = Field(0.5, gt=0, le=1)
    """The probability that an episode pins one parameter to one end of its range, to test that end."""

    @model_validator(mode="after")
    def _thresholds_are_ordered(self) -> Self:
        if (
            self.retreat_below is not None
            and self.performance_bound != "auto"
            and self.retreat_below >= self.performance_bound
        ):
            raise ValueError("`retreat_below` must be below `performance_bound`")
        return self

    def search_space(self) -> dict[str, Axis]:
        return {"step": by_factors(0.02, 0.3), "boundary_probability": between(0.2, 0.8)}


class Adr(Bounded):
    """A curriculum of independent uniform ranges that widen toward the bounds.

    Some episodes pin one parameter to one end of its range. That end moves outward when the mean return of those
    episodes meets the performance bound, and inward when it is far below.
    """

    Config = AdrConfig
    config: AdrConfig
    destination = "a uniform distribution over the bounds"
    band_meaning = "middle and ends"
    cures: ClassVar = {
        Reason.LIMITED_BY_STEP: "it was still moving as fast as it may. Raise curriculum.step or {budget}",
        Reason.NO_FULL_BUFFER: "too few episodes tested its ends. Lower curriculum.buffer, or train for longer",
    }

    def __init__(self, config: AdrConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self._outermost = np.column_stack(space.box(config.kind))
        self._width = np.ptp(self._outermost, axis=1)
        is_wide = config.start == "wide"
        centre = self._outermost.mean(1) if is_wide else space.contexts(space.base())
        around = centre[:, None] + np.outer(self._width, [-HAIR, HAIR])
        self._innermost = around.clip(self._outermost[:, :1], self._outermost[:, 1:])
        self.ends = self._innermost + np.outer(self._width, [-WIDE, WIDE]) * is_wide  # (parameters, 2)
        self._buffers: list[list[list[float]]] = [[[], []] for _ in self.ends]

    def draw_own(self, count: int, rng: np.random.Generator) -> np.ndarray:
        low, high = self.ends.T
        contexts = rng.uniform(low, high, (count, len(low)))
        pinned = np.flatnonzero(rng.random(count) < self.config.boundary_probability)
        parameter, side = rng.integers(len(low), size=len(pinned)), rng.integers(2, size=len(pinned))
        contexts[pinned, parameter] = self.ends[parameter, side]
        return contexts

    def own_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of the uniform ranges, ignoring the episodes that are pinned to an end."""
        return self.ends.mean(1), np.diag(np.ptp(self.ends, axis=1) ** 2 / 12)

    def own_band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.space.band(mean, std, deviations=3**0.5)

    def move(self, contexts: np.ndarray, scores: np.ndarray, bound: float) -> Update:
        config, before, judged = self.config, self.ends.copy(), 0
        retreat = bound - 0.35 * abs(bound) if config.retreat_below is None else config.retreat_below
        for index, side in itertools.product(range(len(before)), (0, 1)):
            buffer = self._buffers[index][side]
            buffer += scores[contexts[:, index] == before[index, side]].tolist()
            if len(buffer) >= config.buffer:
                outward = 1 if np.mean(buffer) >= bound else -1 if np.mean(buffer) <= retreat else 0
                moved = before[index, side] + (2 * side - 1) * outward * config.step * self._width[index]
                self.ends[index, side] = np.clip(
                    moved, *sorted((self._innermost[index, side], self._outermost[index, side]))
                )
                buffer.clear()
                judged += 1
        growth = np.ptp(self.ends, axis=1) - np.ptp(before, axis=1)
        distance = float(np.log(self._width / np.ptp(self.ends, axis=1)).sum())  # KL to uniform over the bounds
        facts: dict[str, Any] = {
            "objective_output": distance,
            "performance": float(scores.mean()),
            "bound": bound,
        }
        if (growth > 0).any():
            return Update("moved", Reason.LIMITED_BY_STEP, **facts)
        if (self.ends != before).any():
            return Update("eased", Reason.END_FAR_BELOW_BOUND, **facts)
        if not distance:
            return Update("held", Reason.ALREADY_THERE, **facts)
        return Update("held", Reason.ENDS_BELOW_BOUND if judged else Reason.NO_FULL_BUFFER, **facts)

    def save(self) -> dict[str, Any]:
        return super().save() | {"ends": self.ends.tolist(), "buffers": self._buffers}

    def load(self, state: dict[str, Any]) -> None:
        super().load(state)
        self.ends = np.array(state["ends"])
        self._buffers = [[list(scores) for scores in pair] for pair in state["buffers"]]
