"""The result of `Collector.collect`, and what an actor adds in order to run in the two faster step loops."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rlcore.policies.actors import Actor

if TYPE_CHECKING:
    import torch

    from rlcore.rollout.compiled_loop import CompiledLoop


class Decision(NamedTuple):
    """What a rollout records of the actor at one step.

    By default the collector records `view.critic_inputs` and the actions that the environment was given. An actor that
    needs something else for its update returns a `Decision` as its state, and that is recorded instead. PPO, for
    example, records normalised inputs, unscaled actions and their log-probabilities.
    """

    inputs: Any
    """The inputs to record, with shape (envs, critic inputs)."""
    actions: Any
    """The actions to record, with shape (envs, ...)."""
    extras: dict[str, Any]
    """Further arrays to record, each with shape (envs, ...)."""


class Rollout(NamedTuple):
    """A fixed number of steps of every environment. The first two axes of each array are (time, envs).

    The arrays are NumPy's, except after the device loop. That loop returns torch tensors on the simulator's device,
    which the next call of `collect` overwrites.
    """

    inputs: Any
    """The inputs before each step, with shape (time, envs, critic inputs). The policy reads the leading columns.

    They are `view.critic_inputs`, unless the actor's `Decision` gave others.
    """
    actions: Any
    """The actions, with shape (time, envs, ...), in the environment's space unless the `Decision` gave others."""
    extras: dict[str, Any]
    """The `extras` of the actor's decisions, each with shape (time, envs, ...)."""
    rewards: Any
    """The rewards that the learner should maximise, with any learned reward blended in. The shape is (time, envs)."""
    terminated: Any
    """True where the step reached a terminal state, with shape (time, envs)."""
    truncated: Any
    """True where the step reached a time limit, with shape (time, envs). A critic should bootstrap there."""
    first: Any
    """True where the step was the first of its episode, with shape (time, envs)."""
    reached: Any
    """The `critic_inputs` that each step led to, before any reset, with shape (time, envs, critic inputs)."""


class CompiledActor(Actor):
    """An actor whose network is a Numba kernel, so that it can play a compiled task without returning to Python."""

    @abstractmethod
    def play_compiled(self, loop: "CompiledLoop", steps: int, first: np.ndarray, rng: np.random.Generator) -> Rollout:
        """Return the rollout that `act` would give in `steps` steps, from a kernel that calls `compiled_loop.advance`.

        `first` has shape (envs,), and is True where the first of these steps begins an episode.
        """


class DeviceActor(Actor):
    """An actor that can act on tensors, so that a tensor simulator's steps never leave their device."""

    device: "torch.device"
    """The device of the actor's network. The device loop runs only if the simulator is on the same one."""
    capturable: bool
    """Whether `act_on_device` may be captured in a CUDA graph. It must then change its state in place."""

    @abstractmethod
    def begin_rollout(self, envs: int, rng: np.random.Generator) -> None:
        """Prepare a rollout of `envs` environments, for example by drawing all of its exploration noise."""

    @abstractmethod
    def act_on_device(self, inputs: "torch.Tensor", first: "torch.Tensor", time: "torch.Tensor") -> Decision:
        """Return the decision for one step. Its `actions` are played, and are unscaled as `ActionMap` takes them.

        `inputs` has shape (envs, critic inputs), `first` has shape (envs,), and `time` has shape (1,) and counts the
        steps of this rollout.
        """

    @abstractmethod
    def end_rollout(self) -> None:
        """Copy to the host whatever the actor has changed on the device and must keep, such as running statistics."""
