"""The contract that every curriculum meets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from rlcore.envs.parameters import ContextSpace
from rlcore.settings import Settings

KINDS = {
    "spdr": "rlcore.curricula.spdr:Spdr",
    "doraemon": "rlcore.curricula.doraemon:Doraemon",
    "adr": "rlcore.curricula.adr:Adr",
    "nominal": "rlcore.curricula.fixed:Nominal",
    "target": "rlcore.curricula.fixed:Target",
    "uniform": "rlcore.curricula.fixed:Uniform",
}


class CurriculumConfig(Settings):
    kind: str
    """A built-in curriculum's name, or `module:Class`."""
    discount: float = Field(1.0, gt=0, le=1)
    """Discounts the returns that are logged for training and held against the bound."""


class SampledConfig(CurriculumConfig):
    """For curricula that look at episodes before they move."""

    particles: Literal["fresh", "training", "both"] = "fresh"
    """Which episodes to learn from: new ones of the frozen policy, those of training, or both."""
    episodes: int = Field(50, ge=2, le=100_000)
    """Fresh episodes for each attempt. More gives safer steps and costs training steps."""


class Particles(NamedTuple):
    """Complete episodes under the current distribution."""

    contexts: np.ndarray  # (n, parameters)
    returns: np.ndarray  # (n,)
    successes: np.ndarray  # (n,) 1 or 0, NaN if the environment does not say


@dataclass(frozen=True)
class Update:
    """What a curriculum did in one iteration: most of a row of optimizer.csv."""

    outcome: Literal["moved", "eased", "held"]
    reason: str
    objective_output: float | None = None
    status: int | None = None
    cg_stop_cond: int | None = None
    step_kl: float | None = None
    performance: float | None = None
    """Measured under the distribution that was sampled."""
    estimated_performance: float | None = None
    """Estimated for the new distribution."""
    bound: float | None = None
    """What both of those are held against."""
    effective_samples: float | None = None
    solver_iterations: int | None = None


class Outlook(NamedTuple):
    """What a curriculum may know about the run."""

    progress: float
    """From 0 to 1, with this iteration done."""
    random_return: float
    """A random policy's, under the start distribution."""


class Curriculum(ABC):
    Config: ClassVar[type[CurriculumConfig]] = CurriculumConfig

    def __init__(self, config: Any, space: ContextSpace) -> None:
        self.config, self.space = config, space

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Contexts, (count, parameters)."""

    @abstractmethod
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Mean and covariance of `draw`, for the logs."""

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        return Update("held", "the distribution is fixed")

    def retry_threshold(self) -> float | None:
        """An attempt whose median return is under this is poor. None lets every finite one pass."""
        return None

    def return_bound(self) -> float | None:
        """The return that counts as good enough, if this curriculum has one."""
        return None

    def save(self) -> dict[str, Any]:
        """Everything that `update` changes, as JSON data."""
        return {}

    def load(self, state: dict[str, Any]) -> None:  # noqa: B027  (a fixed curriculum has no state)
        pass
