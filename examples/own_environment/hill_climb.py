"""A learner that improves a linear policy by random search. Use it as `learner: {kind: "hill_climb:HillClimb"}`."""

import numpy as np

from rlcore.envs.spaces import ActionMap
from rlcore.learners import Learner, LearnerConfig


class HillClimbConfig(LearnerConfig):
    step_size: float = 0.5


class HillClimb(Learner):
    Config = HillClimbConfig

    def __init__(self, config, spaces, rng):
        self.config, self.actions = config, ActionMap(spaces.action)
        self.weights = rng.normal(0, 0.01, (spaces.inputs, self.actions.outputs))

    @staticmethod
    def misfit(spaces):
        return None if ActionMap(spaces.action).continuous and not spaces.text else "needs continuous actions"

    def train(self, collector, budget, rng):
        while collector.steps < budget.steps:
            rival = self.weights + rng.normal(0, self.config.step_size, self.weights.shape)
            self.weights = max(self.weights, rival, key=lambda weights: self.score(collector, weights))
        return {"weight_norm": np.linalg.norm(self.weights)}

    def score(self, collector, weights):
        collector.start(episodes=4)
        total = 0.0
        while collector.running.any():
            total += collector.step(self.actions(collector.view.inputs @ weights)).rewards.sum()
        return total

    def policy(self):
        return lambda view, rng: self.actions(view.inputs @ self.weights)

    def save(self):
        return {"policy.weights": self.weights}

    def load(self, arrays):
        self.weights = arrays["policy.weights"]
