"""A Stable-Baselines3 policy scored here and at home, and trained policies as C for a Cortex-M4."""

import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from common import markdown
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import rlcore
from rlcore.jobs.export import export_run

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from compiled import CORTEX_M4, STRICT, largest_difference

EPISODES = 300


def beside_sb3() -> str:
    env = VecNormalize(make_vec_env("Pendulum-v1", 8, seed=0))
    model = PPO("MlpPolicy", env, 1e-3, n_steps=256, batch_size=256, gamma=0.9, seed=0, device="cpu").learn(60_000)
    model.save("model")
    env.save("vecnormalize.pkl")
    env.training = False
    theirs = np.array(evaluate_policy(model, env, EPISODES, return_episode_rewards=True)[0])
    task = {"env": "Pendulum-v1", "parameters": {"m": {"range": [0.5, 1.5]}}}
    (ours,) = rlcore.evaluate(task, "model.zip", "out", at={"m": 1}, episodes=EPISODES, track=False)["rows"]
    return (
        f"Its own `evaluate_policy` gives {theirs.mean():.0f} ± {1.96 * theirs.std() / EPISODES**0.5:.0f}, and "
        "`rlcore evaluate` {mean:.0f} ({mean_low:.0f} to {mean_high:.0f}).".format(**ours)
    )


def as_c(name: str, changes: dict) -> dict:
    rlcore.run(name, name, {"evaluation.maps": False} | changes, track=False)
    sizes = export_run(name, "c", folder := Path(name, "c")).figures
    flags = [*STRICT, *CORTEX_M4, "-Os", "-DPOLICY_NO_SELF_TEST", "-fstack-usage"]
    subprocess.run(["arm-none-eabi-gcc", *flags, "-c", folder / "policy.c"], check=True)
    flash = int(subprocess.check_output(["arm-none-eabi-size", "policy.o"], text=True).split()[6])
    return {
        "Preset": f"`{name}`" + ", history 3" * bool(changes),
        "Largest difference": f"{largest_difference(name, folder, 20):.2g}",
        "Constants, as printed": f"{sizes['constants']:,}",
        "Flash, as compiled": f"{flash:,}",
        "Stack, as printed": f"{sizes['stack']:,}",
        "As compiled": f"{sum(int(line.split()[1]) for line in Path('policy.su').read_text().splitlines()):,}",
    }


def measure() -> str:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        history = {"observation.history": 3}
        table = markdown([as_c("pendulum", history), as_c("cartpole", history), as_c("point-mass", {})])
        return f"{table}\n\n{beside_sb3()}"
