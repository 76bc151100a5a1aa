"""The interface between the training loop and an RL algorithm: `Learner`, its config and its step budget."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Protocol, Self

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
from rlcore.support.settings import Fixed, Settings
from rlcore.support.tensor_file import Arrays

KINDS = {
    "ppo": "rlcore.learners.ppo.learner:Ppo",
    "sac": "rlcore.learners.sac.learner:Sac",
    "reinforce": "rlcore.learners.reinforce:Reinforce",
    "zero-order": "rlcore.learners.zero_order:ZeroOrder",
    "dqn": "rlcore.learners.dqn.learner:Dqn",
    "sb3": "rlcore.learners.sb3:Sb3",
}
"""The class behind each built-in value of `learner.kind`."""

MAX_ENVS = 16_384

Schedule = Literal["constant", "linear"]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=16)]


def scheduled(start: float, schedule: Schedule, progress: float) -> float:
    """Return a setting's value when the share `progress` of the run is done. `linear` falls from `start` to zero."""
    return start * (1.0 - progress) if schedule == "linear" else start


def default_horizon(max_episode_steps: int | None, longest: float = 100) -> int:
    """Return the steps by which the default `gamma` looks ahead: a quarter of the time limit, from 50 to `longest`."""
    return min(max((max_episode_steps or 400) // 4, 50), round(longest))


def rewired_columns(spaces: Spaces, sources: Sequence[int | None]) -> list[int]:
    """Return where an earlier critic had each of this one's inputs, once a blank column is put after its own."""
    columns = [*range(spaces.inputs), *(-1 if place is None else spaces.inputs + place for place in sources)]
    return [*columns, *range(-1 - spaces.critic_width, -1)]


def refuse_informed_critic(kind: str, spaces: Spaces) -> None:
    """Raise `InputError` if the config shows the physical parameters to the critic but not to the policy.

    Learners that never read `PolicyInput.critic_inputs` call this, because they would silently ignore that setting.
    """
    if spaces.critic_inputs - spaces.critic_width != spaces.inputs:
        raise InputError(f"observation.parameters: {kind} cannot show them to a critic alone. Use ppo, sac or `both`.")


class TaskTraits(NamedTuple):
    """What a learner's defaults may depend on, besides the observations."""

    actions: ActionMap
    max_episode_steps: int | None
    step_seconds: float | None
    has_action_delay: bool = False
    budget: float = math.inf
    """The number of environment steps in the whole run."""


class LearnerConfig(Settings):
    """The `learner:` section of a config. Subclass it to give your own learner options, as pydantic fields.

    ```python
    class MyConfig(LearnerConfig):
        step_size: float = 0.1
        width: Annotated[int, Fixed] = 64
        device: Annotated[str, Operational] = "cpu"
    ```

    Mark an option `Fixed` if it gives the saved arrays their meaning, so that it cannot change on resume or at a warm
    start. Mark it `Operational` if it only says where the work runs.
    """

    kind: Annotated[str, Fixed]
    """The name of a built-in learner, or `module:Class` for your own."""
    envs: int = Field(1, ge=1, le=MAX_ENVS)
    """The number of environments that step in parallel during training."""

    @classmethod
    def on_cpu(cls) -> dict[str, Any]:
        """Return the overrides under which a trained policy loads on a machine without a GPU."""
        return {"device": "cpu"} if "device" in cls.model_fields else {}

    def for_observations(self, space: Space) -> Self:
        """Return this config with the defaults that depend on the observation space, such as an encoder for images."""
        return self

    def for_task(self, task: TaskTraits) -> Self:
        """Return this config with the defaults that depend both on the task and on the options that the user gave."""
        return self

    def shortest_iteration(self) -> int:
        """Return the lower limit, in environment steps, for the default of the run's `steps_per_iteration`."""
        return 0

    def default_history(self) -> int:
        """Return the default of `observation.history`: how many earlier observations and actions the policy sees."""
        return 0

    def search_space(self) -> dict[str, Axis]:
        """Return the options that `rlcore tune` varies by default, each with its range."""
        return {}


@dataclass(frozen=True)
class Budget:
    """The number of environment steps for one call of `Learner.train`, and where that call lies in the whole run."""

    steps: int
    """The steps to take, summed over all environments."""
    start: float = 0.0
    """The share of the whole run that is done before this call, from 0 to 1."""
    end: float = 1.0
    """The share of the whole run that will be done after this call, from 0 to 1."""

    def progress(self, steps_taken: int) -> float:
        """Return the share of the whole run that is done after `steps_taken` of this budget, for use in schedules."""
        return self.start + (self.end - self.start) * min(steps_taken / self.steps, 1.0)


class ReplayBuffer(Protocol):
    """Stored steps that are too many to save in every checkpoint. Each call of `Learner.train` adds one block."""

    @property
    def blocks(self) -> int:
        """The number of the newest blocks that the buffer still holds."""

    def newest_block(self) -> Arrays:
        """Return the block that the last call of `train` has added."""

    def load_block(self, arrays: Arrays) -> None:
        """Append a block that `newest_block` returned."""


class Learner(ABC):
    """The base class of an RL algorithm. Subclass it, and name the subclass as `learner.kind: module:Class`.

    The training loop calls `train` once for each attempt at an iteration, and `policy` to score and evaluate the
    result. Between those calls it may build a new object, so everything that must last goes through `save` and `load`.
    Take all randomness from the generators that are passed in, so that a resumed run repeats exactly.

    ```python
    class Linear(Learner):
        def __init__(self, config, spaces, rng):
            self.actions = ActionMap(spaces.action)
            self.weights = rng.normal(size=(spaces.inputs, self.actions.size))

        def train(self, collector, budget, rng):
            collector.start()
            while collector.steps < budget.steps:
                transition = collector.step(self.policy()(collector.view, rng))
                ...  # improve self.weights
            return {}

        def policy(self):
            return lambda view, rng: self.actions(view.inputs @ self.weights)

        def save(self):
            return {"policy.weights": self.weights}

        def load(self, arrays):
            self.weights = arrays["policy.weights"]
    ```
    """

    Config: ClassVar[type[LearnerConfig]] = LearnerConfig
    """The class that validates the config's `learner:` section."""
    critic_can_see_parameters: ClassVar[bool] = False
    """Set this if the learner's critic reads `critic_inputs`. It then sees the physical parameters by default."""
    trains_on_ranks: ClassVar[bool] = False
    """Set this if `train` keeps the learners of several processes equal, through `collector.team`."""
    arrays_by_env: ClassVar[tuple[str, ...]] = ()
    """The names of the saved arrays that have a row for each environment. Each process gets the rows of its own."""

    @abstractmethod
    def __init__(self, config: Any, spaces: Spaces, rng: np.random.Generator) -> None:
        """Build the learner for `spaces` from `config`, an instance of `Config`, with initial weights from `rng`."""

    @staticmethod
    def derived_settings(max_episode_steps: int | None, actions: ActionMap, envs: int | None) -> dict[str, Any]:
        """Return defaults for the options that depend on the task. Options that the user has set keep their values.

        `envs` is the number of environments at which the simulator is fastest, or None if that makes no difference.
        """
        return {}

    @staticmethod
    def rewire_critic(arrays: Arrays, spaces: Spaces, sources: Sequence[int | None]) -> Arrays:
        """Return saved `arrays` adapted for a warm start from a run whose critic saw other physical parameters.

        For each parameter of this run, `sources` has its index among the earlier run's parameters, or None if it is
        new. By default, such a warm start is refused.
        """
        raise InputError("its critic saw other parameters. Use the same here.")

    @staticmethod
    def misfit(spaces: Spaces) -> str | None:
        """Return why the learner cannot handle `spaces`, as in "needs continuous actions", or None if it can."""
        return "needs numeric observations" if spaces.text else None

    @abstractmethod
    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> Mapping[str, float]:
        """Learn from about `budget.steps` steps of the collector's environments, and return statistics to log.

        At the run's `max_steps` the collector raises `OutOfSteps`. Let it pass: what was learned by then is kept.
        """

    @abstractmethod
    def policy(self) -> Actor | ActionFunction:
        """Return the current policy, which must not learn while it acts.

        It is a `function(view, rng)` that returns actions of shape (envs, ...), sampled with `rng` or greedy if that is
        None. A policy that remembers earlier steps is an `Actor` instead.
        """

    def policy_under_way(self) -> Actor | ActionFunction:
        """Return the policy that finishes the episodes that `train` left running. By default this is `policy()`.

        A recurrent learner overrides it to start from the hidden states that it had in those episodes.
        """
        return self.policy()

    def export_network(self) -> PolicyNetwork | None:
        """Return the greedy policy's network for the ONNX and C exporters, or None if it cannot be exported."""
        pair = self.torch_policy()
        return PolicyNetwork(*pair) if pair else None

    def torch_policy(self) -> tuple[Any, np.ndarray | None] | None:
        """Return the policy's torch module and its inputs' moments, to make the learner exportable, or else None.

        The module maps inputs of shape (n, inputs) to unscaled action means or logits. The moments have shape (3,
        inputs) and hold each input's count, mean and variance. They are None if inputs are not normalised.
        """
        return None

    def replay_blocks(self) -> ReplayBuffer | None:
        """Return a buffer for the run to store block by block, apart from `save`. It is only filled for `train`."""
        return None

    def can_stay_in_memory(self) -> bool:
        """Return whether the training loop may reuse this object, rather than build a new one and `load` it.

        Return True only if `save` holds all of the state and the policy changes none of it. Otherwise a resumed run
        would differ from one that was never stopped. The answer is not inherited, because a subclass may add state:
        each subclass must define this method again.
        """
        return False

    @abstractmethod
    def save(self) -> Arrays:
        """Return all of the learner's state, including its optimiser's, as named arrays of finite numbers.

        When a run finishes, the arrays whose names begin with `policy.` and `critic.` are also written to
        policy.safetensors and critic.safetensors.
        """

    @abstractmethod
    def load(self, arrays: Arrays) -> None:
        """Restore the state from arrays that `save` returned."""
