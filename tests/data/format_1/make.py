"""How release ec1baf7 made the stored artefacts beside this file. They are never made again.

With that release's packages importable: `python make.py DESTINATION`. `run/` and `reward.safetensors`
came with the release itself. Reports and plots are left out, since they are made from the rest.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np

import rlcore

WORKSHOP = Path("/tmp/rlcore-format-1")  # run folders record where they were made
IMITATION_NET = Path(__file__).resolve().parent.parent / "imitation_nets" / "norm_running_shaped.pt"

PPO = {"kind": "ppo", "envs": 4, "rollout_steps": 100, "epochs": 2, "hidden": [8], "learning_rate": 0.01}
SMALL = {"iterations": 2, "steps_per_iteration": 200, "evaluation": {"episodes": 8, "interim_episodes": 2}}
PACED = {"performance_bound": -300, "episodes": 24}
PENDULUM = SMALL | {
    "env": {"id": "Pendulum-v1", "max_episode_steps": 10},
    "parameters": {"m": {"range": [0.5, 2]}, "g": {"range": [3, 20], "space": "log"}},
    "curriculum": PACED,
    "learner": PPO,
}
CARTPOLE = SMALL | {
    "env": {"id": "CartPole-v1", "max_episode_steps": 20},
    "parameters": {"length": {"range": [0.25, 1]}, "action_delay": {"range": [0, 2]}},
    "curriculum": {"performance_bound": 5, "episodes": 24},
}
LONG_FORM = {"start": {"mean": 1, "std": 0.05}, "target": {"mean": 1.2, "std": 0.2}, "bounds": [0.5, 2]}
DQN = {"kind": "dqn", "envs": 2, "learn_start": 40, "minibatch": 8, "memory": 60, "validation_size": 4, "history": 2}
DQN |= {"vocabulary": 40, "max_tokens": 14, "embedding": 4, "width": 4, "best_episodes": 2}
SAC = {"learning_starts": 150, "batch_size": 8, "buffer_size": 100, "policy_kwargs": {"net_arch": [8]}}

RUNS = {
    "spdr": PENDULUM
    | {
        "parameters": PENDULUM["parameters"] | {"l": LONG_FORM},
        "correlations": {"target": [["m", "l", 0.5]]},
        "observation": {"history": 2, "parameters": "critic"},
    },
    "doraemon": PENDULUM | {"curriculum": PACED | {"kind": "doraemon"}},
    "adr": PENDULUM | {"curriculum": PACED | {"kind": "adr", "buffer": 2}},
    "nominal": PENDULUM | {"curriculum": "nominal"},
    "target": PENDULUM | {"curriculum": "target", "observation": {"parameters": "both"}},
    "uniform": PENDULUM | {"curriculum": "uniform", "out_of_bounds": "redraw"},
    "ppo-on-torch": CARTPOLE | {"learner": PPO | {"compiled": False}},
    "reinforce": CARTPOLE | {"learner": {"kind": "reinforce", "hidden": [8], "episodes_per_update": 4}},
    "zero-order": CARTPOLE | {"learner": {"kind": "zero-order", "hidden": [8], "embedding": 4, "delta": 0.1}},
    "dqn": SMALL
    | {
        "env": "rlcore/HomeWorld-v0",
        "parameters": {"mislead": {"range": [0, 1]}},
        "curriculum": {"performance_bound": -3, "episodes": 16},
        "learner": DQN,
    },
    "sb3": PENDULUM | {"learner": {"kind": "sb3", "algorithm": "sac", "envs": 2, "kwargs": SAC}},
    "warm-start": PENDULUM | {"warm_start": "runs/nominal"},
    "learned-reward": PENDULUM | {"reward": {"path": "net.safetensors", "episodes": 30, "min_rank_correlation": -1}},
    "half-finished": PENDULUM | {"iterations": 3, "max_steps": 9000},
}
STUDIES = {
    "compare": ["--curricula", "spdr,uniform", "--seeds", "2"],
    "sweep": ["--grid", "learner.learning_rate=0.01,0.001", "--seeds", "1"],
}


def command(*words):
    subprocess.run([sys.executable, "-m", "rlcore_flows", *map(str, words)], check=True)


def stop_after_one(_, record):
    if record:
        raise KeyboardInterrupt


def behaviour(folder):
    """Three steps of greedy actions, and what training on to three iterations gives."""
    policy, env = rlcore.load_policy(folder), gymnasium.make(rlcore.load_config(f"{folder}/config.yaml").env.id)
    steps = np.array([[env.reset(seed=4 * step + row)[0] for row in range(4)] for step in range(3)])
    actions = [policy.act(batch, parameters={"m": 1.1, "g": 9.0}).tolist() for batch in steps]
    shutil.copytree(folder, "resumed")
    summary = rlcore.resume("resumed", {"iterations": 3}, track=False)
    metrics = json.loads(Path("resumed/history.jsonl").read_text().splitlines()[-1])["metrics"]
    shutil.rmtree("resumed")
    resumed = {"target_return": summary["target_return"], "metrics": metrics}
    return {"observations": steps.tolist(), "actions": actions, "resumed": resumed}


def make():
    command("rewards", "convert", IMITATION_NET, "--out", "converted.safetensors")
    Path("study.yaml").write_text(json.dumps(PENDULUM))
    command("rewards", "fit", "study.yaml", "--out", "net.safetensors", "--members", 2, "--updates", 50)
    for name, config in RUNS.items():
        try:
            watch = stop_after_one if name == "half-finished" else None
            rlcore.run(config, f"runs/{name}", track=name == "spdr", watch=watch)
        except KeyboardInterrupt:
            assert name == "half-finished"
    command("evaluate", "runs/spdr", "--points", 3, "--point-episodes", 4, "--no-prefect")
    expected = {name: behaviour(f"runs/{name}") for name in RUNS}
    Path("expected.json").write_text(json.dumps(expected) + "\n")
    shutil.copytree(next(Path("home/artifacts").glob("*/artifacts/model")), "mlflow-model")
    for kind, options in STUDIES.items():
        command(kind, "study.yaml", *options, "--out", kind)


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    WORKSHOP.mkdir()
    os.chdir(WORKSHOP)
    os.environ["RLCORE_HOME"] = str(WORKSHOP / "home")
    make()
    left_out = shutil.ignore_patterns("home", "net.safetensors", "report.html", "plots", ".lock", "attempts")
    shutil.copytree(WORKSHOP, destination, ignore=left_out, dirs_exist_ok=True)
    shutil.rmtree(WORKSHOP)
