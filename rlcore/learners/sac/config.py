"""SAC's options."""

from typing import Annotated, Self

from gymnasium import Space
from gymnasium.spaces import Text, flatdim
from pydantic import Field

from rlcore.envs.spaces import ActionMap
from rlcore.learners.base import MAX_ENVS, LearnerConfig, TaskTraits, Widths, default_horizon
from rlcore.learners.images import has_images
from rlcore.policies.observer import Spaces
from rlcore.support.search_space import Axis, by_factors, one_of
from rlcore.support.settings import Fixed, Initial, Operational

LEARNING_RATE, FEW_FEATURES = 2e-3, 30
LONG_STEP_SECONDS = 0.04
UNKNOWN_STEP_SECONDS = 0.02  # assumed of a simulator that does not state its step
HORIZON_SECONDS = 2.0
RANDOM_STEPS = 5000


def sac_misfit(spaces: Spaces) -> str | None:
    """Return why SAC cannot handle `spaces`, or None if it can. Asking here does not import torch."""
    if spaces.text or has_images(spaces.observation):
        return "needs numeric observations without images"
    return None if ActionMap(spaces.action).bounded else "needs continuous actions with bounds"


class SacConfig(LearnerConfig):
    """The options of `learner.kind: sac`."""

    envs: int = Field(16, ge=1, le=MAX_ENVS)
    """The number of environments that step in parallel."""
    updates_per_step: float = Field(0.125, gt=0, le=100)
    """The gradient steps for each environment step. They take most of the time. Raise it for a very slow simulator."""
    minibatch: int = Field(256, ge=1, le=65_536)
    """The number of replayed steps in each gradient step."""
    learning_rate: float = Field(LEARNING_RATE, gt=0)
    """The critics' learning rate at the start of the run. It falls linearly to 30% of that, and the policy's is half
    of it. The default is lower for observations of over 30 numbers.
    """
    gamma: float = Field(0.99, ge=0, lt=1)
    """The discount factor. If it is above 0.99, it starts there and rises over four fifths of the run. The default
    looks ahead by a quarter of the time limit, from 50 steps up to the longer of 100 steps and two simulated seconds.
    """
    pessimism: float = Field(0.5, ge=0, le=1)
    """How a value is made from the two critics: 0 takes their mean, and 1 the lower one. The default is in proportion
    to the time that a step simulates, and is 1 from 0.04 seconds.
    """
    return_steps: int = Field(3, ge=1, le=100)
    """The number of real rewards in each of the critics' targets, before their own estimate takes over. The default
    is 1 if a step simulates 0.04 seconds or more, and no parameter delays the actions.
    """
    replay_steps: int = Field(1_000_000, ge=1, le=100_000_000)
    """The size of the replay buffer. When it is full, the steps of the oldest iterations are dropped."""
    random_steps: Annotated[int, Initial] = Field(RANDOM_STEPS, ge=0)
    """The steps with random actions that come before the first update. The default is at most a tenth of the run."""
    hidden: Annotated[Widths, Fixed] = (128, 128)
    """The widths of the policy's hidden layers."""
    critic_hidden: Annotated[Widths, Fixed] = (256, 256)
    """The widths of the hidden layers of each of the two critics."""
    device: Annotated[str, Operational] = "cpu"
    """The torch device of the networks, such as `cuda`."""

    def for_task(self, task: TaskTraits) -> Self:
        seconds = task.step_seconds or UNKNOWN_STEP_SECONDS
        horizon = default_horizon(task.max_episode_steps, max(HORIZON_SECONDS / seconds, 100))
        return self.with_defaults(
            gamma=1 - 1 / horizon,
            # Caution adds up from step to step. Too much of it in each second keeps a hopper standing still.
            pessimism=round(min(seconds / LONG_STEP_SECONDS, 1), 2),
            return_steps=1 if seconds >= LONG_STEP_SECONDS and not task.has_action_delay else 3,
            random_steps=int(min(RANDOM_STEPS, task.budget / 10)),
        )

    def for_observations(self, space: Space) -> Self:
        # Adam moves every weight alike, so one step changes a unit the more, the more inputs it has.
        width = FEW_FEATURES if isinstance(space, Text) else max(flatdim(space), FEW_FEATURES)
        return self.with_defaults(learning_rate=float(f"{LEARNING_RATE * (FEW_FEATURES / width) ** 0.75:.2g}"))

    def search_space(self) -> dict[str, Axis]:
        return {
            "learning_rate": by_factors(2e-4, 6e-3),
            "gamma": one_of(0.95, 0.98, 0.99, 0.995),
            "pessimism": one_of(0.0, 0.5, 1.0),
            "return_steps": one_of(1, 3, 6),
        }
