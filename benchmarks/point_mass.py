"""The point-mass preset, beside training on the target and on the whole range."""

import numpy as np
from common import column, markdown, run

SEEDS = 40
THROUGH = 9  # a return that only a policy which passes the gate reaches


def measure() -> str:
    rows = []
    for kind in ("spdr", "target", "uniform"):
        runs = [run("point-mass", seed, {"curriculum.kind": kind}) for seed in range(SEEDS)]
        returns = column(runs, "target_return")
        rows.append(
            {
                "Curriculum": f"`{kind}`",
                "Median, seeds 0-9": f"{np.median(returns[:10]):.2f}",
                "Worst, seeds 0-9": f"{returns[:10].min():.2f}",
                f"Seeds of 0-{SEEDS - 1} with {THROUGH} or more": (returns >= THROUGH).sum(),
                f"Worst of 0-{SEEDS - 1}": f"{returns.min():.2f}",
                "Most training steps": f"{column(runs, 'train_steps').max():,}",
                "Median CPU seconds": f"{np.median(column(runs, 'seconds')):.1f}",
            }
        )
    return markdown(rows)
