"""Whole training on one device: 4,096 Pendulums beside rejax, and two robots on MuJoCo Warp beside `mujoco.batch`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import markdown

import rlcore
from rlcore.runs.folder import RunFolder

EXAMPLE = Path(__file__).parent.parent / "examples" / "gpu" / "pendulum.yaml"
QUADRUPED = EXAMPLE.parent.parent / "quadruped" / "quadruped.yaml"
HOPPER = {"env": "Hopper-v5", "parameters": {"body.*.mass": {"range": [0.5, 1.5], "relative": True, "each": True}}}


def whole_training(source, changes: dict) -> tuple[float, float, str]:
    """Steps per second of all iterations but the first, which compiles; the return; and the learner's settings."""
    with tempfile.TemporaryDirectory() as folder:
        times = []
        summary = rlcore.run(
            source,
            folder,
            changes | {"evaluation.maps": False},
            track=False,
            watch=lambda summary, _: times.append((time.perf_counter(), summary["train_steps"])),
        )
        (began, before), (ended, steps) = times[1], times[-1]
        settings = RunFolder(folder).read_config().learner.model_dump_json()
        return (steps - before) / (ended - began), summary["target_return"], settings


def measure(python: str, device: str = "cuda", rows: int = 4096) -> str:
    """With `cpu` and fewer rows, this only tries the benchmark out."""
    learner = {"learner.device": device, "learner.compiled": False, "learner.envs": rows}
    learner |= {"learner.rollout_steps": 50 * rows, "learner.minibatch": 5 * rows}
    steps = 200 * rows * 20
    ours = whole_training(EXAMPLE, learner | {"max_steps": steps, "steps_per_iteration": steps // 5})
    command = [python, Path(__file__).with_name("rejax_ppo.py"), ours[2], str(steps)]
    theirs = subprocess.run(command, input="\n", stdout=subprocess.PIPE, text=True, check=True).stdout.split()
    results = {"Pendulum, randomized, `torch`": ours[:2], "Pendulum, nominal, rejax": tuple(map(float, theirs))}
    for backend in ("warp", "mujoco"):
        changes = learner | {"env.backend": backend, "iterations": 4, "steps_per_iteration": 200 * rows}
        results[f"Hopper, `{backend}`"] = whole_training(HOPPER, changes | {"evaluation.every": 4})[:2]
        changes |= {"steps_per_iteration": 400 * rows, "max_steps": 1600 * rows}
        results[f"Quadruped, `{backend}`"] = whole_training(QUADRUPED, changes)[:2]
    return markdown(
        [{"": name, "Steps per second": f"{x[0]:,.0f}", "Return": f"{x[1]:.0f}"} for name, x in results.items()]
    )


if __name__ == "__main__":
    print(measure(sys.argv[1], sys.argv[2], int(sys.argv[3])))
