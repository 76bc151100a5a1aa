"""Hopper's steps per wall second on all cores, beside Stable-Baselines3, EnvPool and MuJoCo."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import gymnasium
import mujoco.batch
import numpy as np
from common import markdown
from scipy.stats import bootstrap
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rlcore
from rlcore.learners import Budget
from rlcore.runs.folder import RunFolder
from rlcore.support.threads import cores, limited_threads
from rlcore.training.checks.check import resolve

STEPS = 640_000
SAMPLED_STEPS, ROUNDS, PAIRS = 200, 40, 150
MULTIPLE = {"range": [0.7, 1.3], "relative": True}
CONFIG = {
    "env": "Hopper-v5",
    "parameters": {"body.*.mass": MULTIPLE, "friction": MULTIPLE},
    "evaluation": {"maps": False},
}
WHOLE_RUN = """
import json, sys, time, rlcore
started = time.perf_counter()
summary = rlcore.run(rlcore.load_config(json.loads(sys.argv[1])), sys.argv[2], track=False)
print(summary["train_steps"] / (time.perf_counter() - started))
"""
ENVPOOL = """
import sys, time, envpool, numpy as np
rows, threads, steps = map(int, sys.argv[1:])
env = envpool.make_gymnasium("Hopper-v5", num_envs=rows, num_threads=threads)
env.reset()
actions, started = np.random.default_rng(0).uniform(-1, 1, (steps, rows, 3)), time.perf_counter()
for action in actions:
    env.step(action)
print(rows * steps / (time.perf_counter() - started))
"""


def whole_run(out: Path, steps: int) -> float:
    command = [sys.executable, "-P", "-c", WHOLE_RUN, json.dumps(CONFIG | {"max_steps": steps}), out]
    return float(subprocess.check_output(command).split()[-1])


def sb3_speed(settings) -> float:
    """Only `learn` is timed, over fewer steps, since its pace is steady."""
    model = PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(CONFIG["env"], settings.envs, 0), gamma=settings.gamma),
        learning_rate=settings.learning_rate,
        n_steps=settings.rollout_steps // settings.envs,
        batch_size=settings.minibatch,
        n_epochs=settings.epochs,
        ent_coef=settings.entropy_weight,
        policy_kwargs={"net_arch": list(settings.hidden), "log_std_init": settings.initial_log_std},
        device="cpu",
    )
    started = time.perf_counter()
    with limited_threads(1):
        model.learn(STEPS // 8)
    return model.num_timesteps / (time.perf_counter() - started)


def sampling_and_bare(folder: RunFolder) -> np.ndarray:
    """(rounds, 2). The bare batch steps from the very states and controls that the trained policy's sampling met."""
    config, rng, speeds = folder.read_config(), np.random.default_rng(0), []
    learner, rows = folder.learner(config, folder.journal.policy()), config.learner.envs
    original = gymnasium.make(CONFIG["env"]).unwrapped
    bare = mujoco.batch.Batch(original.model, rows, cores())
    with (
        limited_threads(1),
        config.simulator() as simulator,
        simulator.collector(rows, simulator.context_space.draw_target, rng) as collector,
    ):
        collector.start()
        actor = learner.training_actor(max(SAMPLED_STEPS, config.learner.rollout_steps // rows))
        estimator = learner.estimator(actor, collector.collect(actor, SAMPLED_STEPS, rng), rng)
        for _ in range(ROUNDS):
            started = time.perf_counter()
            estimator.samples(collector.collect(actor, config.learner.rollout_steps // rows, rng))
            ours, seconds, count = config.learner.rollout_steps / (time.perf_counter() - started), 0.0, 8
            for _ in range(count):
                bare.state[:], actions = collector.batch.sim.state, learner.policy()(collector.view, rng)
                bare.ctrl[:], started = actions, time.perf_counter()
                bare.step(nstep=original.frame_skip)
                seconds += time.perf_counter() - started
                collector.step(actions)
            speeds.append((ours, count * rows / seconds))
    return np.array(speeds)


def measure_metrics() -> str:
    """Rollouts with and without take turns, from the same weights and seed, so that they do the same physics."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(
            rlcore.run(CONFIG, Path(scratch, "run"), max_steps=STEPS, track=False, callback=lambda _: False).folder
        )
        config, ratios = folder.read_config(), []

        def seconds(records: bool, seed: int) -> float:
            learner, rng = folder.learner(config, folder.journal.policy()), np.random.default_rng(seed)
            with (
                nullcontext() if records else mock.patch("rlcore.envs.backends.mujoco_batch.info_of", lambda _: {}),
                simulator.collector(config.learner.envs, simulator.context_space.draw_target, rng) as collector,
            ):
                started = time.perf_counter()
                learner.train(collector, Budget(config.learner.rollout_steps), rng)
                names[records] = collector.episodes().info_means()
                return time.perf_counter() - started

        names: dict[bool, dict] = {}
        with limited_threads(1), config.simulator() as simulator:
            for seed in range(PAIRS):
                taken = {records: seconds(records, seed) for records in (seed % 2 == 0, seed % 2 == 1)}
                ratios.append(taken[True] / taken[False] - 1)
    assert not names[False]
    low, high = bootstrap((ratios,), np.median, method="percentile", rng=0).confidence_interval
    return (
        f"Recording Hopper's {len(names[True]) // 3} metrics adds a median of {np.median(ratios):.1%} to a "
        f"rollout and its update, with a 95% interval of {low:.1%} to {high:.1%}."
    )


def measure(envpool_python: str) -> str:
    settings = resolve(rlcore.load_config(CONFIG | {"max_steps": STEPS}))[0].learner
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        whole_run(scratch / "compiling", 5000)
        ours = whole_run(scratch / "ours", STEPS)
        sb3, speeds = sb3_speed(settings), sampling_and_bare(RunFolder(scratch / "ours"))
    command = [envpool_python, "-c", ENVPOOL, *map(str, (settings.envs, cores(), SAMPLED_STEPS))]
    envpool = float(subprocess.check_output(command).split()[-1])
    (sampling, bare), share = np.median(speeds, axis=0), np.median(speeds[:, 0] / speeds[:, 1])
    rows = [
        ("A whole `rlcore.run`", ours, ""),
        ("Stable-Baselines3's `learn`", sb3, f"rlcore is {ours / sb3:.1f} times as fast"),
        ("rlcore's sampling, with policy and resets", sampling, ""),
        ("Bare `mujoco.batch` stepping", bare, f"sampling reaches {share:.0%} of it"),
        ("EnvPool, random actions and nominal physics", envpool, f"sampling reaches {sampling / envpool:.0%} of it"),
    ]
    return markdown([{"": what, "Steps per second": f"{speed:,.0f}", "Ratio": ratio} for what, speed, ratio in rows])
