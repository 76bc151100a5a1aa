"""The DQN's options. The defaults follow the paper's Home script, but anneal and learn faster."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rlcore.learners.base import MAX_ENVS, LearnerConfig, Widths
from rlcore.support.search_space import Axis, between, by_factors, one_of
from rlcore.support.settings import FilePath, Fixed, Initial, Operational


class DqnConfig(LearnerConfig):
    envs: int = Field(8, ge=1, le=MAX_ENVS)
    """Environments that step side by side."""
    encoder: Annotated[Literal["auto", "lstm", "rnn", "words", "bigrams", "mlp"], Fixed] = "auto"
    """`auto` is `lstm` for text and `mlp` for numbers. `words` and `bigrams` see only counts."""
    embedding: int = Field(20, ge=1, le=4096)
    """The size of a word's vector, for `lstm` and `rnn`."""
    pretrained_embeddings: Annotated[FilePath | None, Initial] = None
    """A text file with a word and its vector on each line, as GloVe's are."""
    width: int = Field(20, ge=1, le=4096)
    """Of the recurrent and dense layers of `lstm` and `rnn`."""
    hidden: Widths = (100, 100)
    """The ReLU layers of `words`, `bigrams` and `mlp`. Empty makes the heads linear in the input."""
    max_tokens: int = Field(100, ge=1, le=10_000)
    """Longer texts lose their end."""
    vocabulary: int = Field(1000, ge=1, le=32_000)
    """The most words (or bigrams) to learn. They are taken in as training meets them."""
    unknown_words: Literal["drop", "pad"] = "drop"
    """Whether a word outside the vocabulary vanishes or leaves a blank."""
    history: Annotated[int, Fixed] = Field(1, ge=1, le=8)
    """Observations that make up a state, the current one included."""
    history_spacing: Annotated[int, Fixed] = Field(1, ge=1, le=16)
    """Steps between the first two of them."""
    history_kind: Annotated[Literal["linear", "exp2", "exp1.25"], Fixed] = "linear"
    """Whether later gaps stay the same, or grow by a factor of 2 or 1.25."""

    epsilon: float = Field(1.0, ge=0, le=1)
    """The chance of a random command when learning starts."""
    final_epsilon: float = Field(0.2, ge=0, le=1)
    """Where that chance ends up."""
    epsilon_steps: int = Field(50_000, ge=1)
    """Steps over which it falls."""
    evaluation_epsilon: float = Field(0.05, ge=0, le=1)
    """The chance when the frozen policy is sampled rather than greedy."""
    learning_rate: float = Field(1e-3, gt=0)
    """RMSprop's rate when learning starts."""
    final_learning_rate: float | None = Field(None, ge=0)
    """Where the rate ends up; null keeps it."""
    learning_rate_steps: int = Field(1_000_000, ge=1)
    """Steps over which it falls."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The learner's discount."""
    minibatch: int = Field(64, ge=1, le=100_000)
    """Transitions in each gradient step."""
    update_period: int = Field(4, ge=1)
    """Environment steps between updates."""
    replays: int = Field(1, ge=1, le=1000)
    """Gradient steps in each update."""
    learn_start: int = Field(1000, ge=0)
    """Steps before the first update."""
    memory: int = Field(100_000, ge=1, le=10_000_000)
    """Transitions kept for replay. Every checkpoint holds them."""
    priority: float = Field(0.25, ge=0, le=1)
    """The chance that a draw comes from the transitions with a positive reward."""
    keep_non_terminal: float = Field(1.0, ge=0.01, le=1)
    """The chance of keeping a drawn transition that is not terminal."""
    target_period: int | None = Field(1000, ge=1)
    """Steps between copies to the target network; null uses none."""
    error_clip: float | None = Field(1.0, gt=0)
    """Errors are clipped to this, a Huber loss; null leaves them."""
    reward_limits: tuple[float, float] | None = None
    """Rewards are clipped to these."""
    rescale_rewards: bool = False
    """Then divide them by the largest so far, if that is above 1."""
    l2: float = Field(0.0, ge=0)
    """Weight decay, added to the gradient."""
    validation_size: int = Field(500, ge=1, le=100_000)
    """Transitions, fixed when learning starts, on which values and errors are logged."""
    best_episodes: int = Field(20, ge=0, le=10_000)
    """Episodes that the network and the best so far each play after an attempt; 0 keeps no best."""
    best: Literal["keep", "act", "restore"] = "keep"
    """Only store the best network, let it be the policy, or also go on training from it."""
    device: Annotated[str, Operational] = "cpu"
    """A torch device, such as `cuda`."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.reward_limits and self.reward_limits[0] >= self.reward_limits[1]:
            raise ValueError("`reward_limits` must be [lower, upper]")
        if self.best != "keep" and not self.best_episodes:
            raise ValueError(f"`best: {self.best}` needs `best_episodes` above 0")
        return self

    def shortest_iteration(self) -> int:
        """Each begins new episodes, and ends with those that choose the best network."""
        return 16_000

    def history_offsets(self) -> np.ndarray:
        """How many steps back each observation of a state lies."""
        growth = {"linear": 1, "exp2": 2, "exp1.25": 1.25}[self.history_kind]
        return np.cumsum([0, *(self.history_spacing * math.ceil(growth**k) for k in range(self.history - 1))])

    def epsilon_at(self, steps: int) -> float:
        return float(np.interp(steps - self.learn_start, [0, self.epsilon_steps], [self.epsilon, self.final_epsilon]))

    def learning_rate_at(self, steps: int) -> float:
        ends = self.learning_rate, self.learning_rate if self.final_learning_rate is None else self.final_learning_rate
        return float(np.interp(steps - self.learn_start, [0, self.learning_rate_steps], ends))

    def search_space(self) -> dict[str, Axis]:
        return {
            "learning_rate": by_factors(1e-4, 1e-2),
            "gamma": one_of(0.5, 0.9, 0.95, 0.99),
            "final_epsilon": between(0.02, 0.3),
            "epsilon_steps": by_factors(2000, 100_000),
        }
