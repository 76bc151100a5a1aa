"""Plots of a policy's return over each parameter and each pair of parameters, and of single episodes."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from rlcore.evaluation.reports.robustness import parameter_title
from rlcore.support.canvas import BLUE, GREEN, GREY, RED, as_png, drawable, legend_above, panels

MOST_COLOURS = 16
FEWEST_FOR_A_TENTH = 20  # episodes, so that the worst tenth is more than one of them

Rows = Sequence[Mapping[str, Any]]


def _grids(assessment: Mapping[str, Any], kind: str) -> dict[tuple[str, ...], Rows]:
    """Group an evaluation's rows of one kind by the names of the parameters that they fix."""
    rows = (row for row in assessment["rows"] if row["kind"] == kind)
    return {names: list(group) for names, group in itertools.groupby(rows, lambda row: tuple(row["at"]))}


def _dependence(assessment: Mapping[str, Any], names: Sequence[str], measure: str) -> tuple[Sequence[str], float]:
    """Return the parameters of a curve or a map that the measure depends on, and its noise.

    If that could not be tested, they are all the parameters, and the noise is 0.
    """
    for test in assessment.get("dependence", ()):
        if (test["parameters"], test["measure"]) == (list(names), measure) and np.float64(test["noise"]) >= 0:
            return test["depends_on"], test["noise"]
    return names, 0.0


def label_axis(axis: Axis, name: str, assessment: Mapping[str, Any]) -> None:
    """Give a plot's axis the name, the unit and the scale of the parameter `name`, and its labels as ticks."""
    label = axis.set_label_text(title := drawable(parameter_title(assessment, name)))
    if len(title) <= 2:  # on its side, an l looks like a dash
        label.set(rotation="horizontal", verticalalignment="top" if axis is axis.axes.xaxis else "center")
    if labels := assessment.get("labels", {}).get(name):
        axis.set_ticks(range(len(labels)), [drawable(label) for label in labels])
    elif name in assessment.get("logarithmic", ()):
        axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else "all"))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def _column(rows: Rows, name: str) -> np.ndarray:
    return np.array([row.get(name) for row in rows], float)


def _episodes(rows: Rows) -> int:
    return max(row.get("episodes", 0) for row in rows)


@as_png
def robustness_curves(
    assessment: Mapping[str, Any], trained: Mapping[str, Sequence[float]], range_name: str, measure: str = "mean"
) -> Figure:
    """Plot the mean return along each parameter, with its 95% interval and the worst tenth, in one panel each.

    `assessment` is the content of evaluation.json. Each parameter's (low, high) in `trained` is shaded and called
    `range_name`. `measure` may name one of the user's metrics to plot in place of the return. The panels share their
    scale, so that a small effect looks small.
    """
    curves, is_return = _grids(assessment, "curve"), measure == "mean"
    figure, all_axes = panels(len(curves))
    for axes, ((name,), curve) in zip(all_axes, curves.items(), strict=True):
        values, count = [row["at"][name] for row in curve], _episodes(curve)
        is_real = bool(_dependence(assessment, [name], measure)[0])
        colour, label = (BLUE, "mean, with 95% interval") if is_real else (GREY, "mean, with no effect beyond chance")
        axes.sharey(all_axes[0])
        axes.axvspan(*trained[name], facecolor=(GREEN, 0.15), edgecolor=(GREEN, 0.6), label=range_name)
        ends = _column(curve, f"{measure}_low"), _column(curve, f"{measure}_high")
        axes.fill_between(values, *ends, color=colour, alpha=0.2, linewidth=0)
        axes.plot(values, _column(curve, measure), ".-", color=colour, label=label)
        if is_return and is_real and count >= FEWEST_FOR_A_TENTH:
            ends = _column(curve, "worst_decile_low"), _column(curve, "worst_decile_high")
            axes.fill_between(values, *ends, color=RED, alpha=0.1, linewidth=0)
            axes.plot(values, _column(curve, "worst_decile"), color=RED, linewidth=1, label="worst tenth")
        if is_return and assessment["bound"] is not None:
            axes.axhline(assessment["bound"], color="black", linestyle="--", linewidth=1, label="bound")
        if broken := [row["at"][name] for row in curve if "error" in row]:
            place = axes.get_xaxis_transform()
            axes.plot(broken, [0.04] * len(broken), "x", color=RED, transform=place, label="the simulator broke")
        if all(float(value).is_integer() for value in values):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.set_ylabel("return" if is_return else drawable(measure.removeprefix("info/").removesuffix("/mean")))
        axes.set_title(f"{count} episode{'s' * (count != 1)} at each point", fontsize="medium")
        label_axis(axes.xaxis, name, assessment)
    legend_above(figure)
    return figure


def map_cells(assessment: Mapping[str, Any], names: Sequence[str], measure: str = "mean") -> np.ndarray:
    """Return a column of the map over the two parameters in `names` as it is shown, with shape (values, values).

    Along a parameter on which the return does not depend, every cell holds the average of its line.
    """
    rows = _grids(assessment, "pair")[tuple(names)]
    cells = np.ma.masked_invalid(_column(rows, measure)).reshape(len({row["at"][names[0]] for row in rows}), -1)
    for axis, name in enumerate(names):
        if name not in _dependence(assessment, names, "mean")[0]:
            cells = 0 * cells + cells.mean(axis, keepdims=True)
    return np.asarray(cells.filled(math.nan))


