"""The contract that every learner meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from rlcore.collect import Actor, Collector
from rlcore.envs.observer import Spaces
from rlcore.errors import InputError
from rlcore.settings import Settings
from rlcore.tensor_file import Arrays

KINDS = {
    "ppo": "rlcore.learners.ppo.learner:Ppo",
    "reinforce": "rlcore.learners.reinforce:Reinforce",
    "zero-order": "rlcore.learners.zero_order:ZeroOrder",
    "dqn": "rlcore.learners.dqn.learner:Dqn",
    "sb3": "rlcore.learners.sb3:Sb3",
}

MAX_ENVS = 4096

Schedule = Literal["constant", "linear"]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=16)]


def scheduled(start: float, schedule: Schedule, progress: float) -> float:
    return start * (1.0 - progress) if schedule == "linear" else start


def refuse_informed_critic(kind: str, spaces: Spaces) -> None:
    """For learners that never read `View.critic_inputs`."""
    if spaces.critic_inputs != spaces.inputs:
        raise InputError(f"observation.parameters: {kind} cannot show them to a critic alone. Use ppo, or `both`.")


class LearnerConfig(Settings):
    kind: str
    """A built-in learner's name, or `module:Class`."""
    envs: int = Field(1, ge=1, le=MAX_ENVS)
    """Environments that step side by side in training."""


@dataclass(frozen=True)
class Budget:
    """One attempt's share of the run."""

    steps: int
    start: float = 0.0
    """How much of the whole run lies behind this attempt, from 0 to 1."""
    end: float = 1.0

    def progress(self, steps_taken: int) -> float:
        """How much of the whole run lies behind after `steps_taken` of this attempt's steps."""
        return self.start + (self.end - self.start) * min(steps_taken / self.steps, 1.0)


class Learner(ABC):
    """Built anew for every stage: whatever must last goes through `save` and `load`."""

    Config: ClassVar[type[LearnerConfig]] = LearnerConfig

    @abstractmethod
    def __init__(self, config: Any, spaces: Spaces, rng: np.random.Generator) -> None:
        """Draw the first weights from `rng`."""

    @staticmethod
    def misfit(spaces: Spaces) -> str | None:
        """What this learner needs that `spaces` lack, as in "needs continuous actions"; None if it fits."""
        return "needs numeric observations" if spaces.text else None

    @abstractmethod
    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> Mapping[str, float]:
        """Learn from about `budget.steps` steps, and return statistics to log.

        At the run's `max_steps` the collector raises `OutOfSteps`; what was learned by then is kept.
        """

    @abstractmethod
    def policy(self) -> Actor: ...

    def torch_policy(self) -> tuple[Any, np.ndarray | None] | None:
        """For export: a torch module, and the `normalise` moments of its inputs if it has any.

        The module gives continuous actions in `ActionMap`'s terms, or a score for every discrete choice.
        """
        return None

    @abstractmethod
    def save(self) -> Arrays:
        """All state, as finite arrays. Names under `policy.` and `critic.` are also published apart."""

    @abstractmethod
    def load(self, arrays: Arrays) -> None: ...
