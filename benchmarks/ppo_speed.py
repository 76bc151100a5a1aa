"""PPO's steps per CPU second beside Stable-Baselines3's, at the same settings, on one thread."""

import subprocess
import time
from pathlib import Path

import numpy as np
from common import markdown
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import rlcore
from rlcore.learners import Budget
from rlcore.learners.ppo.learner import Ppo
from rlcore.support.threads import limited_threads
from rlcore.training.checks.check import resolve


def nominal_config(preset: str):
    return resolve(rlcore.load_config(preset, {"curriculum.kind": "nominal"}))[0]


def train_ours(config, steps: int, seed: int) -> tuple[float, float, float]:
    """Steps per CPU second, the mean return of 200 new episodes with sampled actions, and steps per second."""
    rng = np.random.default_rng(seed)
    draw = config.new_curriculum().draw
    with config.simulator() as simulator, simulator.collector(config.learner.envs, draw, rng) as collector:
        learner = Ppo(config.learner, collector.spaces, rng)
        started = np.array([time.process_time(), time.perf_counter()])
        learner.train(collector, Budget(steps), rng)
        speeds = collector.steps / ([time.process_time(), time.perf_counter()] - started)
        collector.start(200)
        collector.finish(learner.policy(), rng)
        return speeds[0], collector.episodes().returns[-200:].mean(), speeds[1]


def train_sb3(config, steps: int, seed: int) -> tuple[float, float]:
    ours = config.learner
    model = PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(config.env.id, ours.envs, seed), gamma=ours.gamma),
        learning_rate=lambda remaining: ours.learning_rate * max(remaining, 0),
        n_steps=ours.rollout_steps // ours.envs,
        batch_size=ours.minibatch,
        n_epochs=ours.epochs,
        gamma=ours.gamma,
        gae_lambda=ours.gae_lambda,
        ent_coef=ours.entropy_weight,
        policy_kwargs={"net_arch": list(ours.hidden), "log_std_init": ours.initial_log_std},
        seed=seed,
        device="cpu",
    )
    started = time.process_time()
    model.learn(steps)
    speed = model.num_timesteps / (time.process_time() - started)
    return speed, np.mean([episode["r"] for episode in list(model.ep_info_buffer)[-50:]])


def side_by_side(preset: str, steps: int, rounds: int) -> np.ndarray:
    """(rounds, ours or theirs, speed or return). They take turns, so that noise hits both alike."""
    config = nominal_config(preset)
    with limited_threads(1):
        train_ours(config, 8000, 0)  # compiles
        return np.array(
            [[train(config, steps, seed)[:2] for train in (train_ours, train_sb3)] for seed in range(rounds)]
        )


def sgemm_gflops() -> float:
    matrix = np.ones((1024, 1024), np.float32)
    with limited_threads(1):
        started = time.process_time()
        for _ in range(20):
            matrix @ matrix
    return 20 * 2 * 1024**3 / (time.process_time() - started) / 1e9


def measure_cheap() -> str:
    rows = []
    for preset in ("pendulum", "point-mass"):
        speeds = side_by_side(preset, 61_440, 5)[:, :, 0]
        ours, theirs = np.median(speeds, axis=0)
        ratio = np.median(speeds[:, 0] / speeds[:, 1])
        rows.append(
            {
                "Settings": f"`{preset}`",
                "rlcore": f"{ours:,.0f}",
                "Stable-Baselines3": f"{theirs:,.0f}",
                "Ratio": f"{ratio:.1f}",
            }
        )
    return markdown(rows)


def measure_rejax(python: str) -> str:
    config, steps, speeds = nominal_config("pendulum"), 320_000, []
    command = [python, Path(__file__).with_name("rejax_ppo.py"), config.learner.model_dump_json(), str(steps)]
    with (
        limited_threads(1),
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as rejax,
    ):
        train_ours(config, 8000, 0)
        for seed in range(5):
            print(file=rejax.stdin, flush=True)
            their_speed, their_return = map(float, rejax.stdout.readline().split())
            speeds.append((their_speed, their_return, *train_ours(config, steps, seed)))
    theirs, their_returns, ours, our_returns, _ = np.transpose(speeds)
    # Two nets; a forward pass when collecting, and a forward and two backward products in each epoch.
    flops = 2 * 2 * (3 * 64 + 64 * 64 + 64) * (1 + 3 * config.learner.epochs)
    rate = sgemm_gflops()
    return (
        f"On `pendulum`, rlcore takes {np.median(ours):,.0f} and rejax {np.median(theirs):,.0f}, a median ratio of "
        f"{np.median(ours / theirs):.2f}. "
        f"The mean returns are {our_returns.mean():.0f} and {their_returns.mean():.0f}. "
        "The matrix products alone, at this machine's sgemm rate of "
        f"{rate:.0f} GFLOP/s, would allow {rate * 1e9 / flops:,.0f}."
    )
