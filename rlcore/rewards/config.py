"""The `reward:` section."""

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
    path: Annotated[FilePath, Fixed]
    """A reward net, in imitation's format or rlcore's. The run keeps its own copy."""
    type: Annotated[str, Fixed] = "RewardNet_processed"
    """How to read it: a registered type, or `module:loader`."""
    options: Annotated[dict[str, Any], Fixed] = Field(default_factory=dict)
    """For that type, such as `alpha`."""
    done: Literal["terminated", "ended"] = "terminated"
    """What the net is told is an episode's end; `ended` includes time limits, as imitation does."""
    weight: float = Field(1.0, ge=0, le=1)
    """The learner gets weight · learned + (1 - weight) · true reward."""
    paces: Literal["environment", "learned"] = "environment"
    """Which of the two returns the curriculum holds against its bound."""
    stepwise: bool = False
    """Ask the net at every step, and not once a rollout. Implied by `update_stats` and by a loader of your own."""

    episodes: int = Field(150, ge=30, le=10_000)
    """For validation, spread evenly over the parameters' ranges."""
    policy: FilePath | None = None
    """A run folder whose policy plays half of those episodes. Otherwise all are random."""
    discount: float = Field(0.99, gt=0, le=1)
    """Of the shaping that the distance ignores."""
    min_rank_correlation: float = Field(0.5, ge=-1, le=1)
    """With the true returns, overall and in every region. -1 accepts any net."""
    max_distance: float = Field(1.0, ge=0, le=1)
    """From the true reward, ignoring shaping and scale: 0 is equivalent, 0.71 unrelated, 1 opposite."""
    max_disagreement: float | None = Field(None, ge=0)
    """Of an ensemble's members, as a share of the reward's own deviation."""

    def is_done(self, terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
        return terminated | truncated if self.done == "ended" else terminated

    def load(self, path: Path | str, spaces: Spaces) -> LearnedReward:
        """The net in `path`, which may be a run's own copy, as a collector uses it."""
        env = SimpleNamespace(observation_space=spaces.observation, action_space=spaces.action)
        reward = load_reward(self.type, path, env, **self.with_variables().options)

        def learned(
            state: Any, action: np.ndarray, reached: Any, terminated: np.ndarray, truncated: np.ndarray
        ) -> np.ndarray:
            return reward(state, action, reached, self.is_done(terminated, truncated)).astype(float)

        is_pure = isinstance(reward.function, NetReward) and not self.options.get("update_stats")
        return LearnedReward(learned, self.weight, stepwise=self.stepwise or not is_pure)
