"""PPO's policy while it collects rollouts: it explores, and it updates the running statistics of its inputs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.learners import sampling
from rlcore.learners.ppo import compiled_rollout
from rlcore.learners.ppo.compiled_path import CompiledPath
from rlcore.policies.actors import Actor
from rlcore.policies.history import cleared
from rlcore.policies.normalise import scaled
from rlcore.policies.observer import PolicyInput
from rlcore.rollout.compiled_loop import CompiledLoop
from rlcore.rollout.rollouts import CompiledActor, Decision, Rollout

if TYPE_CHECKING:
    from rlcore.learners.ppo.learner import Ppo


class PpoActor(Actor):
    """The actor that PPO trains with. Its rollouts hold normalised inputs and unscaled actions.

    Their `extras` hold `log_probabilities`, with shape (time, envs). With a recurrent policy they also hold `states`
    and `next_states`, the hidden states before and after each step, with shape (time, envs, state size).
    """

    def __init__(self, learner: "Ppo") -> None:
        self.learner = learner

    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Decision]:
        """Sample actions and return them with the decision to record. The learner holds the hidden states."""
        learner, path, extras = self.learner, self.learner.path, {}
        inputs = scaled(learner.scaler, view.critic_inputs, learner.config.normalise_observations)
        if learner.config.memory:
            assert not isinstance(path, CompiledPath)
            states = cleared(learner.states, view.first)
            outputs, learner.states = path.advance(inputs, states)
            extras = {"states": states, "next_states": learner.states}
        else:
            outputs = path.policy_outputs(np.ascontiguousarray(inputs[:, : learner.spaces.inputs]))
        noise = sampling.noise(learner.actions, (len(inputs),), rng)
        chosen, extras["log_probabilities"] = sampling.choose(outputs, path.log_std, learner.actions.choices, noise)
        return learner.actions(chosen), Decision(inputs, chosen, extras)


class CompiledPpoActor(PpoActor, CompiledActor):
    """The training actor of a PPO learner whose networks are compiled."""

    def play_compiled(self, loop: CompiledLoop, steps: int, first: np.ndarray, rng: np.random.Generator) -> Rollout:
        """Return a rollout of `steps` steps from the compiled loop."""
        learner = self.learner
        assert isinstance(learner.path, CompiledPath)
        noise = sampling.noise(learner.actions, (steps, len(first)), rng)
        played, reached = compiled_rollout.play(
            loop, learner.path, learner.scaler, learner.config.normalise_observations, noise
        )
        inputs, chosen, log_probabilities, rewards, terminated, truncated = played
        extras, firsts = {"log_probabilities": log_probabilities}, np.vstack([first, terminated | truncated])[:-1]
        return Rollout(inputs, chosen, extras, rewards, terminated, truncated, firsts, reached)
