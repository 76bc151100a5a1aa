"""What the learners that update on whole episodes share: their common options, and a function to play episodes."""

from collections.abc import Callable, Iterable
from typing import Annotated, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field, field_validator

from rlcore.errors import InputError
from rlcore.learners.base import MAX_ENVS, LearnerConfig, Schedule, Widths
from rlcore.policies.observer import PolicyInput
from rlcore.rollout.collector import Collector
from rlcore.support.plugins import import_object
from rlcore.support.settings import Fixed, Operational

_OPTIMISERS = {"adam": "torch.optim:Adam", "sgd": "torch.optim:SGD", "rmsprop": "torch.optim:RMSprop"}


class EpisodicConfig(LearnerConfig):
    """The options that REINFORCE and the zero-order learner have in common."""

    envs: int = Field(16, ge=1, le=MAX_ENVS)
    """The largest number of an update's episodes that are played in parallel."""
    optimiser: Annotated[str, Fixed] = "adam"
    """The optimiser: `adam`, `sgd`, `rmsprop`, or `module:name`, which is called with `(parameters, lr=...)`."""
    learning_rate: float = Field(0.01, gt=0)
    """The optimiser's learning rate at the start of the run."""
    learning_rate_schedule: Schedule = "constant"
    """With `linear`, the learning rate falls to zero over the whole run."""
    hidden: Annotated[Widths, Fixed] = (64,)
    """The widths of the default network's hidden layers."""
    activation: Annotated[Literal["tanh", "relu"], Fixed] = "tanh"
    """The activation function of the default network's hidden layers."""
    device: Annotated[str, Operational] = "cpu"
    """The torch device of the network, such as `cuda`."""

    @field_validator("optimiser")
    @classmethod
    def _in_any_case(cls, name: str) -> str:
        return name if ":" in name else name.lower()

    def make_optimiser(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        """Return the configured torch optimiser for `parameters`."""
        reference = self.optimiser if ":" in self.optimiser else _OPTIMISERS.get(self.optimiser)
        if reference is None:
            raise InputError(f"learner.optimiser: choose from {', '.join(_OPTIMISERS)} or module:name.")
        return import_object(reference)(parameters, lr=self.learning_rate)


class Played(NamedTuple):
    """The steps of some complete episodes, one episode after another and each in time order."""

    columns: list[np.ndarray]
    """The arrays that the `act` function of `play` returned besides the actions, each with shape (steps, ...)."""
    rewards: list[np.ndarray]
    """The rewards of each episode, as an array of shape (episode length,)."""


def play(
    collector: Collector, episodes: int, act: Callable[[PolicyInput], tuple[np.ndarray, ...]], **options: object
) -> Played:
    """Play exactly `episodes` new episodes to their ends, and return their steps.

    `act(view)` returns the actions, followed by any arrays of shape (envs, ...) to record. The `options` go to
    `Collector.start`.
    """
    collector.start(episodes, **options)  # type: ignore[arg-type]
    steps = []
    while collector.running.any():
        numbers = np.where(collector.running, collector.episode_numbers, -1)
        actions, *kept = act(collector.view)
        steps.append((numbers, collector.step(actions).rewards, *kept))
    numbers, rewards, *columns = map(np.concatenate, zip(*steps, strict=True))
    order = np.argsort(numbers, kind="stable")[np.count_nonzero(numbers < 0) :]
    ends = np.bincount(numbers[order]).cumsum()
    return Played([column[order] for column in columns], np.split(rewards[order], ends[:-1]))
