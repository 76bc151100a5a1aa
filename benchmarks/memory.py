"""Recurrent PPO: its speed beside sb3-contrib's, and a task that a short history cannot solve."""

import sys
import tempfile
import time

import gymnasium
import numpy as np
from common import markdown
from gymnasium.spaces import Box
from ppo_speed import train_ours
from scipy import stats

import rlcore
from rlcore.support.threads import limited_threads
from rlcore.training.checks.check import resolve


class Coasting(gymnasium.Env):
    """Hold a cart at the origin against a side wind. Its sensors fail after five steps."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (1,))
    wind = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = 0.0, 0
        return np.float32([0, 1]), {}

    def step(self, action):
        self.place += 0.1 * (self.wind + float(action[0]))
        self.time += 1
        works = self.time <= 5
        return np.float32([self.place * works, works]), -abs(self.place), False, self.time == 40, {}


def train_theirs(config, steps: int, seed: int) -> float:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize
    from torch import nn

    ours = config.learner
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(make_vec_env(config.env.id, ours.envs, seed), gamma=ours.gamma),
        n_steps=ours.rollout_steps // ours.envs,
        batch_size=ours.minibatch,
        n_epochs=ours.epochs,
        policy_kwargs={"net_arch": list(ours.hidden), "lstm_hidden_size": ours.memory_size, "activation_fn": nn.ReLU},
        seed=seed,
        device="cpu",
    )
    started = time.process_time()
    return model.learn(steps).num_timesteps / (time.process_time() - started)


def measure_speed() -> str:
    rows = []
    for env, parameter in (("Pendulum-v1", "m"), ("CartPole-v1", "masscart")):
        task = {"env": {"id": env, "compiled": False}, "parameters": {parameter: {"range": [0.5, 1.5]}}}
        changes = {"curriculum": "nominal", "learner.memory": "lstm", "observation": {"history": 0}}
        config = resolve(rlcore.load_config(task, changes))[0]
        with limited_threads(1):
            train_ours(config, 2048, 0)
            ours, theirs = np.transpose(
                [[train_ours(config, 6144, x)[0], train_theirs(config, 6144, x)] for x in range(3)]
            )
        speeds = {"rlcore": f"{np.median(ours):,.0f}", "sb3-contrib": f"{np.median(theirs):,.0f}"}
        rows.append({"Task": env, **speeds, "Ratio": f"{np.median(ours / theirs):.1f}"})
    return markdown(rows)


def measure_learning() -> str:
    task = {"env": {"id": "memory:Coasting", "max_episode_steps": 40}, "parameters": {"wind": {"range": [-0.8, 0.8]}}}
    rows = []
    for name, changes in {
        "`history: 3`": {"observation.history": 3},
        "`memory: gru`": {"learner.memory": "gru"},
        "`memory: lstm`": {"learner.memory": "lstm"},
    }.items():
        returns = []
        for seed in range(5):
            with tempfile.TemporaryDirectory() as folder:
                settings = changes | {"seed": seed, "max_steps": 60_000, "evaluation.maps": False}
                returns.append(rlcore.run(task, folder, settings, track=False)["target_return"])
            print(name, returns, file=sys.stderr)
        low, high = stats.ttest_1samp(returns, 0).confidence_interval()
        rows.append({"Policy": name, "Mean return": f"{np.mean(returns):.1f} ({low:.1f} to {high:.1f})"})
    return markdown(rows)
