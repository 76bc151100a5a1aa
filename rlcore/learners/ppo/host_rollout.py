"""Collecting a rollout from a simulator that steps NumPy's arrays, and estimating its advantages."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.learners import sampling
from rlcore.learners.ppo import compiled_rollout, maths
from rlcore.learners.ppo.compiled_path import CompiledPath
from rlcore.learners.ppo.compiled_rollout import Steps
from rlcore.learners.ppo.config import HiddenStates, Samples
from rlcore.policies.history import cleared
from rlcore.policies.normalise import CLIP, inverse_deviation, scaled, update_moments
from rlcore.rollout.collector import Collector, OutOfSteps
from rlcore.rollout.compiled_loop import CompiledLoop

if TYPE_CHECKING:
    from rlcore.learners.ppo.learner import Ppo


class HostRollouts:
    def __init__(self, learner: "Ppo", collector: Collector, rng: np.random.Generator) -> None:
        self._learner, self._config, self._collector, self._rng = learner, learner.config, collector, rng
        self._carried_returns = np.zeros(collector.size)
        is_compiled = isinstance(learner.path, CompiledPath) and CompiledLoop.suits(collector)
        self._loop = CompiledLoop(collector) if is_compiled else None

    def orders(self, samples: int) -> np.ndarray:
        return np.stack([self._rng.permutation(samples) for _ in range(self._config.epochs)])

    def collect(self, count: int) -> tuple[Samples, HiddenStates | None]:
        learner, config = self._learner, self._config
        noise = sampling.noise(learner.actions, (count, self._collector.size), self._rng)
        steps, finals, memories, final_states = self._play_compiled(noise) if self._loop else self._play(noise)
        inputs, actions, log_probabilities, rewards, terminated, truncated = steps
        if config.normalise_rewards:
            rewards = self._normalised(rewards, terminated | truncated)

        inputs, finals = inputs.reshape(rewards.size, -1), scaled(learner.scaler, finals, False)
        path: Any = learner.path
        values = (path.values(inputs, memories.states) if memories else path.values(inputs)).reshape(rewards.shape)
        next_values = np.roll(values, -1, axis=0)
        next_values[_cut(truncated)] = path.values(finals, final_states) if memories else path.values(finals)
        gains = maths.advantages(rewards, values, next_values, terminated, truncated, config.gamma, config.gae_lambda)
        samples = Samples(
            inputs=inputs,
            actions=actions.reshape(rewards.size, -1),
            log_probabilities=log_probabilities.ravel(),
            advantages=((gains - gains.mean()) / (gains.std() + 1e-8)).astype(np.float32).ravel(),
            value_targets=(gains + values).astype(np.float32).ravel(),
        )
        return samples, memories

    def close(self) -> None:
        pass

    def _play(self, noise: np.ndarray) -> tuple[Steps, np.ndarray, HiddenStates | None, np.ndarray | None]:
        """Also gives the inputs and the states that were reached where the rollout is `_cut`."""
        learner, collector, path = self._learner, self._collector, self._learner.path
        records, finals, states, final_states, log_std = [], [], [], [], path.log_std
        with collector.scoring_later():
            for time, drawn in enumerate(noise):
                view = collector.view
                seen = scaled(learner.scaler, view.critic_inputs, self._config.normalise_observations)
                if self._config.memory:
                    assert not isinstance(path, CompiledPath)
                    states.append((cleared(learner.states, view.first), view.first))
                    outputs, learner.states = path.advance(seen, states[-1][0])
                else:
                    outputs = path.policy_outputs(np.ascontiguousarray(seen[:, : learner.spaces.inputs]))
                chosen, log_probability = sampling.choose(outputs, log_std, learner.actions.choices, drawn)
                rewards, terminated, truncated, reached = collector.step(learner.actions(chosen))
                records.append((seen, chosen, log_probability, rewards, terminated, truncated))
                cut = truncated if time < len(noise) - 1 else slice(None)
                finals.append(reached.critic_inputs[cut])
                if states:
                    final_states.append(learner.states[cut])
        steps = Steps(*map(np.array, zip(*records, strict=True)))
        if not states:
            return steps, np.concatenate(finals), None, None
        began_with, first = zip(*states, strict=True)
        memories = HiddenStates(np.concatenate(began_with), np.array(first))
        return steps, np.concatenate(finals), memories, np.concatenate(final_states)

    def _play_compiled(self, noise: np.ndarray) -> tuple[Steps, np.ndarray, None, None]:
        learner, affordable = self._learner, self._collector.affordable(len(noise))
        assert self._loop and isinstance(learner.path, CompiledPath)
        policy = learner.path, learner.scaler, self._config.normalise_observations
        steps, reached = compiled_rollout.play(self._loop, *policy, noise[:affordable])
        if affordable < len(noise):
            scaled(
                learner.scaler, self._collector.view.critic_inputs, self._config.normalise_observations
            )  # as `_play`
            raise OutOfSteps
        return steps, reached[_cut(steps.truncated)], None, None

    def _normalised(self, rewards: np.ndarray, ended: np.ndarray) -> np.ndarray:
        moments, epsilon = self._learner.return_moments, self._config.normalise_epsilon
        returns = maths.running_returns(rewards, ended, self._config.gamma, self._carried_returns)
        update_moments(moments, returns.reshape(-1, 1))
        _, mean, variance = moments[:, 0]
        varied = inverse_deviation(mean, variance, epsilon) > 0
        return np.clip(rewards / (math.sqrt(variance + epsilon) if varied else abs(mean) or 1), -CLIP, CLIP)


def _cut(truncated: np.ndarray) -> np.ndarray:
    """A step's successor is the next step, except at a time limit and at the rollout's end."""
    cut = truncated.copy()
    cut[-1] = True
    return cut
