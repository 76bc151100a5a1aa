"""Turning a rollout into the samples that both of PPO's updates train on."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.learners.ppo import maths
from rlcore.learners.ppo.config import Samples
from rlcore.learners.ppo.ranks import pool_moments, pooled_mean_and_std
from rlcore.policies.normalise import CLIP, inverse_deviation, scaled, update_moments
from rlcore.rollout.rollouts import Rollout
from rlcore.support.team import Team

if TYPE_CHECKING:
    from rlcore.learners.ppo.learner import Ppo


class Estimator:
    """Estimates the advantages and value targets of the consecutive rollouts of one call of `Ppo.train`.

    Every rollout passes through `samples`, whichever step loop collected it and whichever update follows. The private
    methods do the arithmetic on NumPy arrays, and `on_device.DeviceEstimator` overrides them for tensors.
    """

    def __init__(self, learner: "Ppo", envs: int, rng: np.random.Generator, team: Team) -> None:
        self._learner, self._config, self._rng, self._team = learner, learner.config, rng, team
        self._returns: Any = np.zeros(envs)
        """The discounted return so far of each environment's episode."""

    def samples(self, rollout: Rollout) -> Samples:
        """Return the rollout's steps, flattened in time order, with standardised advantages and value targets."""
        config, count = self._config, math.prod(rollout.rewards.shape)
        rewards = self._normalised_rewards(rollout) if config.normalise_rewards else rollout.rewards
        inputs = rollout.inputs.reshape(count, -1)
        states = rollout.extras["states"].reshape(count, -1) if config.memory else None
        values = self._values(inputs, states).reshape(rewards.shape)
        next_values = self._next_values(rollout, values)
        advantages = self._advantages(
            rewards, values, next_values, rollout.terminated, rollout.truncated, config.gamma, config.gae_lambda
        )
        if self._team.size > 1:
            mean, std = pooled_mean_and_std(advantages, self._team)
        else:
            mean, std = advantages.mean(), self._std(advantages)
        return Samples(
            inputs=inputs,
            actions=rollout.actions.reshape(count, -1),
            log_probabilities=rollout.extras["log_probabilities"].ravel(),
            advantages=self._float32((advantages - mean) / (std + 1e-8)).ravel(),
            value_targets=self._float32(advantages + values).ravel(),
        )

    def orders(self, samples: int) -> Any:
        """Return a random order of the samples for each epoch, with shape (epochs, samples)."""
        return np.stack([self._rng.permutation(samples) for _ in range(self._config.epochs)])

    def _normalised_rewards(self, rollout: Rollout) -> Any:
        moments, epsilon = self._learner.return_moments, self._config.normalise_epsilon
        ended = rollout.terminated | rollout.truncated
        returns = maths.running_returns(rollout.rewards, ended, self._config.gamma, self._returns)
        before = moments.copy()
        update_moments(moments, returns.reshape(-1, 1))
        pool_moments(moments, before, self._team)
        _, mean, variance = moments[:, 0]
        varied = inverse_deviation(mean, variance, epsilon) > 0
        return np.clip(rollout.rewards / (math.sqrt(variance + epsilon) if varied else abs(mean) or 1), -CLIP, CLIP)

    def _values(self, inputs: Any, states: Any) -> Any:
        path: Any = self._learner.path
        return path.values(inputs) if states is None else path.values(inputs, states)

    def _next_values(self, rollout: Rollout, values: Any) -> Any:
        """A step's successor is the next step, except at a time limit and at the end of the rollout."""
        cut = rollout.truncated.copy()
        cut[-1] = True
        states = rollout.extras["next_states"][cut] if self._config.memory else None
        next_values = np.roll(values, -1, axis=0)
        next_values[cut] = self._values(scaled(self._learner.scaler, rollout.reached[cut], False), states)
        return next_values

    def _advantages(self, *arguments: Any) -> Any:
        return maths.advantages(*arguments)

    def _std(self, array: Any) -> Any:
        return array.std()

    def _float32(self, array: Any) -> Any:
        return array.astype(np.float32)
