"""rejax's PPO at the settings in argv, run by ppo_speed.py in a venv of its own. Each line read times one training."""

import json
import os
import sys
import time

ours, steps = json.loads(sys.argv[1]), int(sys.argv[2])
clock = time.process_time if ours["device"] == "cpu" else time.perf_counter
if ours["device"] == "cpu":
    os.environ |= {"XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false", "JAX_PLATFORMS": "cpu"}
    if hasattr(os, "sched_setaffinity"):  # otherwise XLA's idle threads spin, and would count against it
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
else:
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda"}  # rlcore shares the card

import jax  # noqa: E402
from rejax import PPO  # noqa: E402
from rejax.evaluate import evaluate  # noqa: E402

algorithm = PPO.create(
    env="Pendulum-v1",
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
    num_envs=ours["envs"],
    num_steps=ours["rollout_steps"] // ours["envs"],
    num_epochs=ours["epochs"],
    num_minibatches=ours["rollout_steps"] // ours["minibatch"],
    learning_rate=ours["learning_rate"],
    gamma=ours["gamma"],
    gae_lambda=ours["gae_lambda"],
    max_grad_norm=ours["max_gradient_norm"],
    normalize_observations=True,
    normalize_rewards=True,
    agent_kwargs={"hidden_layer_sizes": tuple(ours["hidden"]), "activation": "tanh"},
).replace(eval_callback=lambda *_: 0)
train = jax.jit(algorithm.train)
jax.block_until_ready(train(jax.random.PRNGKey(0)))  # compiling is not counted

for seed, _ in enumerate(sys.stdin):
    started, key = clock(), jax.random.PRNGKey(seed)
    state, _ = jax.block_until_ready(train(key))
    speed = steps / (clock() - started)
    _, returns = evaluate(algorithm.make_act(state), key, algorithm.env, algorithm.env_params, 200, 200)
    print(speed, returns.mean(), flush=True)
