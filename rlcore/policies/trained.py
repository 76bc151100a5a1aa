"""The actor of a run that rlcore trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import RawObservation
from rlcore.policies.actors import Actor
from rlcore.policies.foreign.actions import ActionCheck
from rlcore.policies.foreign.environment import Environment
from rlcore.policies.foreign.parameter_mapping import ParameterMapping
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.network import PolicyNetwork
from rlcore.policies.observer import Observer, PolicyInput
from rlcore.policies.spec import PolicySpec, policy_spec


@dataclass(frozen=True, eq=False)
class TrainedActor(Actor):
    """A learner's actor together with the preprocessing that it was trained with.

    It builds the network's inputs from the raw observations, and keeps its own observation history in its state.
    It therefore acts the same under any config, whatever that config's `observation:` section says.
    """

    inner: Actor
    """The learner's own actor, which reads `view.inputs` as `observer` lays them out."""
    observer: Observer
    parameters: Mapping[str, ParameterConfig]
    """The randomized parameters of the run, in the order of their columns."""
    export_network: Callable[[], PolicyNetwork | None]
    """The learner's method of that name. It is only called when `spec` is read."""
    mapping: ParameterMapping | None = None
    """The translation from another config's parameter values to the run's. `in_environment` sets it."""
    check: ActionCheck | None = None
    """The check that clips actions to another config's bounds. `in_environment` sets it."""

    @cached_property
    def spec(self) -> PolicySpec | None:
        network = self.export_network()
        return None if network is None else policy_spec(network, self.observer, list(self.parameters))

    @property
    def sees_parameters(self) -> bool:
        return self.observer.config.parameters == "both"

    @property
    def remembers(self) -> bool:
        return self.inner.remembers or self.observer.config.history > 0

    def in_environment(self, environment: Environment, name: str) -> Self:
        """Return this actor adapted to `environment`, which need not be the one that it was trained in.

        Raise InputError, calling the policy `name`, if the spaces differ or if a parameter that the policy sees has
        another meaning there.
        """
        environment.require_spaces(name, self.observer.spaces.observation, self.observer.spaces.action)
        meanings = {key: parameter.meaning(key) for key, parameter in self.parameters.items()}
        return replace(
            self,
            mapping=ParameterMapping(name, meanings, environment.parameters) if self.sees_parameters else None,
            check=ActionCheck(environment.spaces.action, PolicyReference(name, {}), environment.declared.action),
        )

    def initial_state(self, envs: int) -> tuple[np.ndarray, Any]:
        return self.observer.blank_history(envs), self.inner.initial_state(envs)

    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        history, memory = state
        values = view.parameters if self.sees_parameters else None
        if self.mapping and values is not None:
            values = self.mapping(values)
        own = self.observer.view(RawObservation(view.observations, view.action_mask), history, values, view.first)
        actions, memory = self.inner.act(own, memory, rng)
        state = self.observer.history_after(own, actions), memory
        return (self.check(actions, len(view.first)) if self.check else actions), state
