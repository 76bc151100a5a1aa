"""Actors: frozen policies whose memory, if they have one, is a value that the caller holds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcore.envs.batch import RawObservation
from rlcore.envs.spaces import ActionMap
from rlcore.policies.observer import PolicyInput

ActionFunction = Callable[[PolicyInput, np.random.Generator | None], np.ndarray]
"""A policy without a state: `function(view, rng)` gives the actions."""


class Actor(ABC):
    def initial_state(self, rows: int) -> Any:
        return None

    @abstractmethod
    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        """Actions in the environment's space, sampled with `rng` or greedy without, and the next state.

        Rows where `view.first` is set begin an episode, whatever their state holds.
        """


class RawActor(ABC):
    """A policy that does its own preprocessing, as one that was trained elsewhere does."""

    def initial_state(self, rows: int) -> Any:
        return None

    @abstractmethod
    def act(
        self, seen: RawObservation, values: np.ndarray, first: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        """As `Actor.act`. `values` are each row's parameters, for a policy that is told them."""


@dataclass(frozen=True)
class _FunctionActor(Actor):
    function: ActionFunction

    def act(self, view: PolicyInput, state: None, rng: np.random.Generator | None) -> tuple[np.ndarray, None]:
        return self.function(view, rng), None


def as_actor(policy: Actor | ActionFunction) -> Actor:
    return policy if isinstance(policy, Actor) else _FunctionActor(policy)


class RandomActor(Actor):
    """Uniform actions. Odd rows repeat theirs with probability `hold`, which reaches further states."""

    def __init__(self, actions: ActionMap, hold: float = 0.0) -> None:
        self._actions, self._hold = actions, hold

    def act(
        self, view: PolicyInput, state: np.ndarray | None, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert rng, "random play has no greedy action"
        actions, rows = self._actions, len(view.first)
        shape = rows, actions.size
        drawn = rng.uniform(-1, 1, shape) if actions.continuous else rng.integers(actions.choices, size=shape)
        if self._hold and state is not None:
            held = rng.random(rows) < self._hold * (np.arange(rows) % 2)
            drawn[held] = state[held]
        return actions(drawn if view.action_mask is None else _nearest_allowed(drawn, view.action_mask, actions)), drawn


def _nearest_allowed(picks: np.ndarray, mask: np.ndarray, layout: ActionMap) -> np.ndarray:
    parts = np.split(mask, layout.choices.cumsum()[:-1], axis=1)
    steps_ahead = [(np.arange(part.shape[1]) - picks[:, [i]]) % part.shape[1] for i, part in enumerate(parts)]
    return np.stack([np.where(part, far, np.inf).argmin(1) for part, far in zip(parts, steps_ahead, strict=True)], 1)
