"""`Actor`, the one interface through which rlcore plays any policy, and the simplest actors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space

from rlcore.envs.batch import Observations
from rlcore.envs.spaces import ActionMap, flatten
from rlcore.policies.observer import PolicyInput
from rlcore.policies.spec import PolicySpec

ActionFunction = Callable[[PolicyInput, np.random.Generator | None], np.ndarray]
"""The short form in which a learner may give a policy that has no memory: `function(view, rng)` returns the actions.

`as_actor` turns such a function into an `Actor`.
"""


class Actor(ABC):
    """A frozen policy that acts in a batch of environments.

    An actor does not store its memory of an episode, such as a recurrent state. The caller holds that as `state` and
    passes it back at each step, so one actor can play in several batches at once.

    A learner's actor reads `view.inputs`, the network inputs that the collector has built. A loaded actor does its own
    preprocessing, and reads `view.observations` and `view.parameters` instead.

    ```python
    class Smoothed(Actor):
        def initial_state(self, envs):
            return np.zeros((envs, 1))

        def act(self, view, state, rng):
            previous = np.where(view.first[:, None], 0, state)
            actions = 0.9 * previous - 0.1 * view.inputs[:, :1]
            return actions, actions
    ```
    """

    @property
    def spec(self) -> PolicySpec | None:
        """The whole policy as plain data, which exporters read. It is None if the actor cannot be exported."""
        return None

    @property
    def sees_parameters(self) -> bool:
        """Whether `act` needs `view.parameters`, the physical values of the randomized parameters."""
        return False

    @property
    def remembers(self) -> bool:
        """Whether an action depends on earlier steps of its episode."""
        state = self.initial_state(1)
        return state.size > 0 if isinstance(state, np.ndarray) else state is not None

    def initial_state(self, envs: int) -> Any:
        """Return the state before the first step of `envs` environments. It is None for an actor without memory."""
        return None

    @abstractmethod
    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        """Return the actions for `view`, and the state to pass to the next call.

        The actions have shape (envs, *action_space.shape) and are in the environment's units. They are sampled with
        `rng`, or greedy if `rng` is None. An environment for which `view.first` is true begins a new episode, so the
        actor must ignore what `state` holds for it.
        """


def raw_view(
    space: Space,
    observations: Observations,
    first: np.ndarray,
    action_mask: np.ndarray | None = None,
    parameters: np.ndarray | None = None,
) -> PolicyInput:
    """Return the view with which to call a loaded actor where no collector builds one.

    `observations` is a batch from `space`, and `first` is (envs,) bool. `action_mask` is (envs, choices) bool, and
    `parameters` has physical values with shape (envs, parameters). The view's inputs are the flattened observations.
    """
    inputs = flatten(space, observations)
    return PolicyInput(inputs, inputs, action_mask, first, observations=observations, parameters=parameters)


@dataclass(frozen=True)
class _FunctionActor(Actor):
    """An actor without memory that calls a learner's `ActionFunction`."""

    function: ActionFunction

    def act(self, view: PolicyInput, state: None, rng: np.random.Generator | None) -> tuple[np.ndarray, None]:
        return self.function(view, rng), None


def as_actor(policy: Actor | ActionFunction) -> Actor:
    """Return what a learner's `policy()` gave as an `Actor`, wrapping it if it is a plain function."""
    return policy if isinstance(policy, Actor) else _FunctionActor(policy)


class RandomActor(Actor):
    """An actor that draws uniformly random actions, among the allowed ones if there is an action mask.

    Environments with an odd index repeat their last action with probability `hold`. Sustained actions reach states that
    independent noise would not.
    """

    def __init__(self, actions: ActionMap, hold: float = 0.0) -> None:
        self._actions, self._hold = actions, hold

    def act(
        self, view: PolicyInput, state: np.ndarray | None, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        assert rng, "random play has no greedy action"
        actions, envs = self._actions, len(view.first)
        shape = envs, actions.size
        drawn = rng.uniform(-1, 1, shape) if actions.continuous else rng.integers(actions.choices, size=shape)
        if self._hold and state is not None:
            held = rng.random(envs) < self._hold * (np.arange(envs) % 2)
            drawn[held] = state[held]
        return actions(drawn if view.action_mask is None else _nearest_allowed(drawn, view.action_mask, actions)), drawn


def _nearest_allowed(picks: np.ndarray, mask: np.ndarray, layout: ActionMap) -> np.ndarray:
    """Replace each forbidden choice in `picks`, of shape (envs, parts), by the next allowed one, wrapping around."""
    parts = np.split(mask, layout.choices.cumsum()[:-1], axis=1)
    steps_ahead = [(np.arange(part.shape[1]) - picks[:, [i]]) % part.shape[1] for i, part in enumerate(parts)]
    return np.stack([np.where(part, far, np.inf).argmin(1) for part, far in zip(parts, steps_ahead, strict=True)], 1)
