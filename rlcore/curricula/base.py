"""The `Curriculum` base class, the records that it exchanges with the training loop, and the built-in kinds.

To add a built-in curriculum, write its class in a new file of this package and add one line to `KINDS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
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
"""Maps each `curriculum.kind` that a config may name to its class, which is imported on first use."""

ParticleSource = Literal["fresh", "training", "both", "ended"]


class CurriculumConfig(Settings):
    """The config's `curriculum:` section. Subclass it to give a curriculum its own settings, as pydantic fields."""

    kind: Annotated[str, Fixed]
    """The name of a built-in curriculum, or `module:Class` for your own."""
    discount: float = Field(1.0, gt=0, le=1)
    """The discount factor of the returns that are logged for training and compared with the performance bound."""

    def search_space(self) -> dict[str, Axis]:
        """Return the settings that `rlcore tune` varies by default, each with the values to try."""
        return {}


class SampledConfig(CurriculumConfig):
    """The base config of curricula whose `update` needs a sample of complete episodes."""

    particles: ParticleSource = "fresh"
    """Selects the episodes that update the curriculum: extra ones played by the frozen policy (`fresh`), those of
    training played to their end (`training`), `both`, or the training episodes that have `ended` by themselves.
    """
    episodes: int = Field(50, ge=2, le=100_000)
    """The number of fresh episodes played after each training attempt. More episodes give safer curriculum updates, and
    count as training steps.
    """


class Particles(NamedTuple):
    """The complete episodes, played under the current training distribution, from which a curriculum updates."""

    contexts: np.ndarray
    """Each episode's simulator parameters, as `Curriculum.draw` returned them, with shape (episodes, parameters)."""
    returns: np.ndarray
    """Each episode's return, with shape (episodes,)."""
    successes: np.ndarray
    """1 for a success, 0 for a failure, or NaN if the environment reports neither, with shape (episodes,)."""


class Reason(StrEnum):
    """The reasons that built-in curricula give for an update.

    Run folders store these texts, so they must not change.
    """

    FIXED = "the distribution is fixed"
    OUT_OF_STEPS = "max_steps is reached"
    GATHERING = "too few episodes have ended since the last step"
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
    """A curriculum's report of what it did in one iteration.

    `Curriculum.update` returns it, and the run logs it as a row of optimizer.csv. Every field after `outcome` and
    `reason` is optional and keyword-only.

    ```python
    Update("moved", "the mean return is above 100", performance=112.0, metrics={"width": 0.4})
    ```
    """

    outcome: Literal["moved", "eased", "held"]
    """Whether the distribution moved toward its goal, moved to easier contexts, or stayed where it was."""
    reason: Reason | str
    """A short phrase that says why."""
    _: KW_ONLY
    objective_output: float | None = None
    """The remaining distance to the curriculum's goal, such as the KL divergence to the target."""
    status: int | None = None
    """SciPy's exit status, if a solver ran."""
    cg_stop_cond: int | None = None
    """SciPy's reason for ending its last conjugate-gradient subproblem, if `trust-constr` ran."""
    step_kl: float | None = None
    """The size of the step, as KL(old distribution ‖ new distribution)."""
    performance: float | None = None
    """The mean return or success rate that was measured under the old distribution."""
    estimated_performance: float | None = None
    """The importance-weighted estimate of `performance` under the new distribution."""
    bound: float | None = None
    """The minimum that `performance` and `estimated_performance` must reach."""
    effective_samples: float | None = None
    """The effective sample size of the importance weights behind `estimated_performance`."""
    solver_iterations: int | None = None
    """The number of iterations that the solver took, if one ran."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Any further numbers by name. Each is logged as `curriculum/NAME`."""


class Outlook(NamedTuple):
    """The facts about the run that `Curriculum.update` gets besides the episodes."""

    progress: float
    """The fraction of the run that is done, from 0 to 1, including the current iteration."""
    random_return: float
    """The mean return of a random policy under the start distribution."""


class Ending(NamedTuple):
    """The facts about a finished run that `Curriculum.diagnose` gets."""

    bound_reached: bool | None
    """Whether the final policy meets the performance bound on the target, or None if the two cannot be compared."""
    budget: str
    """The names of the config keys to raise for a longer run, such as `max_steps`, for use in advice."""


