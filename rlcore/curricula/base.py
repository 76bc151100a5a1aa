"""The contract that every curriculum meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rlcore.contexts.space import ContextSpace
from rlcore.support.search_space import Axis
from rlcore.support.settings import Fixed, Settings

KINDS = {
    "auto": "rlcore.curricula.auto:Auto",
    "currot": "rlcore.curricula.currot:Currot",
    "spdr": "rlcore.curricula.spdr:Spdr",
    "doraemon": "rlcore.curricula.doraemon:Doraemon",
    "adr": "rlcore.curricula.adr:Adr",
    "nominal": "rlcore.curricula.fixed:Nominal",
    "target": "rlcore.curricula.fixed:Target",
    "uniform": "rlcore.curricula.fixed:Uniform",
}


class CurriculumConfig(Settings):
    kind: Annotated[str, Fixed]
    """A built-in curriculum's name, or `module:Class`."""
    discount: float = Field(1.0, gt=0, le=1)
    """Discounts the returns that are logged for training and held against the bound."""

    def search_space(self) -> dict[str, Axis]:
        """What `rlcore tune` varies by default."""
        return {}


class SampledConfig(CurriculumConfig):
    """For curricula that look at episodes before they move."""

    particles: Literal["fresh", "training", "both"] = "fresh"
    """Which episodes it moves by: new ones of the frozen policy, those of training, or both."""
    episodes: int = Field(50, ge=2, le=100_000)
    """Fresh episodes for each attempt. More gives safer steps and costs training steps."""


class Particles(NamedTuple):
    """Complete episodes under the current distribution."""

    contexts: np.ndarray  # (n, parameters)
    returns: np.ndarray  # (n,)
    successes: np.ndarray  # (n,) 1 or 0, NaN if the environment does not say


class Reason(StrEnum):
    """Why a built-in curriculum did what it did. Run folders hold these words, so they never change."""

    FIXED = "the distribution is fixed"
    OUT_OF_STEPS = "max_steps is reached"
    NO_BOUND_YET = "the bound is not chosen yet"
    ARRIVED = "reached the target"
    ALREADY_THERE = "at the target"
    BELOW_BOUND = "performance is below the bound"
    NOTHING_EASIER = "performance is below the bound, and no direction is easier"
    LIMITED_BY_BOUND = "limited by the performance bound"
    LIMITED_BY_KL_STEP = "limited by kl_step"
    LIMITED_BY_FLOOR = "limited by std_floor"
    LIMITED_BY_SAMPLES = "limited by the effective sample size"
    TOO_FEW_SAMPLES = "too few effective samples"
    NOTHING_NEARER = "no nearer distribution is allowed"
    NOTHING_FEASIBLE = "no better distribution meets the constraints"
    LIMITED_BY_STEP = "limited by step"
    ENDS_BELOW_BOUND = "the ends are below the bound"
    END_FAR_BELOW_BOUND = "an end is far below the bound"
    NO_FULL_BUFFER = "no buffer is full"
    LIMITED_BY_DISTANCE = "limited by max_distance"
    SCOUTING = "looking for easy contexts within the bounds"
    STUCK = "part of the target is unsolved and not improving"
    LEARNING = "the policy is learning on the target"
    SOLVED = "the target is solved about as well as any context"
    NO_ROOM = "the bounds are no wider than the target"
    FINISHING = "the rest of the run belongs to the target"


@dataclass(frozen=True)
class Update:
    """What a curriculum did in one iteration: most of a row of optimizer.csv. Only the first two are required."""

    outcome: Literal["moved", "eased", "held"]
    reason: Reason | str
    objective_output: float | None = None
    """The distance that is left to go."""
    status: int | None = None
    cg_stop_cond: int | None = None
    """Both are SciPy's, if a solver ran."""
    step_kl: float | None = None
    performance: float | None = None
    """Measured under the distribution that was sampled."""
    estimated_performance: float | None = None
    """Estimated for the new distribution."""
    bound: float | None = None
    """What both of those are held against."""
    effective_samples: float | None = None
    solver_iterations: int | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    """The curriculum's own figures, which are logged as `curriculum/NAME`."""


class Outlook(NamedTuple):
    """What a curriculum may know about the run."""

    progress: float
    """From 0 to 1, with this iteration done."""
    random_return: float
    """A random policy's, under the start distribution."""


class Ending(NamedTuple):
    """How a run ended."""

    bound_reached: bool | None
    """Whether the final policy meets the curriculum's bound on the target; None if they cannot be compared."""
    budget: str
    """The settings to raise for a longer run."""


class Curriculum(ABC):
    Config: ClassVar[type[CurriculumConfig]] = CurriculumConfig
    destination: ClassVar[str] = "the target"
    """What it heads for, in the report's words."""
    distance_name: ClassVar[str] = "KL"
    """What `Update.objective_output` is."""
    band_meaning: ClassVar[str] = "mean ± 2 std"
    shows_draws: ClassVar[bool] = False
    """Whether the report plots draws in place of a band."""
    watches_training: ClassVar[bool] = False
    """Whether `update` gets the episodes that ended in training, though its config is no `SampledConfig`."""

    def __init__(self, config: Any, space: ContextSpace) -> None:
        self.config, self.space = config, space

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Contexts, (count, parameters)."""

    @abstractmethod
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean and covariance of `draw`, for the logs."""

    def band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest values that the report shades for a distribution with these moments."""
        return self.space.band(mean, std)

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        return Update("held", Reason.FIXED)

    def own_particles(self, particles: Particles) -> Particles:
        """Those that say how the curriculum's own distribution is doing."""
        return particles

    def retry_threshold(self) -> float | None:
        """An attempt whose median return is under this is poor. None lets every finite one pass."""
        return None

    def return_bound(self) -> float | None:
        """The return that counts as good enough, if this curriculum has one."""
        return None

    def kl_limit(self) -> float | None:
        """The most that `Update.step_kl` may be, if there is such a limit."""
        return None

    def diagnose(self, history: Sequence[Update], ending: Ending) -> list[str]:
        """Sentences for the verdict: what held the curriculum back, and which setting to change."""
        return []

    def save(self) -> dict[str, Any]:
        """Everything that `update` changes, as JSON data."""
        return {}

    def load(self, state: dict[str, Any]) -> None:  # noqa: B027  (a fixed curriculum has no state)
        pass
