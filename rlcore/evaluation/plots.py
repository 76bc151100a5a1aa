"""A run's pictures. Figures are made without pyplot, so that the caller's own are left alone."""

import io
import itertools
import math
import textwrap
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


def legend_above(figure: Figure, columns: int = 5) -> None:
    pairs = [zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes]
    entries = {label: handle for pair in pairs for handle, label in pair}
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=columns)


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


@as_png
def constraints(history: Sequence[Record], kl_step: float | None) -> Figure:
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
    for axes, title in zip(all_axes, ("performance", "KL to the target", "KL of each step"), strict=False):
        label_iterations(axes, title)
    legend_above(figure)
    return figure


def _by_parameters(rows: Sequence[Mapping[str, Any]]) -> dict[tuple[str, ...], list[Mapping[str, Any]]]:
    return {names: list(group) for names, group in itertools.groupby(rows, lambda row: tuple(row["at"]))}


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    return np.array([row.get(name) for row in rows], float)


@as_png
def robustness_curves(
    rows: Sequence[Mapping[str, Any]], trained: Mapping[str, Sequence[float]], bound: float | None
) -> Figure:
    curves = _by_parameters(rows)
    figure, all_axes = panels(len(curves))
    for axes, ((name,), curve) in zip(all_axes, curves.items(), strict=True):
        values = [row["at"][name] for row in curve]
        axes.axvspan(*trained[name], facecolor=(GREEN, 0.15), edgecolor=(GREEN, 0.6), label="training range")
        axes.fill_between(
            values, _column(curve, "mean_low"), _column(curve, "mean_high"), color=BLUE, alpha=0.2, linewidth=0
        )
        axes.plot(values, _column(curve, "mean"), ".-", color=BLUE, label="mean return (95% interval)")
        axes.plot(values, _column(curve, "worst_decile"), color=RED, linewidth=1, label="worst decile")
        if bound is not None:
            axes.axhline(bound, color=GREY, linestyle="--", label="bound")
        axes.set(xlabel=name)
    legend_above(figure)
    return figure


@as_png
def heat_maps(rows: Sequence[Mapping[str, Any]], trained: Mapping[str, Sequence[float]], bound: float | None) -> Figure:
    grids, everything = _by_parameters(rows), np.ma.masked_invalid(_column(rows, "mean"))
    figure, all_axes = panels(len(grids), height=2.9 if len(grids) > 1 else 4.2)
    for axes, ((across, up), cells) in zip(all_axes, grids.items(), strict=True):
        side = math.isqrt(len(cells))
        x, y = (np.reshape([cell["at"][name] for cell in cells], (side, side)) for name in (across, up))
        means = _column(cells, "mean").reshape(side, side)
        mesh = axes.pcolormesh(x, y, means, shading="nearest", vmin=everything.min(), vmax=everything.max())
        if bound is not None:
            axes.plot(x[means < bound], y[means < bound], "x", color="white", markersize=3, markeredgewidth=0.6)
        (left, right), (bottom, top) = trained[across], trained[up]
        axes.plot([left, right, right, left, left], [bottom, bottom, top, top, bottom], "s-", color=RED, markersize=2)
        axes.set(xlabel=across, ylabel=up)
        axes.grid(False)
    figure.colorbar(mesh, ax=all_axes, label="mean return")
    return figure


@as_png
def ranking(entries: Sequence[Mapping[str, Any]], scores: Mapping[str, np.ndarray]) -> Figure:
    figure, (axes,) = panels(1, height=1.2 + 0.4 * len(entries))
    for place, entry in enumerate(entries):
        runs = scores[entry["variant"]]
        axes.plot(
            [entry["iqm_low"], entry["iqm_high"]],
            [place] * 2,
            color=BLUE,
            alpha=0.3,
            linewidth=12,
            solid_capstyle="butt",
        )
        axes.plot(entry["iqm"], place, "|", color=BLUE, markersize=16, markeredgewidth=2, label="IQM")
        axes.plot(runs, [place] * len(runs), ".", color=GREY, label="one seed")
    axes.set_yticks(range(len(entries)), [textwrap.fill(entry["variant"], 45) for entry in entries])
    axes.set(xlabel="held-out return", ylim=(len(entries) - 0.5, -0.5))
    legend_above(figure)
    return figure


@as_png
def curves_by_variant(histories: Mapping[str, Sequence[Sequence[Record]]]) -> Figure:
    figure, (axes,) = panels(1, height=3.8)
    for variant, runs in histories.items():
        if curves := [curve for history in runs if (curve := series(history, "target/return", "train_steps"))[0]]:
            steps = np.linspace(min(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), 100)
            low, middle, high = np.quantile([np.interp(steps, *curve) for curve in curves], [0, 0.5, 1], axis=0)
            (line,) = axes.plot(steps, middle, label=variant)
            axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel="training steps", ylabel="mean return")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    legend_above(figure, columns=5 if max(map(len, histories)) < 20 else 2)
    return figure
