"""PPO's inner loop: collect a rollout, estimate advantages, update."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.envs.spaces import ActionMap
from rlcore.learners import sampling
from rlcore.learners.base import Budget, Learner, scheduled
from rlcore.learners.network import PolicyNetwork, saved_mlp
from rlcore.learners.normalise import (
    CLIP,
    history_differences,
    inverse_deviation,
    new_moments,
    normalise,
    update_moments,
)
from rlcore.learners.ppo import maths
from rlcore.learners.ppo.compiled_path import CompiledPath
from rlcore.learners.ppo.config import STATISTICS, PpoConfig, Samples, UpdateSettings
from rlcore.rollout.actors import ActionFunction
from rlcore.rollout.collector import Collector
from rlcore.rollout.observer import PolicyInput, Spaces
from rlcore.support.tensor_file import Arrays, copy_into

if TYPE_CHECKING:
    from rlcore.learners.ppo.torch_path import TorchPath

SHORTEST_ROLLOUT = 16  # steps of each row


def initial_weights(config: PpoConfig, spaces: Spaces, rng: np.random.Generator) -> Arrays:
    """Orthogonal layers, the policy's last one small so that it starts undecided (Engstrom et al., 2020)."""
    actions = ActionMap(spaces.action)
    weights = {"policy.log_std": np.full(actions.size * actions.continuous, config.initial_log_std)}
    nets = ("policy.net", spaces.inputs, actions.outputs, 0.01), ("critic", spaces.critic_inputs, 1, 1.0)
    for net, first, last, last_gain in nets:
        for layer, (inputs, outputs) in enumerate(pairwise([first, *config.hidden, last])):
            q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
            q *= np.sign(r.diagonal()) * (last_gain if layer == len(config.hidden) else math.sqrt(2))
            weights[f"{net}.{2 * layer}.weight"] = q if outputs > inputs else q.T
            weights[f"{net}.{2 * layer}.bias"] = np.zeros(outputs)
    return {name: array.astype(np.float32) for name, array in weights.items()}


