"""The contract that every learner meets."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from gymnasium import Space
from pydantic import Field

from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError
from rlcore.policies.actors import ActionFunction, Actor
from rlcore.policies.network import PolicyNetwork
from rlcore.policies.observer import Spaces
from rlcore.rollout.collector import Collector
from rlcore.support.search_space import Axis
from rlcore.support.settings import Fixed, Operational, Role, Settings
from rlcore.support.tensor_file import Arrays

KINDS = {
    "ppo": "rlcore.learners.ppo.learner:Ppo",
    "reinforce": "rlcore.learners.reinforce:Reinforce",
    "zero-order": "rlcore.learners.zero_order:ZeroOrder",
    "dqn": "rlcore.learners.dqn.learner:Dqn",
    "sb3": "rlcore.learners.sb3:Sb3",
}

MAX_ENVS = 16_384

# Plug-ins that mark no fields rely on these names.
_ROLES_BY_NAME = {"device": [Operational]} | {
    name: [Fixed] for name in ("algorithm", "optimiser", "activation", "normalise_observations", "history", "encoder")
}

Schedule = Literal["constant", "linear"]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=16)]


def scheduled(start: float, schedule: Schedule, progress: float) -> float:
    return start * (1.0 - progress) if schedule == "linear" else start


def refuse_informed_critic(kind: str, spaces: Spaces) -> None:
    """For learners that never read `PolicyInput.critic_inputs`."""
    if spaces.critic_inputs - spaces.critic_width != spaces.inputs:
        raise InputError(f"observation.parameters: {kind} cannot show them to a critic alone. Use ppo, or `both`.")


class LearnerConfig(Settings):
    kind: Annotated[str, Fixed]
    """A built-in learner's name, or `module:Class`."""
    envs: int = Field(1, ge=1, le=MAX_ENVS)
    """Environments that step side by side in training."""

    @classmethod
    def roles(cls, name: str) -> list[Role]:
        return super().roles(name) or _ROLES_BY_NAME.get(name, [])

    @classmethod
    def on_cpu(cls) -> dict[str, Any]:
        """The settings under which a policy loads on any machine."""
        return {"device": "cpu"} if "device" in cls.model_fields else {}

    def for_observations(self, space: Space) -> Self:
        """With the defaults that depend on them."""
        return self

    def shortest_iteration(self) -> int:
        """The least that `steps_per_iteration` is by default, however small `max_steps` is."""
        return 0

    def default_history(self) -> int:
        return 0

    def search_space(self) -> dict[str, Axis]:
        """What `rlcore tune` varies by default."""
        return {}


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
    critic_can_see_parameters: ClassVar[bool] = False
    """Makes `observation.parameters: critic` the default."""

    @abstractmethod
    def __init__(self, config: Any, spaces: Spaces, rng: np.random.Generator) -> None:
        """Draw the first weights from `rng`."""

    @staticmethod
    def derived_settings(max_episode_steps: int | None, actions: ActionMap, rows: int | None) -> dict[str, Any]:
        """Defaults that depend on the task. `rows` is the batch at which its simulator is fastest, if that matters."""
        return {}

    @staticmethod
    def rewire_critic(arrays: Arrays, spaces: Spaces, sources: Sequence[int | None]) -> Arrays:
        """For a warm start whose critic saw other parameters. `sources` has each one's earlier place, if any."""
        raise InputError("its critic saw other parameters. Use the same here.")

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
    def policy(self) -> Actor | ActionFunction:
        """The frozen policy: a `function(view, rng)` or, if it remembers earlier steps, an `Actor`."""

    def policy_under_way(self) -> Actor | ActionFunction:
        """The same, to finish the episodes that `train` left running, of which it may remember something."""
        return self.policy()

    def export_network(self) -> PolicyNetwork | None:
        """None if the policy cannot be exported."""
        pair = self.torch_policy()
        return PolicyNetwork(*pair) if pair else None

    def torch_policy(self) -> tuple[Any, np.ndarray | None] | None:
        """The shortest way to make a plug-in exportable: a `PolicyNetwork`'s torch module and moments."""
        return None

    @abstractmethod
    def save(self) -> Arrays:
        """All state, as finite arrays. Names under `policy.` and `critic.` are also published apart."""

    @abstractmethod
    def load(self, arrays: Arrays) -> None: ...
