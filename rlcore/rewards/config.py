"""The config's `reward:` section, which trains on a learned reward net in place of the environment's reward."""

from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from rlcore.policies.observer import Spaces
from rlcore.rewards.registry import NetReward, load_reward
from rlcore.rollout.scoring import LearnedReward
from rlcore.support.settings import FilePath, Fixed, Settings


class RewardConfig(Settings):
    """Says which reward net to train on, and how closely it must match the true reward before training starts."""

    path: Annotated[FilePath, Fixed]
    """The file of the reward net, in the `imitation` library's format or rlcore's. The run keeps its own copy."""
    type: Annotated[str, Fixed] = "RewardNet_processed"
    """Selects how the file is loaded and which of the net's outputs is used: a registered type, or your own
    `module:loader`.
    """
    options: Annotated[dict[str, Any], Fixed] = Field(default_factory=dict)
    """Keyword arguments for the loader that `type` selects, such as `alpha`."""
    done: Literal["terminated", "ended"] = "terminated"
    """Selects what the net gets as its `done` input. `terminated` is true only in terminal states, and `ended` also at
    time limits, as in `imitation`.
    """
    weight: float = Field(1.0, ge=0, le=1)
    """The learned reward's share in training. The learner gets weight · learned + (1 - weight) · true reward."""
    paces: Literal["environment", "learned"] = "environment"
    """Selects the return that the curriculum compares with its performance bound: the environment's or the learned one.
    """
    stepwise: bool = False
    """If true, the net is called at every step instead of once per rollout. The option `update_stats` and a loader of
    your own imply this.
    """

    episodes: int = Field(150, ge=30, le=10_000)
    """The number of episodes on which the net is validated before training, spread evenly over the parameters' ranges.
    """
    policy: FilePath | None = None
    """The folder of a run whose policy plays half of the validation episodes. Without it, all of them use random
    actions.
    """
    discount: float = Field(0.99, gt=0, le=1)
    """The discount factor of the potential shaping that `max_distance` ignores."""
    min_rank_correlation: float = Field(0.5, ge=-1, le=1)
    """The lowest accepted rank correlation between learned and true returns, both overall and in every region of the
    parameters. -1 accepts any net.
    """
    max_distance: float = Field(1.0, ge=0, le=1)
    """The largest accepted distance from the true reward, ignoring shaping and scale. 0 means equivalent, 0.71
    unrelated and 1 opposite.
    """
    max_disagreement: float | None = Field(None, ge=0)
    """The largest accepted disagreement between an ensemble's members, as a fraction of the learned reward's standard
    deviation.
    """

    def is_done(self, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        """Return the net's `done` input for transitions with these flags. All three are boolean arrays of one shape."""
        return terminated | truncated if self.done == "ended" else terminated

    def load(self, path: Path | str, spaces: Spaces) -> LearnedReward:
        """Load the reward net in `path` for an environment with these `spaces`, in the form that a collector calls.

        `path` may be the run's own copy of `self.path`.
        """
        env = SimpleNamespace(observation_space=spaces.observation, action_space=spaces.action)
        reward = load_reward(self.type, path, env, **self.with_variables().options)

        def learned(
            state: Any, action: np.ndarray, reached: Any, terminated: np.ndarray, truncated: np.ndarray
        ) -> np.ndarray:
            return reward(state, action, reached, self.is_done(terminated, truncated)).astype(float)

        is_pure = isinstance(reward.function, NetReward) and not self.options.get("update_stats")
        return LearnedReward(learned, self.weight, stepwise=self.stepwise or not is_pure)
