"""Fits to generated logs: whether their intervals are honest, and whether policies gain from them."""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import gymnasium
import numpy as np
from common import markdown
from scipy import stats

import rlcore
from rlcore.jobs.refit import score
from rlcore.support.yaml_file import dump_yaml

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import rigs

LOGS = 100
NOISES = {"White": {}, "Correlated, 0.95 from row to row": {"memory": 0.95}}
WIDE = {"m": [0.3, 1.8], "l": [0.4, 1.4], "action_delay": [0, 3]}
SEEDS = 10


def measure_coverage() -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for title, noise in NOISES.items():
            covered = dict.fromkeys(rigs.RANGES, 0)
            for seed in range(LOGS):
                rng = np.random.default_rng([seed, 2])
                truth = {name: value * rng.uniform(0.6, 1.4) for name, value in rigs.TRUTH.items()}
                fit = rigs.fitted(rigs.config(), rigs.noisy(rigs.swing(seed, **truth), seed, **noise))
                for name, value in truth.items():
                    low, high = fit.result["parameters"][name]["interval"]
                    covered[name] += low <= value <= high
            rows.append({"Noise": title} | covered)
    return markdown(rows)


def real_log(real: dict[str, float], rng: np.random.Generator) -> Path:
    env = gymnasium.make("Pendulum-v1").unwrapped
    env.reset(seed=int(rng.integers(2**31)))
    env.m, env.l, delay = real["m"], real["l"], int(real["action_delay"])
    commands = rng.uniform(-2, 2, (70, 1)).repeat(3, 0)
    log = rigs.recorded(
        env, commands[: len(commands) - delay], lambda: env.state, ["position", "velocity", "torque"], env.dt
    )
    return rigs.save(Path("real.csv"), rigs.noisy(log, position=0.01, velocity=0.1) | {"torque": commands[delay:, 0]})


def returns_on_the_real_system(seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, 3])
    real = {name: rng.uniform(*ends) for name, ends in WIDE.items()} | {"action_delay": int(rng.integers(4))}
    task = {"max_steps": 300_000, "observation": {"history": 3}, "evaluation": {"maps": False}, "seed": seed}
    wide = rigs.config("Pendulum-v1", WIDE) | task
    rlcore.fit(wide, real_log(real, rng), "fitted", track=False)
    Path("real-values.csv").write_text(f"{','.join(real)}\n{','.join(map(str, real.values()))}\n")
    Path("real.yaml").write_text(dump_yaml(wide | {"target": "real-values.csv"}))
    sources = {
        "The fit": "fitted/config.yaml",
        "The wide ranges": wide,
        "The nominal model": wide | {"curriculum": "nominal"},
    }
    for title, source in sources.items():
        rlcore.run(source, title, track=False)
    return {title: score(Path(title), Path("real.yaml"))["mean"] for title in sources}


def measure_policies() -> str:
    runs = []
    for seed in range(SEEDS):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            runs.append(returns_on_the_real_system(seed))
        print(runs[-1], flush=True)
    returns = {title: np.array([run[title] for run in runs]) for title in runs[0]}
    ours, rows = returns["The fit"], []
    for title, theirs in returns.items():
        lead = (
            "" if theirs is ours else "{:+.0f} to {:+.0f}".format(*stats.ttest_rel(ours, theirs).confidence_interval())
        )
        wins = "" if theirs is ours else f"{(ours > theirs).sum()} of {SEEDS}"
        rows.append(
            {"Trained on": title, "Mean return": f"{theirs.mean():.0f}", "The fit's lead": lead, "The fit wins": wins}
        )
    return markdown(rows)
