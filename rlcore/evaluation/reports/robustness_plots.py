"""Plots of a policy's return over each parameter and each pair of parameters, and of single episodes."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlcore.support.canvas import BLUE, GREEN, GREY, RED, as_png, drawable, legend_above, panels


def _by_parameters(rows: Sequence[Mapping[str, Any]]) -> dict[tuple[str, ...], list[Mapping[str, Any]]]:
    """Group consecutive rows of results by the names of the parameters that they fix."""
    return {names: list(group) for names, group in itertools.groupby(rows, lambda row: tuple(row["at"]))}


def label_axis(axis: Axis, name: str, labels: Mapping[str, Sequence[str]]) -> None:
    """Title a plot's axis with the parameter `name`, and use its labels as ticks if `labels` has any for it."""
    axis.set_label_text(drawable(name))
    if name in labels:
        axis.set_ticks(range(len(labels[name])), [drawable(label) for label in labels[name]])


def _title(measure: str) -> str:
    return "mean return" if measure == "mean" else drawable(measure)


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    return np.array([row.get(name) for row in rows], float)


@as_png
def robustness_curves(
    rows: Sequence[Mapping[str, Any]],
    trained: Mapping[str, Sequence[float]],
    bound: float | None,
    labels: Mapping[str, Sequence[str]],
    range_name: str,
    measure: str = "mean",
) -> Figure:
    """Plot the mean return along each parameter, with its 95% interval and the worst tenth, in one panel each.

    `rows` are an evaluation's rows of the kind `curve`. Each parameter's (low, high) in `trained` is shaded and called
    `range_name`, and `bound` is drawn as a line. `measure` may name one of the user's metrics to plot in place of the
    return.
    """
    curves = _by_parameters(rows)
    figure, all_axes = panels(len(curves))
    for axes, ((name,), curve) in zip(all_axes, curves.items(), strict=True):
        values = [row["at"][name] for row in curve]
        axes.axvspan(*trained[name], facecolor=(GREEN, 0.15), edgecolor=(GREEN, 0.6), label=range_name)
        axes.fill_between(
            values,
            _column(curve, f"{measure}_low"),
            _column(curve, f"{measure}_high"),
            color=BLUE,
            alpha=0.2,
            linewidth=0,
        )
        axes.plot(values, _column(curve, measure), ".-", color=BLUE, label=f"{_title(measure)} (95% interval)")
        if measure == "mean":
            axes.plot(values, _column(curve, "worst_decile"), color=RED, linewidth=1, label="worst tenth")
        if all(float(value).is_integer() for value in values):
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        if bound is not None:
            axes.axhline(bound, color=GREY, linestyle="--", label="performance bound")
        label_axis(axes.xaxis, name, labels)
    legend_above(figure)
    return figure


@as_png
def heat_maps(
    rows: Sequence[Mapping[str, Any]],
    trained: Mapping[str, Sequence[float]],
    bound: float | None,
    labels: Mapping[str, Sequence[str]],
) -> Figure:
    """Plot the mean return over each pair of parameters as a heat map, from an evaluation's rows of the kind `pair`.

    A box marks the parameters' (low, high) in `trained`, and a cross marks each cell whose mean is below `bound`.
    """
    grids, everything = _by_parameters(rows), np.ma.masked_invalid(_column(rows, "mean"))
    figure, all_axes = panels(len(grids), height=2.9 if len(grids) > 1 else 4.2)
    for axes, ((across, up), cells) in zip(all_axes, grids.items(), strict=True):
        shape = len({cell["at"][across] for cell in cells}), -1
        x, y = (np.reshape([cell["at"][name] for cell in cells], shape) for name in (across, up))
        means = _column(cells, "mean").reshape(shape)
        mesh = axes.pcolormesh(x, y, means, shading="nearest", vmin=everything.min(), vmax=everything.max())
        if bound is not None:
            axes.plot(x[means < bound], y[means < bound], "x", color="white", markersize=3, markeredgewidth=0.6)
        (left, right), (bottom, top) = trained[across], trained[up]
        axes.plot([left, right, right, left, left], [bottom, bottom, top, top, bottom], "s-", color=RED, markersize=2)
        label_axis(axes.xaxis, across, labels)
        label_axis(axes.yaxis, up, labels)
        axes.grid(False)
    figure.colorbar(mesh, ax=all_axes, label="mean return")
    return figure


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
            axes.plot([float(step[channel]) for step in steps], color=colour, linewidth=1, label=label)
        axes.set(title=channel, xlabel="step")
    legend_above(figure)
    return figure
