"""Stable-Baselines3's default PPO under uniform randomization over the target, with none of rlcore's training code.

`python benchmarks/sb3_rival.py OUT SEEDS` adds what is missing to OUT/sb3.json, and rewrites its table in
docs/benchmarks.md. A seed takes most of an hour.
"""

import json
import sys
from collections import deque
from pathlib import Path

import gymnasium
import numpy as np
import torch
from common import markdown, write_figures
from stable_baselines3 import PPO
from suite_tasks import SUITE

import rlcore.envs  # noqa: F401  (registers the gate)

EPISODES = 512
TASKS = ("pendulum", "pendulum-wide", "cartpole-wide", "gate-wide", "needle", "two-gates")


class Uniform(gymnasium.Wrapper):
    """Draws the parameters at every reset, and shows the same earlier observations and actions that rlcore does."""

    def __init__(self, task: dict):
        super().__init__(gymnasium.make(task["env"]))
        self._names, self._depth = list(task["parameters"]), task["observation"]["history"]
        self._rows = np.loadtxt(task["target"]["samples"], delimiter=",", skiprows=1) if "target" in task else None
        self._ranges = [x.get("target", x).get("range") for x in task["parameters"].values()]
        width = self.env.observation_space.shape[0]
        self._pair = width + gymnasium.spaces.flatdim(self.action_space)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (width + self._depth * self._pair,))

    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        rng, bare = self.np_random, self.unwrapped
        values = [rng.uniform(*ends) for ends in self._ranges] if self._rows is None else rng.choice(self._rows)
        vars(bare).update(zip(self._names, map(float, values), strict=True))
        if "masspole" in self._names:
            bare.total_mass, bare.polemass_length = bare.masspole + bare.masscart, bare.masspole * bare.length
        self._latest, info = self.env.reset()
        self._past = deque([np.zeros(self._pair)] * self._depth, self._depth)
        return np.concatenate([self._latest, *self._past], dtype=np.float32), info

    def step(self, action):
        self._past.appendleft(np.concatenate([self._latest, gymnasium.spaces.flatten(self.action_space, action)]))
        self._latest, *rest = self.env.step(action)
        return np.concatenate([self._latest, *self._past], dtype=np.float32), *rest


def train_and_test(task: dict, seed: int) -> dict:
    model = PPO("MlpPolicy", Uniform(task), seed=seed, device="cpu").learn(task["max_steps"])
    envs, returns = [Uniform(task) for _ in range(EPISODES)], np.zeros(EPISODES)
    playing = {number: env.reset(seed=10**6 + number)[0] for number, env in enumerate(envs)}
    while playing:
        actions, _ = model.predict(np.array(list(playing.values())), deterministic=True)
        for number, action in zip(list(playing), actions, strict=True):
            playing[number], reward, terminated, truncated, _ = envs[number].step(action)
            returns[number] += reward
            if terminated or truncated:
                del playing[number]
    return {"mean": returns.mean(), "worst_decile": np.sort(returns)[: -(-EPISODES // 10)].mean()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    path = Path(sys.argv[1], "sb3.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {name: [] for name in TASKS}
    for seed in range(int(sys.argv[2])):
        for name in TASKS:
            if len(results[name]) == seed:
                results[name].append(train_and_test(SUITE[name], seed))
                path.write_text(json.dumps(results))
                print(name, seed, results[name][-1], flush=True)
    cells = {
        name: " / ".join(f"{np.mean([run[measure] for run in runs]):,.0f}" for measure in ("mean", "worst_decile"))
        for name, runs in results.items()
    }
    write_figures(Path(__file__).parent.parent / "docs" / "benchmarks.md", "suite-sb3", markdown([cells]))
