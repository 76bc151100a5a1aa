"""PPO's options, and the records that pass between the learner and its two paths."""

from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from gymnasium import Space
from pydantic import Field, model_validator

from rlcore.learners.base import MAX_ENVS, LearnerConfig, Schedule, Widths
from rlcore.learners.images import has_images
from rlcore.support.search_space import Axis, between, by_factors, one_of
from rlcore.support.settings import Fixed, Initial, Operational

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-5
SATURATION = 1.1  # a little past the bound, so that a full action stays easy to give
MAX_UPDATE_STEPS = 50_000_000  # every epoch's order is drawn beforehand, at 8 bytes a step
STATISTICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "gradient_norm")


class PpoConfig(LearnerConfig):
    envs: int = Field(16, ge=1, le=MAX_ENVS)
    """Environments that step side by side. More is faster, and leaves each fewer steps an iteration."""
    rollout_steps: int = Field(2048, ge=2, le=1_000_000)
    """Steps of all environments together between updates. More gives steadier, rarer updates."""
    epochs: int = Field(4, ge=1, le=1000)
    """Passes over each rollout. Together they may cover at most 50 million steps."""
    minibatch: int = Field(256, ge=1)
    """Steps in each gradient step."""
    learning_rate: float = Field(2e-3, gt=0)
    """Adam's rate at the start of the run."""
    learning_rate_schedule: Schedule = "linear"
    """`linear` falls to zero over the whole run, which keeps late updates from undoing it."""
    clip: float = Field(0.2, gt=0)
    """How far an update may move an action's probability ratio from 1."""
    clip_schedule: Schedule = "constant"
    """As for the rate."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The learner's discount. Raise it to look further ahead. Down to 0.98 for episodes under 400 steps."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """Raise it for less biased, noisier advantages."""
    value_weight: float = Field(0.5, ge=0)
    """Of the critic's squared error in the loss."""
    entropy_weight: float = Field(0.01, ge=0)
    """Raise it to explore for longer."""
    entropy_schedule: Schedule = "linear"
    """`linear` explores early, and lets the policy sharpen toward the end."""
    saturation_weight: float = Field(0.03, ge=0)
    """Of the penalty on mean actions beyond their bounds, where exploring would no longer change what is done."""
    max_gradient_norm: float | None = Field(0.5, gt=0)
    """Longer gradients are scaled down to this; null turns that off."""
    target_kl: float | None = Field(None, gt=0)
    """An update stops early once a minibatch's approximate KL passes this."""
    normalise_observations: Annotated[bool, Fixed] = True
    """Standardise inputs by running statistics."""
    normalise_rewards: bool = True
    """Divide rewards by the running deviation of the discounted return."""
    normalise_epsilon: float = Field(0.0, ge=0)
    """Added to those statistics' variances. At 0 any scale works, and an input that has never varied is ignored."""
    history_differences: Annotated[bool, Fixed] = True
    """The networks get each earlier observation as the change that followed it, in which the physics show."""
    hidden: Annotated[Widths, Fixed] = (64, 64)
    """Layer widths of the policy and of the separate critic."""
    activation: Annotated[Literal["tanh", "relu"], Fixed] = "relu"
    """Between those layers. Unless set, `tanh` where the actions are discrete."""
    initial_log_std: Annotated[float, Initial] = Field(-0.5, ge=-20, le=5)
    """Of continuous actions, which span -1 to 1 between their bounds."""
    memory: Annotated[Literal["gru", "lstm"] | None, Fixed] = None
    """A recurrent layer before the policy's layers, and one before the critic's."""
    memory_size: Annotated[int, Fixed] = Field(64, ge=1, le=4096)
    """Its units."""
    memory_steps: int = Field(64, ge=2, le=10_000)
    """The most steps that a gradient passes back through. The state itself lasts a whole episode."""
    encoder: Annotated[Literal["flat", "conv"], Fixed] = "flat"
    """`conv` puts each image among the observations through a small convolutional net. Unless set, if there is one."""
    network: Annotated[str | None, Fixed] = None
    """`module:function`; `function(inputs, outputs)` gives a torch module, for the policy and for the critic."""
    device: Annotated[str, Operational] = "cpu"
    """A torch device, such as `cuda`."""
    compiled: bool = True
    """Set to false to use the torch path, which `memory`, `conv`, `network` and other devices always do."""

    @model_validator(mode="after")
    def _rollout_fits(self) -> Self:
        if self.rollout_steps < self.envs:
            raise ValueError(f"`rollout_steps` must be at least `envs` ({self.envs})")
        if self.epochs * self.rollout_steps > MAX_UPDATE_STEPS:
            raise ValueError(f"`epochs` times `rollout_steps` is over the limit of {MAX_UPDATE_STEPS:,}")
        if not self.memory and (idle := {"memory_size", "memory_steps"} - self.at_defaults()):
            raise ValueError(f"`{min(idle)}` needs `memory: gru` or `memory: lstm`")
        return self

    @property
    def has_trunk(self) -> bool:
        return bool(self.memory) or self.encoder == "conv"

    def for_observations(self, space: Space) -> Self:
        return self.with_defaults(encoder="conv") if has_images(space) and not self.network else self

    def shortest_iteration(self) -> int:
        """A rollout cannot outlast its iteration."""
        return self.rollout_steps if "rollout_steps" in self.model_fields_set else 0

    def default_history(self) -> int:
        """A memory can only infer the physics if it is told what was done."""
        return int(bool(self.memory))

    def search_space(self) -> dict[str, Axis]:
        return {
            "learning_rate": by_factors(2e-4, 1e-2),
            "gamma": one_of(0.9, 0.95, 0.98, 0.99, 0.995),
            "gae_lambda": between(0.8, 0.99),
            "epochs": by_factors(2, 16),
            "minibatch": one_of(64, 128, 256, 512),
            "entropy_weight": by_factors(1e-4, 0.05),
        }


class HiddenStates(NamedTuple):
    """What a rollout's recurrent layers began each step with."""

    states: Any
    """(steps, state), in the order of `Samples`."""
    first: np.ndarray
    """(time, rows): an episode begins here."""


class Samples(NamedTuple):
    """A rollout, flattened from (time, rows); all float32, and tensors if it was collected on a device."""

    inputs: np.ndarray  # (n, critic inputs), normalised; the policy reads the leading columns
    actions: np.ndarray  # (n, action size), before scaling; indices if discrete
    log_probabilities: np.ndarray
    advantages: np.ndarray
    value_targets: np.ndarray


class UpdateSettings(NamedTuple):
    """The options as plain numbers, with schedules applied; infinity turns a limit off."""

    learning_rate: float
    clip: float
    value_weight: float
    entropy_weight: float
    saturation_weight: float
    max_gradient_norm: float
    target_kl: float
    minibatch: int
