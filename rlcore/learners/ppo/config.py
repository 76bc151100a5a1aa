"""PPO's options, and the records that the learner passes to its compiled and its torch update."""

from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from gymnasium import Space
from pydantic import Field, model_validator

from rlcore.envs.groups import list_parts, part_columns
from rlcore.errors import InputError
from rlcore.learners.base import MAX_ENVS, LearnerConfig, Schedule, TaskTraits, Widths, default_horizon
from rlcore.learners.images import has_images
from rlcore.policies.observer import Spaces
from rlcore.support.search_space import Axis, between, by_factors, one_of
from rlcore.support.settings import Fixed, Initial, Operational

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-5
ADAPTIVE_KL = 0.03
SATURATION = 1.1  # means beyond this are penalised; it lies past the bound of 1, so that full actions stay easy
MAX_UPDATE_STEPS = 50_000_000  # every epoch's order is drawn beforehand, at 8 bytes a step
STATISTICS = ("policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction", "gradient_norm")


class PpoConfig(LearnerConfig):
    """The options of `learner.kind: ppo`."""

    envs: int = Field(16, ge=1, le=MAX_ENVS)
    """The number of environments that step in parallel. More is faster, but gives each fewer steps in a rollout."""
    rollout_steps: int = Field(2048, ge=2, le=1_000_000)
    """The steps between updates, summed over all environments. More gives steadier, rarer updates."""
    epochs: int = Field(4, ge=1, le=1000)
    """The number of passes over each rollout. Together they may cover at most 50 million steps."""
    minibatch: int = Field(256, ge=1)
    """The number of environment steps in each gradient step."""
    optimiser: Literal["adam", "muon"] = "adam"
    """With `muon`, the hidden layers' weights move by Muon (Jordan et al., 2024), and the rest by Adam. Wide networks
    then learn more from each step, and an update takes longer.
    """
    learning_rate: float = Field(2e-3, gt=0)
    """The learning rate at the start of the run."""
    learning_rate_schedule: Schedule = "linear"
    """With `linear`, the rate falls to zero over the whole run, so that late updates do not undo what was learned."""
    adaptive_kl: float | None = Field(None, gt=0)
    """While updates change the policy by a larger KL than this, the learning rate is lowered. It recovers when they
    change it by less. With more than two continuous actions, the default is 0.03, unless you give the rate or its
    schedule.
    """
    clip: float = Field(0.2, gt=0)
    """How far an update may move an action's probability ratio from 1."""
    clip_schedule: Schedule = "constant"
    """With `linear`, `clip` falls to zero over the whole run."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor. The default looks ahead by a quarter of the time limit, from 50 to 100 steps, or further
    if `horizon_seconds` asks for that.
    """
    horizon_seconds: Annotated[float | None, Initial] = Field(2.0, gt=0)
    """The simulated time by which the default `gamma` may look ahead, where that is over 100 steps. A robot that takes
    short steps must see a fall coming for as long as one that takes long steps.
    """
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """The λ of generalised advantage estimation. Raise it for less biased, noisier advantages."""
    value_weight: float = Field(0.5, ge=0)
    """The weight of the critic's squared error in the loss."""
    entropy_weight: float = Field(0.01, ge=0)
    """The weight of the entropy bonus in the loss. Raise it to explore for longer."""
    entropy_schedule: Schedule = "linear"
    """With `linear`, `entropy_weight` falls to zero over the whole run, so that the policy sharpens toward the end."""
    saturation_weight: float = Field(0.03, ge=0)
    """The weight of a penalty on mean actions beyond their bounds, where noise would no longer change the action."""
    weight_decay: float = Field(0.0, ge=0, le=10)
    """Each gradient step shrinks the policy's weight matrices by this times the learning rate. Weights that only chance
    has moved then fade, which makes a robot's motion smoother.
    """
    max_gradient_norm: float | None = Field(0.5, gt=0)
    """A gradient with a larger norm is scaled down to this. With null, gradients are not clipped."""
    target_kl: float | None = Field(None, gt=0)
    """An update stops early once a minibatch's approximate KL passes this."""
    normalise_observations: Annotated[bool, Fixed] = True
    """Standardise inputs by running statistics."""
    normalise_rewards: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    normalise_epsilon: float = Field(0.0, ge=0)
    """This is added to the running variances. At 0 any scale works, and an input that has never varied is ignored."""
    history_differences: Annotated[bool, Fixed] = True
    """Give the networks the differences between consecutive observations of a history, which reveal the physics."""
    symmetric: bool = True
    """If simulation proves that a task made of terms is the same on its left and right, so is the policy. This needs
    the default MLP, and a policy that does not see the parameters.
    """
    estimates: Annotated[tuple[str, ...], Fixed] = ()
    """Parts that only the critic sees, such as `critic.base_velocity`, which the policy's last hidden layer is also
    trained to estimate (Ji et al., 2022). The policy then learns sooner to infer them from its own inputs.
    """
    hidden: Annotated[Widths, Fixed] = (64, 64)
    """The widths of the hidden layers of the policy, and of the separate critic."""
    activation: Annotated[Literal["tanh", "relu"], Fixed] = "relu"
    """The activation function of the hidden layers. For discrete actions, the default is `tanh`."""
    initial_log_std: Annotated[float, Initial] = Field(-0.5, ge=-20, le=5)
    """The initial log standard deviation of continuous actions, in units where their bounds are -1 and 1."""
    input_gain: Annotated[float, Initial] = Field(1.0, gt=0)
    """A factor on the first layers' initial weights. Lower it if the policy has many noisy inputs, which it then begins
    by ignoring.
    """
    memory: Annotated[Literal["gru", "lstm"] | None, Fixed] = None
    """Put a recurrent layer of this kind before the policy's hidden layers, and another before the critic's."""
    memory_size: Annotated[int, Fixed] = Field(64, ge=1, le=4096)
    """The number of units in each recurrent layer."""
    memory_steps: int = Field(64, ge=2, le=10_000)
    """The most steps that a gradient passes back through. The hidden state itself lasts a whole episode."""
    encoder: Annotated[Literal["flat", "conv"], Fixed] = "flat"
    """`conv` passes each image in the observation through a small convolutional net. It is the default for images."""
    network: Annotated[str | None, Fixed] = None
    """Your own policy and critic network, as `module:function`. `function(inputs, outputs)` returns a torch module."""
    device: Annotated[str, Operational] = "cpu"
    """The torch device of the networks, such as `cuda`."""
    compiled: bool = True
    """Set to false to train with torch instead of Numba. `memory`, `conv`, `network` and GPUs always use torch."""

    @model_validator(mode="after")
    def _rollout_fits(self) -> Self:
        if self.rollout_steps < self.envs:
            raise ValueError(f"`rollout_steps` must be at least `envs` ({self.envs})")
        if self.epochs * self.rollout_steps > MAX_UPDATE_STEPS:
            raise ValueError(f"`epochs` times `rollout_steps` is over the limit of {MAX_UPDATE_STEPS:,}")
        if not self.memory and (idle := {"memory_size", "memory_steps"} - self.at_defaults()):
            raise ValueError(f"`{min(idle)}` needs `memory: gru` or `memory: lstm`")
        for setting, is_used in (("optimiser: muon", self.optimiser == "muon"), ("estimates", self.estimates)):
            if is_used and (self.network or not self.hidden):
                raise ValueError(f"`{setting}` needs the default MLP, with at least one hidden layer")
        return self

    def estimated_columns(self, spaces: Spaces) -> np.ndarray:
        """Return the columns of the critic's inputs that `estimates` names, or raise `InputError` if it lacks one."""
        parts = part_columns(spaces.critic) if spaces.critic else {}
        for name in self.estimates:
            if name not in parts:
                known = list_parts(name, parts) if parts else "It has no parts of its own."
                raise InputError(f"learner.estimates: '{name}' is no part that only the critic sees. {known}")
        columns = np.array(sorted({column for name in self.estimates for column in parts[name]}), np.int64)
        return spaces.critic_inputs - spaces.critic_width + columns

    def moved_by_muon(self) -> list[str]:
        """Return the names, as in a checkpoint, of the weight matrices that Muon moves."""
        layers = range(len(self.hidden) if self.optimiser == "muon" else 0)
        return [f"{net}.{2 * layer}.weight" for net in ("policy.net", "critic") for layer in layers]

    @property
    def has_trunk(self) -> bool:
        """Whether an image encoder or a recurrent layer comes before the hidden layers."""
        return bool(self.memory) or self.encoder == "conv"

    def for_observations(self, space: Space) -> Self:
        return self.with_defaults(encoder="conv") if has_images(space) and not self.network else self

    def for_task(self, task: TaskTraits) -> Self:
        actions, step_seconds = task.actions, task.step_seconds
        longest = max(self.horizon_seconds / step_seconds, 100) if self.horizon_seconds and step_seconds else 100
        horizon = default_horizon(task.max_episode_steps, longest)
        has_own_rate = self.model_fields_set & {"learning_rate", "learning_rate_schedule"}
        adapts = actions.continuous and actions.size > 2 and not has_own_rate
        return self.with_defaults(gamma=1 - 1 / horizon, adaptive_kl=ADAPTIVE_KL if adapts else None)

    def shortest_iteration(self) -> int:
        """Return `rollout_steps` if the user has set it, since a rollout cannot be longer than an iteration."""
        return self.rollout_steps if "rollout_steps" in self.model_fields_set else 0

    def default_history(self) -> int:
        """Return 1 for a recurrent policy, which needs its last action in order to infer the physics, and else 0."""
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


class Samples(NamedTuple):
    """The training data of one PPO update: a rollout, flattened in time order to n = time · envs steps.

    All arrays are float32. They are torch tensors if the rollout was collected on a device.
    """

    inputs: np.ndarray
    """The normalised inputs, with shape (n, critic inputs). The policy reads only the leading columns."""
    actions: np.ndarray
    """The unscaled actions, or the indices of discrete choices, with shape (n, action size)."""
    log_probabilities: np.ndarray
    """The log-probabilities of the actions under the policy that took them, with shape (n,)."""
    advantages: np.ndarray
    """The advantages, standardised over the rollout, with shape (n,)."""
    value_targets: np.ndarray
    """The critic's regression targets, with shape (n,)."""


class UpdateSettings(NamedTuple):
    """The options of one PPO update as plain numbers, with their schedules applied. Infinity turns a limit off."""

    learning_rate: float
    clip: float
    value_weight: float
    entropy_weight: float
    saturation_weight: float
    max_gradient_norm: float
    target_kl: float
    minibatch: int
