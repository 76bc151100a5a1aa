"""The DQN's options. The defaults follow those of LSTM-DQN's Home world, but anneal and learn faster."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from rlcore.learners.base import MAX_ENVS, LearnerConfig, Widths
from rlcore.support.search_space import Axis, between, by_factors, one_of
from rlcore.support.settings import FilePath, Fixed, Initial, Operational


class DqnConfig(LearnerConfig):
    """The options of `learner.kind: dqn`. Steps are counted over all environments together."""

    envs: int = Field(8, ge=1, le=MAX_ENVS)
    """The number of environments that step in parallel."""
    encoder: Annotated[Literal["auto", "lstm", "rnn", "words", "bigrams", "mlp"], Fixed] = "auto"
    """The observation encoder. `auto` is `lstm` for text and `mlp` for numbers. `words` and `bigrams` use counts."""
    embedding: int = Field(20, ge=1, le=4096)
    """The size of a word's vector, for `lstm` and `rnn`."""
    pretrained_embeddings: Annotated[FilePath | None, Initial] = None
    """A text file with a word and its vector on each line, as GloVe's are."""
    width: int = Field(20, ge=1, le=4096)
    """The width of the recurrent and dense layers of the `lstm` and `rnn` encoders."""
    hidden: Widths = (100, 100)
    """The widths of the ReLU layers of `words`, `bigrams` and `mlp`. With none, Q-values are linear in the input."""
    max_tokens: int = Field(100, ge=1, le=10_000)
    """The number of tokens after which a text is cut off."""
    vocabulary: int = Field(1000, ge=1, le=32_000)
    """The most words (or bigrams) to learn. They are added in the order in which training meets them."""
    unknown_words: Literal["drop", "pad"] = "drop"
    """Whether a word outside the vocabulary vanishes or leaves a blank."""
    history: Annotated[int, Fixed] = Field(1, ge=1, le=8)
    """The number of observations that make up a state, including the current one."""
    history_spacing: Annotated[int, Fixed] = Field(1, ge=1, le=16)
    """The number of steps between the two most recent observations of a state."""
    history_kind: Annotated[Literal["linear", "exp2", "exp1.25"], Fixed] = "linear"
    """Whether the gaps between a state's older observations stay the same, or grow by a factor of 2 or 1.25."""

    epsilon: float = Field(1.0, ge=0, le=1)
    """The probability of a random action when learning starts."""
    final_epsilon: float = Field(0.2, ge=0, le=1)
    """The probability of a random action after `epsilon_steps`."""
    epsilon_steps: int = Field(50_000, ge=1)
    """The number of steps over which `epsilon` falls linearly to `final_epsilon`."""
    evaluation_epsilon: float = Field(0.05, ge=0, le=1)
    """The probability of a random action when the trained policy is sampled rather than greedy."""
    learning_rate: float = Field(1e-3, gt=0)
    """RMSprop's learning rate when learning starts."""
    final_learning_rate: float | None = Field(None, ge=0)
    """The learning rate after `learning_rate_steps`. With null, the rate stays constant."""
    learning_rate_steps: int = Field(1_000_000, ge=1)
    """The number of steps over which `learning_rate` moves linearly to `final_learning_rate`."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor of the Q-values."""
    minibatch: int = Field(64, ge=1, le=100_000)
    """The number of transitions in each gradient step."""
    update_period: int = Field(4, ge=1)
    """The number of environment steps between updates."""
    replays: int = Field(1, ge=1, le=1000)
    """The number of gradient steps in each update."""
    learn_start: int = Field(1000, ge=0)
    """The number of environment steps before the first update."""
    memory: int = Field(100_000, ge=1, le=10_000_000)
    """The capacity of the replay buffer, in transitions. Every checkpoint holds the buffer."""
    priority: float = Field(0.25, ge=0, le=1)
    """The probability that a replayed transition is drawn from those with a positive reward."""
    keep_non_terminal: float = Field(1.0, ge=0.01, le=1)
    """The probability of keeping a drawn transition that is not terminal. Lower it to replay more terminal ones."""
    target_period: int | None = Field(1000, ge=1)
    """The number of steps between copies to the target network. With null, there is no target network."""
    error_clip: float | None = Field(1.0, gt=0)
    """TD errors are clipped to this magnitude, which gives a Huber loss. With null, the loss is quadratic."""
    reward_limits: tuple[float, float] | None = None
    """Rewards are clipped to this `[lower, upper]` range."""
    rescale_rewards: bool = False
    """After clipping, divide rewards by the largest reward so far, if that is above 1."""
    l2: float = Field(0.0, ge=0)
    """The coefficient of the weight decay that is added to the gradient."""
    validation_size: int = Field(500, ge=1, le=100_000)
    """The number of transitions, drawn once when learning starts, on which values and TD errors are logged."""
    best_episodes: int = Field(20, ge=0, le=10_000)
    """After each attempt, the latest and the best network each play this many episodes. With 0, no best is kept."""
    best: Literal["keep", "act", "restore"] = "keep"
    """`keep` only stores the best network, `act` makes it the policy, and `restore` also trains on from it."""
    device: Annotated[str, Operational] = "cpu"
    """The torch device of the networks, such as `cuda`."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.reward_limits and self.reward_limits[0] >= self.reward_limits[1]:
            raise ValueError("`reward_limits` must be [lower, upper]")
        if self.best != "keep" and not self.best_episodes:
            raise ValueError(f"`best: {self.best}` needs `best_episodes` above 0")
        return self

    def shortest_iteration(self) -> int:
        """Return 16,000 steps, since each iteration starts new episodes and ends by choosing the best network."""
        return 16_000

    def history_offsets(self) -> np.ndarray:
        """Return how many steps ago each observation of a state was made, with shape (history,). The first is 0."""
        growth = {"linear": 1, "exp2": 2, "exp1.25": 1.25}[self.history_kind]
        return np.cumsum([0, *(self.history_spacing * math.ceil(growth**k) for k in range(self.history - 1))])

    def epsilon_at(self, steps: int) -> float:
        """Return the probability of a random action after `steps` environment steps of training."""
        return float(np.interp(steps - self.learn_start, [0, self.epsilon_steps], [self.epsilon, self.final_epsilon]))

    def learning_rate_at(self, steps: int) -> float:
        """Return the learning rate once the run has trained for `steps` steps, summed over all environments."""
        ends = self.learning_rate, self.learning_rate if self.final_learning_rate is None else self.final_learning_rate
        return float(np.interp(steps - self.learn_start, [0, self.learning_rate_steps], ends))

    def search_space(self) -> dict[str, Axis]:
        return {
            "learning_rate": by_factors(1e-4, 1e-2),
            "gamma": one_of(0.5, 0.9, 0.95, 0.99),
            "final_epsilon": between(0.02, 0.3),
            "epsilon_steps": by_factors(2000, 100_000),
        }
