"""The SPDR solve: quality on problems with known optima, and time as parameters grow."""

import json
import time
from pathlib import Path

import numpy as np

from rlcore.curricula import Gaussian, spdr

PROBLEMS = Path(__file__).parent.parent / "tests" / "data" / "spdr_problems.json"


def timed_solve(*problem, **options):
    started = time.process_time()
    step = spdr.solve(*problem, **options)
    return step, time.process_time() - started


def known_optima() -> str:
    progress, seconds = [], []
    for problem in json.loads(PROBLEMS.read_text()):
        target = Gaussian(problem["target_mean"], problem["target_chol"])
        limits = {key: problem[key] for key in ("kl_step", "performance_bound")}
        current = Gaussian(problem["mean"], problem["chol"])
        step, taken = timed_solve(current, target, problem["contexts"], problem["returns"], **limits)
        before = problem["target_kl_before"]
        progress.append((before - step.distribution.kl(target)) / (before - problem["target_kl_best"]))
        seconds.append(taken)
    return (
        f"On the {len(seconds)} problems with known optima the solver makes at least {min(progress):.1%} "
        f"of the best progress, in a median of {np.median(seconds):.3f} CPU seconds."
    )


def growth() -> str:
    lines = ["| Parameters | Particles | Median CPU seconds | Slowest of 5 |", "|---|---|---|---|"]
    for dims in (1, 3, 10, 30):
        seconds, count = [], max(100, 30 * dims)
        for seed in range(5):
            rng = np.random.default_rng(seed)
            contexts = rng.standard_normal((count, dims))
            target = Gaussian(rng.normal(0, 2, dims), np.diag(rng.uniform(0.3, 3, dims)))
            # Returns fall toward the target, so that both constraints take part.
            returns = -contexts @ target.mean / np.linalg.norm(target.mean) + rng.normal(0, 0.3, count)
            problem = Gaussian(np.zeros(dims), np.eye(dims)), target, contexts, returns
            step, taken = timed_solve(*problem, kl_step=0.2, performance_bound=returns.mean() - 0.2)
            assert step.update.outcome == "moved"
            seconds.append(taken)
        lines.append(f"| {dims} | {count} | {np.median(seconds):.3f} | {max(seconds):.3f} |")
    return "\n".join(lines)


def measure() -> str:
    return f"{known_optima()}\n\n{growth()}"