class Ppo(Learner):
    Config = PpoConfig
    critic_can_see_parameters = True

    def __init__(self, config: PpoConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        self.config, self.spaces = config, spaces
        self.actions = ActionMap(spaces.action)
        self.input_moments, self._return_moments = new_moments(spaces.critic_inputs), new_moments(1)
        self._history_columns = spaces.observation_columns() if spaces.history and config.history_differences else None
        weights = None if config.network else initial_weights(config, spaces, rng)
        self.path: CompiledPath | TorchPath
        if weights and config.compiled and config.device == "cpu":
            self.path = CompiledPath(weights, config.activation == "relu", self.actions.choices)
        else:
            from rlcore.learners.ppo import torch_path  # importing torch takes seconds

            self.path = torch_path.TorchPath(config, spaces, weights, rng)

    @staticmethod
    def derived_settings(max_episode_steps: int | None, actions: ActionMap, rows: int | None) -> dict[str, Any]:
        horizon = min(max((max_episode_steps or 400) // 4, 50), 100)
        settings = {"gamma": 1 - 1 / horizon, "activation": "relu" if actions.continuous else "tanh"}
        if actions.continuous and actions.size > 2:
            # A step's KL and the entropy are sums over the actions, and noise on all of them at once topples a robot.
            pairs, own = actions.size / 2, PpoConfig(kind="ppo")
            scaled = {
                "learning_rate": own.learning_rate / math.sqrt(pairs),
                "entropy_weight": own.entropy_weight / pairs,
                "initial_log_std": own.initial_log_std - math.log(pairs) / 4,
            }
            settings |= {name: float(f"{value:.2g}") for name, value in scaled.items()}
        return settings | ({"envs": rows, "rollout_steps": max(SHORTEST_ROLLOUT * rows, 2048)} if rows else {})

    @staticmethod
    def rewire_critic(arrays: Arrays, spaces: Spaces, sources: Sequence[int | None]) -> Arrays:
        """A new parameter begins with weights of zero."""
        if "critic.0.weight" not in arrays:
            return Learner.rewire_critic(arrays, spaces, sources)
        columns = [*range(spaces.inputs), *(-1 if place is None else spaces.inputs + place for place in sources)]
        index = sum(name.startswith("policy.") for name in arrays) - 1  # of the optimiser's entry for that layer
        blanks = dict.fromkeys(
            ("critic.0.weight", f"optimiser.{index}.exp_avg", f"optimiser.{index}.exp_avg_sq"), np.float32(0)
        )
        rewired = dict(arrays)
        for name, blank in (blanks | {"policy.input_moments": new_moments(1)}).items():
            rewired[name] = np.hstack([arrays[name], np.broadcast_to(blank, (len(arrays[name]), 1))])[:, columns]
        return rewired

    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> dict[str, float]:
        config = self.config
        steps = max(budget.steps // collector.size, 1)
        rollouts = max(round(steps * collector.size / config.rollout_steps), 1)
        carried_returns = np.zeros(collector.size)
        totals, gradient_steps = np.zeros(len(STATISTICS)), 0
        collector.carry_on()
        for start, end in pairwise(steps * index // rollouts for index in range(rollouts + 1)):
            settings = self.update_settings(budget.progress(collector.steps))
            samples = self._collect(collector, end - start, carried_returns, rng)
            orders = np.stack([rng.permutation(len(samples.inputs)) for _ in range(config.epochs)])
            summed, taken = self.path.update(samples, orders, settings)
            totals += summed
            gradient_steps += taken
        statistics = dict(zip(STATISTICS, totals / gradient_steps, strict=True))
        return statistics | {"gradient_steps": gradient_steps, "learning_rate": settings.learning_rate}

    def update_settings(self, progress: float) -> UpdateSettings:
        config = self.config
        return UpdateSettings(
            learning_rate=scheduled(config.learning_rate, config.learning_rate_schedule, progress),
            clip=scheduled(config.clip, config.clip_schedule, progress),
            value_weight=config.value_weight,
            entropy_weight=scheduled(config.entropy_weight, config.entropy_schedule, progress),
            saturation_weight=config.saturation_weight * self.actions.bounded,
            max_gradient_norm=config.max_gradient_norm or math.inf,
            target_kl=config.target_kl or math.inf,
            minibatch=config.minibatch,
        )

    def _collect(
        self, collector: Collector, steps: int, carried_returns: np.ndarray, rng: np.random.Generator
    ) -> Samples:
        config, moments, log_std = self.config, self.input_moments, self.path.log_std
        records = []
        for noise in sampling.noise(self.actions, (steps, collector.size), rng):
            view = collector.view
            features = self._features(view.critic_inputs)
            if config.normalise_observations:
                update_moments(moments, features)
            seen = normalise(moments, features, config.normalise_epsilon)
            policy_inputs = np.ascontiguousarray(seen[:, : self.spaces.inputs])
            outputs = self.path.policy_outputs(policy_inputs)
            chosen, log_probability = sampling.choose(outputs, log_std, self.actions.choices, noise)
            *result, reached = collector.step(self.actions(chosen))
            records.append((seen, chosen, log_probability, *result, reached.critic_inputs))
        columns = map(np.array, zip(*records, strict=True))
        inputs, actions, log_probabilities, rewards, terminated, truncated, next_inputs = columns

        if config.normalise_rewards:
            returns = maths.running_returns(rewards, terminated | truncated, config.gamma, carried_returns)
            update_moments(self._return_moments, returns.reshape(-1, 1))
            _, mean, variance = self._return_moments[:, 0]
            varied = inverse_deviation(mean, variance, config.normalise_epsilon) > 0
            rewards = np.clip(
                rewards / (math.sqrt(variance + config.normalise_epsilon) if varied else abs(mean) or 1), -CLIP, CLIP
            )

        inputs = inputs.reshape(rewards.size, -1)
        values = self.path.values(inputs).reshape(rewards.shape)
        # A step's successor is the next step, except at a time limit and at the rollout's end.
        next_values, cut = np.roll(values, -1, axis=0), truncated.copy()
        cut[-1] = True
        next_values[cut] = self.path.values(self._normalised(next_inputs[cut]))
        gains = maths.advantages(rewards, values, next_values, terminated, truncated, config.gamma, config.gae_lambda)
        return Samples(
            inputs=inputs,
            actions=actions.reshape(rewards.size, -1),
            log_probabilities=log_probabilities.ravel(),
            advantages=((gains - gains.mean()) / (gains.std() + 1e-8)).astype(np.float32).ravel(),
            value_targets=(gains + values).astype(np.float32).ravel(),
        )

    def _features(self, inputs: np.ndarray) -> np.ndarray:
        return inputs if self._history_columns is None else history_differences(inputs, self._history_columns)

    def _normalised(self, inputs: np.ndarray) -> np.ndarray:
        return normalise(self.input_moments, self._features(inputs), self.config.normalise_epsilon)

    def policy(self) -> ActionFunction:
        def act(view: PolicyInput, rng: np.random.Generator | None) -> np.ndarray:
            outputs = self.path.policy_outputs(self._normalised(view.inputs))
            noise = sampling.noise(self.actions, (len(outputs),), rng)
            return self.actions(sampling.choose(outputs, self.path.log_std, self.actions.choices, noise)[0])

        return act

    def export_network(self) -> PolicyNetwork:
        config, path = self.config, self.path
        custom = config.network and not isinstance(path, CompiledPath) and path.model.policy.net
        layers = custom or saved_mlp(self.save(), len(config.hidden), config.activation)
        return PolicyNetwork(layers, self.input_moments, config.normalise_epsilon, self._history_columns)

    def _moments(self) -> Arrays:
        return {"policy.input_moments": self.input_moments, "critic.return_moments": self._return_moments}

    def save(self) -> Arrays:
        return self.path.save() | {name: array.copy() for name, array in self._moments().items()}

    def load(self, arrays: Arrays) -> None:
        self.path.load(arrays)
        copy_into(self._moments(), arrays)