@as_png
def heat_maps(assessment: Mapping[str, Any], trained: Mapping[str, Sequence[float]], range_name: str) -> Figure:
    """Plot the mean return over each pair of parameters as a heat map, from the content of evaluation.json.

    One step of colour is at least as large as the noise. A box marks the parameters' (low, high) in `trained`, and a
    cross marks each cell whose 95% interval lies below the bound.
    """
    grids, bound = _grids(assessment, "pair"), assessment["bound"]
    tests = {names: _dependence(assessment, names, "mean") for names in grids}
    coloured = [names for names in grids if tests[names][0]]
    levels = _levels([map_cells(assessment, x) for x in coloured], max((tests[x][1] for x in coloured), default=0))
    colours = colormaps["viridis"].resampled(len(levels) - 1)
    figure, all_axes = panels(len(grids), height=2.9 if len(grids) > 1 else 4.2)
    for axes, (names, rows) in zip(all_axes, grids.items(), strict=True):
        means, real = map_cells(assessment, names), tests[names][0]
        x, y = (np.reshape([row["at"][name] for row in rows], means.shape) for name in names)
        edges = (
            _edges(z, name in assessment.get("logarithmic", ())) for z, name in zip((x[:, 0], y[0]), names, strict=True)
        )
        shades = colours if real else ListedColormap(["#d9d9d9"] * colours.N)
        mesh = axes.pcolormesh(*edges, means.T, cmap=shades, norm=BoundaryNorm(levels, colours.N, clip=True))
        if coloured[:1] == [names]:
            figure.colorbar(mesh, ax=all_axes, label="mean return", format="{x:,g}", aspect=30)
        (left, right), (bottom, top) = (trained[name] for name in names)
        box = [left, right, right, left, left], [bottom, bottom, top, top, bottom]
        axes.plot(*box, "s-", color=RED, markersize=2, label=range_name)
        if bound is not None:
            _mark(axes, x, y, map_cells(assessment, names, "mean_high") < bound, "x", f"clearly under {bound:.4g}")
        _mark(axes, x, y, np.isnan(means), "_", "the simulator broke")
        idle = [drawable(name) for name in names if name not in real]
        effect = f"\nno effect of {'either' if len(idle) > 1 else idle[0]} beyond chance" if idle else ""
        count = _episodes(rows)
        axes.set_title(f"{count} episode{'s' * (count != 1)} in each cell{effect}", fontsize="medium")
        label_axis(axes.xaxis, names[0], assessment)
        label_axis(axes.yaxis, names[1], assessment)
        axes.grid(False)
    legend_above(figure)
    return figure


def _levels(maps: Sequence[np.ndarray], noise: float) -> np.ndarray:
    """Return round, evenly spaced returns at which the colour changes. They are at least `noise` apart."""
    values = [x for cells in maps for x in cells[~np.isnan(cells)]] or [0.0]
    low, high = min(values), max(values)
    least = max(noise, (high - low) / MOST_COLOURS, abs(high) * 1e-4) or 1.0
    step = min(x for k in (1, 1.5, 2, 3, 4, 5, 10) if (x := k * 10.0 ** math.floor(math.log10(least))) >= least)
    return step * np.arange(math.floor(low / step), math.floor(high / step) + 2)


def _edges(centres: np.ndarray, is_logarithmic: bool) -> np.ndarray:
    """Return the ends of the cells around rising `centres`, which lie halfway between them on the axis's scale."""
    x = np.log(centres) if is_logarithmic else centres
    halves = np.diff(x) / 2 if np.ptp(x) else np.full(max(len(x) - 1, 1), 0.5)
    edges = np.r_[x[0] - halves[0], x[:-1] + halves[: len(x) - 1], x[-1] + halves[-1]]
    return np.exp(edges) if is_logarithmic else edges


def _mark(axes: Axes, x: np.ndarray, y: np.ndarray, where: np.ndarray, marker: str, label: str) -> None:
    if where.any():
        outline = [patheffects.withStroke(linewidth=2.2, foreground="white")]
        axes.plot(x[where], y[where], marker, color="black", markersize=4, path_effects=outline, label=label)


@as_png
def trajectories(episodes: Mapping[str, Sequence[Mapping[str, str]]], channels: Sequence[str]) -> Figure:
    """Plot the best, the median and the worst episode over time, with one panel for each of the columns in `channels`.

    `episodes` has the rows of trajectories.csv, by the episode's rank.
    """
    figure, all_axes = panels(len(channels), height=1.9)
    for channel, axes in zip(channels, all_axes, strict=True):
        for rank, steps in episodes.items():
            colour = {"best": GREEN, "median": BLUE, "worst": RED}[rank]
            label = f"{rank} (episode {steps[0]['episode']})"
            axes.plot(
                [float(step[channel]) for step in steps], ".-", color=colour, linewidth=1, markevery=[-1], label=label
            )
        axes.set(ylabel=channel.replace("/", " "), xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    legend_above(figure)
    return figure
