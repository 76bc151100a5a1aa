"""The point-mass preset over seeds 0-9, beside training on the target and on the whole range."""

import numpy as np
from common import column, markdown, run


def measure() -> str:
    rows = []
    for kind in ("spdr", "target", "uniform"):
        runs = [run("point-mass", seed, {"curriculum.kind": kind}) for seed in range(10)]
        returns = column(runs, "target_return")
        figures = {"Median": np.median(returns), "Worst": returns.min(), "Best": returns.max()}
        rows.append(
            {"Curriculum": f"`{kind}`"}
            | {name: f"{value:.2f}" for name, value in figures.items()}
            | {"Most training steps": f"{column(runs, 'train_steps').max():,}"}
            | {"Median CPU seconds": f"{np.median(column(runs, 'seconds')):.1f}"}
        )
    return markdown(rows)
