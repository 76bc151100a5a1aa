"""`performance_bound: auto` beside each preset's hand-set bound, over seeds 0-4."""

import numpy as np
from common import column, markdown, run


def row(preset: str) -> dict:
    tuned, auto = ([run(preset, seed, x) for seed in range(5)] for x in ({}, {"curriculum.performance_bound": "auto"}))
    random, ours, theirs = tuned[0]["random_return"], *(column(x, "target_return").mean() for x in (auto, tuned))
    return {
        "Preset": f"`{preset}`",
        "Hand-set bound": f"{tuned[0]['performance_bound']:g}",
        "Median chosen bound": f"{np.median(column(auto, 'performance_bound')):.3g}",
        "Random": f"{random:.4g}",
        "Hand-set return": f"{theirs:.4g}",
        "Auto return": f"{ours:.4g}",
        "Difference, of the span": f"{(ours - theirs) / (theirs - random):+.1%}",
    }


def measure() -> str:
    return markdown([row(preset) for preset in ("point-mass", "cartpole", "pendulum")])
