"""A user's function from observations to actions, as an actor."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rlcore.errors import InputError, RunError, describe
from rlcore.policies.actors import Actor
from rlcore.policies.foreign.actions import ActionCheck
from rlcore.policies.foreign.environment import Environment
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.observer import PolicyInput
from rlcore.policies.policy import Policy


class CallableActor(Actor):
    """An actor that calls `function(observations)` on each batch of raw observations, and checks the actions.

    Unlike other actors, the function keeps any memory itself. If `reset` is given, it is called with an (envs,) bool
    mask of the environments whose episodes begin. The actor's state only says whether a step has been played.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        reset: Callable | None,
        reference: PolicyReference,
        environment: Environment,
    ) -> None:
        self._function, self._reset, self._name = function, reset, reference.name
        # A function never sees the masks, so its scores are the only way in which it can obey them.
        reference = replace(reference, options={"masks": "environment"} | reference.options)
        self._check = ActionCheck(environment.spaces.action, reference, environment.declared.action)
        self._space = environment.spaces.observation

    @property
    def remembers(self) -> bool:
        return self._reset is not None

    def initial_state(self, envs: int) -> bool:
        return False

    def act(self, view: PolicyInput, state: bool, rng: np.random.Generator | None) -> tuple[np.ndarray, bool]:
        envs = len(view.first)
        try:
            if self._reset and view.first.any():
                # A Policy refuses a mask of another size than its last batch, so at first it is reset as a whole.
                whole = not state and isinstance(getattr(self._reset, "__self__", None), Policy)
                self._reset(None if whole else view.first.copy())
            actions = self._function(copy.deepcopy(view.observations))
        except InputError:
            raise
        except Exception as error:
            shape = (envs, *self._space.shape) if self._space.shape is not None else self._space
            raise RunError(f"{self._name} raised {describe(error)!r} on observations of shape {shape}.") from error
        return self._check(actions, envs, view.action_mask), True
