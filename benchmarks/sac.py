"""Untuned SAC beside PPO, published results and other libraries: `python benchmarks/sac.py`.

The runs take hours, so each one's result is kept in sac_results.csv. This plays those that are missing there, and
rewrites the figures in docs/benchmarks.md. `python benchmarks/run.py sac-rivals sac-checkpoints` measures the rest.
"""

import argparse
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import suite
from common import markdown, write_figures
from suite_tasks import ROBOT_RANGES, task

import rlcore
from rlcore.learners.sac.replay import Replay
from rlcore.runs.folder import RunFolder
from rlcore.support.threads import limited_threads
from rlcore.training import stages

RESULTS = Path(__file__).with_name("sac_results.csv")
NAMES = {"hopper": "Hopper", "walker2d": "Walker2d", "halfcheetah": "HalfCheetah", "ant": "Ant"}
STEPS, PPO_STEPS = 300_000, 1_500_000
SEEDS = {"sac": 5, "ppo": 5, "nominal": 3}
# At 300,000 steps on the v4 tasks, over ten seeds, from the results that SimbaV2's authors publish (Lee et al., 2025).
PUBLISHED = {"SAC": (2160, 2470, 8593, 3532), "CrossQ": (2644, 5941, 10012, 5712), "SimbaV2": (3502, 5499, 9892, 6200)}
AS_IN_V4 = {"ant": {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}}


def settings_of(run: suite.Run) -> dict:
    env = f"{NAMES[run.task]}-v5"
    if run.kind == "nominal":
        return task({"id": env, "kwargs": AS_IN_V4.get(run.task, {})}, STEPS) | {"learner": "sac"}
    return task(env, STEPS if run.kind == "sac" else PPO_STEPS, 2, **ROBOT_RANGES) | {"learner": run.kind}


def measure(run: suite.Run) -> tuple[float, float]:
    return suite.train_and_test(settings_of(run), run.seed, 30 if run.kind == "nominal" else 200)


def all_results() -> suite.Results:
    """PPO's runs on the suite's robots are those of its default curriculum there."""
    of_suite = suite.read_results().items()
    ppo = {run._replace(kind="ppo"): x for run, x in of_suite if run.task in NAMES and run.kind == "auto"}
    return ppo | suite.read_results(RESULTS)


def write_tables(results: suite.Results) -> None:
    def of(name: str, kind: str) -> np.ndarray:
        return np.reshape([x for run, x in results.items() if run[:2] == (name, kind)], (-1, 2))

    def cell(runs: np.ndarray) -> str:
        return " / ".join(f"{x:,.0f}" for x in runs.mean(0))

    randomized, nominal = [], []
    for index, (name, title) in enumerate(NAMES.items()):
        if len(ours := of(name, "sac")) and len(theirs := of(name, "ppo")):
            leads = zip(suite.MEASURES, suite.lead(ours, theirs), strict=True)
            row = {"Task": title, "Seeds": len(ours), "SAC, 300,000": cell(ours), "PPO, 1,500,000": cell(theirs)}
            randomized.append(row | {f"Lead in the {label}": suite.interval_text(x) for label, x in leads})
        if len(returns := of(name, "nominal")[:, 0]):
            row = {
                "Task": title,
                "Each seed": ", ".join(f"{x:,.0f}" for x in returns),
                "Mean": f"{returns.mean():,.0f}",
            }
            distances = {key: f"{x[index]:,} ({returns.mean() / x[index] - 1:+.0%})" for key, x in PUBLISHED.items()}
            nominal.append(row | distances)
    for name, rows in (("sac-randomized", randomized), ("sac-nominal", nominal)):
        write_figures(suite.ROOT / "docs/benchmarks.md", name, text := markdown(rows))
        print(text, end="\n\n")


def measure_rivals(env: str = "HalfCheetah-v5", steps: int = 100_000, episodes: int = 10) -> str:
    """Each library trains with its defaults, on one core. Then rlcore's learning curve is searched for its return."""
    import stable_baselines3

    libraries = {"Stable-Baselines3": stable_baselines3} | ({"SBX": import_module("sbx")} if find_spec("sbx") else {})
    rows, curve, spent = [], [], [0.0]

    def timed(*arguments):
        started = time.process_time()
        attempt = stages.train(*arguments)
        spent[0] += time.process_time() - started
        return attempt

    def note(_, record):
        if record and "target/return" in record["metrics"]:
            curve.append((record["metrics"]["target/return"], record["metrics"]["train_steps"], spent[0]))

    evaluation = {"every": 2, "interim_episodes": episodes, "episodes": 1, "maps": False, "keep": "last"}
    with tempfile.TemporaryDirectory() as folder:
        settings = {"env": {"id": env, "threads": 1}, "learner": "sac", "max_steps": steps, "evaluation": evaluation}
        rlcore.run(settings, folder, track=False, stages=rlcore.Stages(train=timed), watch=note)
    for name, library in libraries.items():
        with limited_threads(1):
            model, started = library.SAC("MlpPolicy", env, seed=0), time.process_time()
            model.learn(steps)
            seconds = time.process_time() - started
            goal = stable_baselines3.common.evaluation.evaluate_policy(
                model, gymnasium.make(env), episodes, warn=False
            )[0]
        reached = next((point for point in curve if point[0] >= goal), None)
        ours = f"{reached[2]:.0f}, after {reached[1]:,} steps" if reached else "not within these steps"
        row = {"Library": name, "Return": f"{goal:,.0f}", "CPU seconds": f"{seconds:.0f}"}
        rows.append(
            row | {"rlcore's CPU seconds to that return": ours, "Ratio": reached and f"{seconds / reached[2]:.1f}"}
        )
    return (
        f"{markdown(rows)}\n\nAfter all {steps:,} steps, rlcore has {curve[-1][0]:,.0f}, in {spent[0]:.0f} CPU seconds."
    )


def measure_checkpoints(every: int = 16_000) -> str:
    """Updates are left out, since they would take ten minutes and write nothing."""
    seconds, ended, end_block = [], [0.0], Replay.end_block

    def noting(replay: Replay) -> None:
        end_block(replay)
        ended[0] = time.perf_counter()

    def note(_, record):
        if record:
            seconds.append((record["metrics"]["learner/replay_steps"], time.perf_counter() - ended[0]))

    learner = {"kind": "sac", "envs": 250, "updates_per_step": 1e-4, "replay_steps": 1_100_000}
    evaluation = {"every": 1000, "episodes": 1, "maps": False}
    settings = task("HalfCheetah-v5", 1_072_000, 2, **ROBOT_RANGES) | {"learner": learner, "evaluation": evaluation}
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Replay, "end_block", noting):
        rlcore.run(settings | {"steps_per_iteration": every}, folder, track=False, watch=note)
        size = RunFolder(folder).journal.checkpoints()[-1].stat().st_size
        block = max(path.stat().st_size for path in Path(folder, "replay").iterdir())
    few, many = (np.median([x for held, x in seconds if abs(held - at) <= 4 * every]) for at in (1e5, 1e6))
    return (
        f"With 100,000 steps stored that takes {1000 * few:.0f} ms, and with 1,000,000 it takes {1000 * many:.0f} ms, "
        f"which is {many / few:.2f} times as long. Each iteration writes {block / 1e6:.1f} MB of steps and a "
        f"checkpoint of {size / 1e6:.1f} MB."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    planned = {suite.Run(name, kind, seed) for name in NAMES for kind, count in SEEDS.items() for seed in range(count)}
    suite.play(planned - all_results().keys(), measure, RESULTS, parser.parse_args().workers)
    write_tables(all_results())


if __name__ == "__main__":
    main()
