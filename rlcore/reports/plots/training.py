"""How one run went, iteration by iteration."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlcore.config import RunConfig
from rlcore.curricula import Curriculum
from rlcore.reports.plots.canvas import BLUE, GREEN, GREY, ORANGE, as_png, drawable, legend_above, panels
from rlcore.runs.journal import Record


def series(history: Sequence[Record], name: str, over: str = "iteration") -> tuple[list[float], list[float]]:
    rows = [record["metrics"] | {"iteration": record["iteration"]} for record in history]
    return [row[over] for row in rows if name in row], [row[name] for row in rows if name in row]


def _label_iterations(axes: Axes, title: str) -> None:
    axes.set(xlabel="iteration", title=title)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


@as_png
def learning_curve(history: Sequence[Record], bound: float | None) -> Figure:
    figure, (axes,) = panels(1, height=3.4)
    curves = ("train/return", "in training", BLUE), ("target/return", "on the target", ORANGE)
    if any("train/learned_return" in record["metrics"] for record in history):
        axes.plot(
            *series(history, "target/learned_return", "train_steps"), color=GREEN, label="learned reward, on the target"
        )
    for name, label, colour in curves:
        axes.plot(*series(history, name, "train_steps"), ".-", color=colour, label=label, markersize=3)
    if bound is not None:
        axes.axhline(bound, color=GREY, linestyle="--", label="performance bound")
    axes.set(xlabel="training steps", ylabel="mean return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    legend_above(figure)
    return figure


@as_png
def curriculum_path(config: RunConfig, history: Sequence[Record]) -> Figure:
    space = config.context_space()
    curriculum = config.new_curriculum()
    start_mean, start_cov = curriculum.moments()
    means = np.array([start_mean, *(record["optimizer"]["mean"] for record in history)])
    stds = np.sqrt([np.diag(cov) for cov in (start_cov, *(record["optimizer"]["cov"] for record in history))])
    target_mean, target_chol = space.gaussian("target")
    target_std = np.linalg.norm(target_chol, axis=1)
    middle, (low, high) = space.values(means), curriculum.band(means, stds)
    goal, (goal_low, goal_high) = space.values(target_mean), space.band(target_mean, target_std)

    figure, all_axes = panels(len(space.names))
    for i, axes in enumerate(all_axes):
        axes.axhspan(goal_low[i], goal_high[i], color=ORANGE, alpha=0.15, linewidth=0)
        axes.axhline(goal[i], color=ORANGE, linestyle="--", label="target (mean ± 2 std)")
        axes.fill_between(range(len(means)), low[:, i], high[:, i], color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(middle[:, i], color=BLUE, label=f"training ({curriculum.band_meaning})")
        _label_iterations(axes, drawable(space.names[i]))
    legend_above(figure)
    return figure


@as_png
def constraints(history: Sequence[Record], curriculum: Curriculum) -> Figure:
    kl_step = curriculum.kl_limit()
    figure, all_axes = panels(3 if kl_step else 2)
    performance, distance = all_axes[:2]
    performance.plot(*series(history, "curriculum/performance"), ".-", color=BLUE, label="measured", markersize=3)
    performance.plot(*series(history, "curriculum/bound"), color=GREY, linestyle="--", label="limit")
    distance.plot(*series(history, "curriculum/target_kl"), color=BLUE)
    distance.set_yscale("symlog", linthresh=1)
    distance.yaxis.set_major_formatter("{x:g}")
    distance.set_ylim(bottom=0)
    if kl_step:
        all_axes[2].plot(*series(history, "curriculum/step_kl"), ".", color=BLUE)
        all_axes[2].axhline(kl_step, color=GREY, linestyle="--")
    for axes, title in zip(
        all_axes, ("performance", f"KL to {curriculum.destination}", "KL of each step"), strict=False
    ):
        _label_iterations(axes, title)
    legend_above(figure)
    return figure
