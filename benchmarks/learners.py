"""Every preset but point-mass on its target, over seeds from 0."""

import numpy as np
from common import column, markdown, run

CASES = {
    "cartpole": ("cartpole", {}, 5),
    "pendulum": ("pendulum", {}, 5),
    "lunar-lander": ("lunar-lander", {}, 1),
    "hopper": ("hopper", {}, 1),
    "cartpole-reinforce": ("cartpole-reinforce", {}, 5),
    "cartpole-zero-order": ("cartpole-zero-order", {}, 5),
    "home-world": ("home-world", {}, 5),
    "home-world-bigrams": ("home-world", {"learner.encoder": "bigrams"}, 3),
    "home-world-words": ("home-world", {"learner.encoder": "words"}, 3),
}


def row(name: str) -> dict:
    preset, changes, seeds = CASES[name]
    runs = [run(preset, seed, changes) for seed in range(seeds)]
    has_success = "target_success_rate" in runs[0]
    return {
        "Preset": f"`{preset}`" + "".join(f", {value}" for value in changes.values()),
        "Target return, by seed": ", ".join(
            f"{x:.3g}" if abs(x) < 100 else f"{x:.0f}" for x in column(runs, "target_return")
        ),
        "Success": ", ".join(f"{x:.1%}" for x in column(runs, "target_success_rate")) if has_success else "",
        "Largest final KL to target": f"{column(runs, 'curriculum/target_kl').max():.2f}",
        "Most CPU seconds": f"{np.max(column(runs, 'seconds')):.0f}",
    }


def measure_ppo() -> str:
    return markdown([row(name) for name in list(CASES)[:4]])


def measure_others() -> str:
    return markdown([row(name) for name in list(CASES)[4:]])
