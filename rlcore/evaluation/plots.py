"""A run's pictures. Figures are made without pyplot, so that the caller's own are left alone."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlcore.config import RunConfig
from rlcore.state import Record

BLUE, ORANGE, GREEN, RED, GREY = "#1f6fb2", "#e07b00", "#2a8a57", "#c0392b", "#666666"
_STYLE: Any = {
    "text.parse_math": False,  # users' names stay text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 9,
}

Arguments = ParamSpec("Arguments")


def as_png(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def render(*args: Arguments.args, **kwargs: Arguments.kwargs) -> bytes:
        image = io.BytesIO()
        with matplotlib.rc_context(_STYLE):
            draw(*args, **kwargs).savefig(image, format="png", dpi=120)
        return image.getvalue()

    return render


def panels(count: int, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    """Up to three to a row."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((9, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def legend_above(figure: Figure) -> None:
    pairs = [zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes]
    entries = {label: handle for pair in pairs for handle, label in pair}
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=5)


def series(history: Sequence[Record], name: str, over: str = "iteration") -> tuple[list[float], list[float]]:
    rows = [record["metrics"] | {"iteration": record["iteration"]} for record in history]
    return [row[over] for row in rows if name in row], [row[name] for row in rows if name in row]


def label_iterations(axes: Axes, title: str) -> None:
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
    space = config.space()
    start_mean, start_cov = config.new_curriculum().moments()
    means = np.array([start_mean, *(record["optimizer"]["mean"] for record in history)])
    stds = np.sqrt([np.diag(cov) for cov in (start_cov, *(record["optimizer"]["cov"] for record in history))])
    target_mean, target_chol = space.gaussian("target")
    target_std = np.linalg.norm(target_chol, axis=1)
    low, middle, high = (space.values(means + k * stds) for k in (-2, 0, 2))
    goal_low, goal, goal_high = (space.values(target_mean + k * target_std) for k in (-2, 0, 2))

    figure, all_axes = panels(len(space.names))
    for i, axes in enumerate(all_axes):
        axes.axhspan(goal_low[i], goal_high[i], color=ORANGE, alpha=0.15, linewidth=0)
        axes.axhline(goal[i], color=ORANGE, linestyle="--", label="target (mean ± 2 std)")
        axes.fill_between(range(len(means)), low[:, i], high[:, i], color=BLUE, alpha=0.25, linewidth=0)
        axes.plot(middle[:, i], color=BLUE, label="training (mean ± 2 std)")
        label_iterations(axes, space.names[i])
    legend_above(figure)
    return figure


@as_png
def reward_agreement(returns: Mapping[str, Sequence[float]], regions: Sequence[Mapping[str, Any]]) -> Figure:
    figure, (episodes, ranks, distances) = panels(3, height=max(2.9, 0.22 * len(regions)))
    episodes.plot(returns["true"], returns["learned"], ".", color=BLUE, alpha=0.6)
    episodes.set(xlabel="true return", ylabel="learned return", title="episodes")
    for axes, measure, lowest in ((ranks, "rank_correlation", -1), (distances, "distance", 0)):
        axes.barh(range(len(regions)), [row[measure] for row in regions], color=[ORANGE] + [BLUE] * len(regions))
        axes.set_yticks(range(len(regions)), [row["region"] for row in regions])
        axes.set(title=measure.replace("_", " "), xlim=(lowest, 1), ylim=(len(regions) - 0.5, -0.5))
    return figure
