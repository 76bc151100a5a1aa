"""`Policy`, the object that `rlcore.load_policy` returns to users."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple
from numpy.typing import ArrayLike

from rlcore.contexts.parameters import ParameterConfig
from rlcore.errors import InputError
from rlcore.policies.actors import Actor, raw_view
from rlcore.policies.observer import Spaces


class Policy:
    """A loaded policy that maps a batch of raw observations to actions in the environment's units.

    Observation normalisation, the observation history, recurrent state and action scaling all happen inside.
    Get one from `rlcore.load_policy`.

    ```python
    policy = rlcore.load_policy("runs/pendulum")
    actions = policy.act([[1, 0, 0], [0, 1, 0]])  # two robots, so two actions
    policy.reset([True, False])  # the first robot begins a new episode
    ```
    """

    def __init__(
        self, actor: Actor, spaces: Spaces, parameters: Mapping[str, ParameterConfig], seed: int | None
    ) -> None:
        self.actor = actor
        """The stateless `Actor` that computes the actions. This class only holds its state between calls."""
        self.observation_space = spaces.observation
        """The Gymnasium space of one observation."""
        self.action_space = spaces.action
        """The Gymnasium space of one action."""
        self._parameters, self._rng = parameters, np.random.default_rng(seed)
        self._first = np.zeros(0, bool)

    @property
    def remembers(self) -> bool:
        """Whether an action depends on earlier steps of its episode, so that each episode must begin with `reset`."""
        return self.actor.remembers

    def act(
        self,
        observations: Any,
        greedy: bool = True,
        *,
        parameters: Mapping[str, ArrayLike] | None = None,
        action_mask: ArrayLike | None = None,
    ) -> np.ndarray:
        """Return one action for each environment, with shape (envs, *action_space.shape).

        `observations` has shape (envs, *observation_space.shape), or is a dict or tuple of such arrays for a Dict or
        Tuple space. Index i continues the episode that index i had in the last call. A call with another number of
        environments begins new episodes in all of them.

        With `greedy=False`, actions are sampled from the policy's distribution.

        A policy that was trained to see the randomized parameters needs `parameters`. It maps each name to a physical
        value or label, or to one for each environment. Other policies ignore it.

        `action_mask` has shape (envs, choices), and is true for each allowed choice of a discrete action. Only
        policies that were trained with masks obey it.
        """
        envs = _count_envs(self.observation_space, observations)
        if envs != len(self._first):
            self._first, self._state = np.ones(envs, bool), self.actor.initial_state(envs)
        mask = None if action_mask is None else np.asarray(action_mask, bool).reshape(envs, -1)
        values = self._values(parameters, envs) if self.actor.sees_parameters else None
        view = raw_view(self.observation_space, observations, self._first, mask, values)
        if view.inputs.dtype.kind == "f" and not np.isfinite(view.inputs).all():
            raise InputError("Observations must be finite.")
        actions, self._state = self.actor.act(view, self._state, None if greedy else self._rng)
        self._first = np.zeros(envs, bool)
        return actions

    def reset(self, mask: ArrayLike | None = None) -> None:
        """Begin a new episode, forgetting the history and recurrent state of the last one.

        `mask` has shape (envs,), and is true for the environments to reset. By default, all are reset.
        """
        if mask is None:
            self._first[:] = True
        elif len(self._first):
            if np.shape(mask) != self._first.shape:
                raise InputError(f"Expected a mask of shape {self._first.shape}, got {np.shape(mask)}.")
            self._first |= np.asarray(mask, bool)

    def _values(self, parameters: Mapping[str, ArrayLike] | None, envs: int) -> np.ndarray:
        """Return the given parameters with shape (envs, parameters), each label replaced by its index."""
        if parameters is None or set(parameters) != set(self._parameters):
            raise InputError(f"This policy sees its parameters: pass parameters= with {list(self._parameters)}.")
        columns = []
        for name, parameter in self._parameters.items():
            try:
                given = np.vectorize(parameter.value_of)(parameters[name]) if parameter.labels else parameters[name]
                columns.append(np.broadcast_to(given, envs))
                if not np.isfinite(columns[-1]).all():
                    raise ValueError("its values must be finite")
            except ValueError as error:
                raise InputError(f"parameters: {name}: {error}.") from None
        return np.stack(columns, axis=1)


def _count_envs(space: Space, batch: Any) -> int:
    """Return the batch size, or raise InputError if `batch` is not a batch of observations from `space`."""
    if isinstance(space, Dict):
        if not isinstance(batch, Mapping) or set(space) - set(batch):
            raise InputError(f"Expected a dict of batches with the keys {list(space)}.")
        return max(_count_envs(part, batch[key]) for key, part in space.items())
    if isinstance(space, Tuple):
        return max(_count_envs(part, item) for part, item in zip(space, batch, strict=True))
    shape, single = np.shape(batch), space.shape or ()
    if not shape or shape[1:] != single or not shape[0]:
        wanted = ", ".join(["envs", *map(str, single)])
        raise InputError(f"Expected a batch of observations of shape ({wanted}), got {shape}.")
    return shape[0]
