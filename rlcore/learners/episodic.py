"""Learning from whole episodes: playing them, and the options that such learners share."""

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
    envs: int = Field(16, ge=1, le=MAX_ENVS)
    """The most episodes of one update that are played side by side."""
    optimiser: Annotated[str, Fixed] = "adam"
    """`adam`, `sgd`, `rmsprop`, or `module:name`, which is called with `(parameters, lr=...)`."""
    learning_rate: float = Field(0.01, gt=0)
    """At the start of the run."""
    learning_rate_schedule: Schedule = "constant"
    """`linear` falls to zero over the whole run."""
    hidden: Annotated[Widths, Fixed] = (64,)
    """Layer widths of the default network."""
    activation: Annotated[Literal["tanh", "relu"], Fixed] = "tanh"
    """Between those layers."""
    device: Annotated[str, Operational] = "cpu"
    """A torch device, such as `cuda`."""

    @field_validator("optimiser")
    @classmethod
    def _in_any_case(cls, name: str) -> str:
        return name if ":" in name else name.lower()

    def make_optimiser(self, parameters: Iterable[torch.Tensor]) -> torch.optim.Optimizer:
        reference = self.optimiser if ":" in self.optimiser else _OPTIMISERS.get(self.optimiser)
        if reference is None:
            raise InputError(f"learner.optimiser: choose from {', '.join(_OPTIMISERS)} or module:name.")
        return import_object(reference)(parameters, lr=self.learning_rate)


class Played(NamedTuple):
    """Whole episodes laid end to end, each in time order."""

    columns: list[np.ndarray]
    """What `act` asked to keep, each (steps, ...)."""
    rewards: list[np.ndarray]
    """One array for each episode."""


def play(
    collector: Collector, episodes: int, act: Callable[[PolicyInput], tuple[np.ndarray, ...]], **options: object
) -> Played:
    """Begin exactly `episodes` and finish them all. `act` gives the actions, then any arrays to keep."""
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