class Curriculum(ABC):
    """The base class of curricula, which choose the distribution of simulator parameters that training draws from.

    A *context* is one vector of those parameters, and `self.space` describes them. A subclass implements `draw` and
    `moments`. One that moves also implements `update`, `save` and `load`, and has a `Config` derived from
    `SampledConfig`. A config selects it with `curriculum: {kind: "module:Class"}`.

    ```python
    class Widening(Curriculum):
        Config = SampledConfig
        scale = 0.1  # of the target's standard deviation

        def moments(self):
            mean, chol = self.space.gaussian("target")
            return mean, self.scale**2 * chol @ chol.T

        def draw(self, count, rng):
            return rng.multivariate_normal(*self.moments(), count)

        def update(self, particles, outlook):
            if particles.returns.mean() < 100:
                return Update("held", "the return is too low")
            self.scale = min(2 * self.scale, 1.0)
            return Update("moved", "the return is high enough")

        def save(self):
            return {"scale": self.scale}

        def load(self, state):
            self.scale = state["scale"]
    ```
    """

    Config: ClassVar[type[CurriculumConfig]] = CurriculumConfig
    """The class that validates this curriculum's config section. `self.config` is an instance of it."""
    destination: ClassVar[str] = "the target"
    """The distribution that the curriculum moves toward, as a phrase for the report."""
    distance_name: ClassVar[str] = "KL"
    """The report's name for the distance in `Update.objective_output`."""
    band_meaning: ClassVar[str] = "mean ± 2 std"
    """The report's caption for the interval that `band` returns."""
    shows_draws: ClassVar[bool] = False
    """Whether the report plots sampled contexts in place of the band."""
    watches_training: ClassVar[bool] = False
    """Whether `update` gets the episodes that ended during training even though `Config` is not a `SampledConfig`."""

    def __init__(self, config: Any, space: ContextSpace) -> None:
        self.config, self.space = config, space

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw a context for each of `count` new episodes, with shape (count, parameters).

        Each parameter is on its own scale (see `ContextSpace`). Take all randomness from `rng`.
        """

    @abstractmethod
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the covariance of the contexts that `draw` currently returns, for the logs.

        Their shapes are (parameters,) and (parameters, parameters).
        """

    def band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest physical values that the report shades for a training distribution.

        `mean` and `std` are that distribution's logged moments. All four arrays have shape (..., parameters).
        """
        return self.space.band(mean, std)

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        """Move the distribution after a training iteration, given its episodes, and return what was done.

        By default the distribution never moves.
        """
        return Update("held", Reason.FIXED)

    def own_particles(self, particles: Particles) -> Particles:
        """Return the episodes whose contexts came from the curriculum's own distribution, which by default is all.

        Override this if `draw` mixes in other contexts that should not count when an attempt is scored.
        """
        return particles

    def retry_threshold(self) -> float | None:
        """Return the median return below which a training attempt is retried with a new seed.

        None, the default, accepts every attempt whose numbers are finite.
        """
        return None

    def return_bound(self) -> float | None:
        """Return the mean return that counts as good enough, or None if the curriculum has no such bound."""
        return None

    def kl_limit(self) -> float | None:
        """Return the largest allowed `Update.step_kl`, or None if the curriculum has no such limit."""
        return None

    def shortfall(self, history: Sequence[Update]) -> str | None:
        """Return a sentence that says that the curriculum did not reach its destination, or None if it did.

        The sentence opens the run's verdict. `history` holds every iteration's update, in order.
        """
        return None

    def diagnose(self, history: Sequence[Update], ending: Ending) -> list[str]:
        """Return sentences for the run's final report that say what held the curriculum back and what to change.

        `history` holds every iteration's update, in order.
        """
        return []

    def save(self) -> dict[str, Any]:
        """Return all the state that `update` changes, as JSON-serialisable data for the checkpoint."""
        return {}

    def load(self, state: dict[str, Any]) -> None:  # noqa: B027  (a fixed curriculum has no state)
        """Restore the state that `save` returned."""
