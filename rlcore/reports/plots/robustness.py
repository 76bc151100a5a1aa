"""A policy's return over each parameter and pair."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from rlcore.reports.plots.canvas import BLUE, GREEN, GREY, RED, as_png, drawable, legend_above, panels


def _by_parameters(rows: Sequence[Mapping[str, Any]]) -> dict[tuple[str, ...], list[Mapping[str, Any]]]:
    return {names: list(group) for names, group in itertools.groupby(rows, lambda row: tuple(row["at"]))}


def label_axis(axis: Axis, name: str, labels: Mapping[str, Sequence[str]]) -> None:
    axis.set_label_text(drawable(name))
    if name in labels:
        axis.set_ticks(range(len(labels[name])), [drawable(label) for label in labels[name]])


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> np.ndarray:
    return np.array([row.get(name) for row in rows], float)


@as_png
def robustness_curves(
    rows: Sequence[Mapping[str, Any]],
    trained: Mapping[str, Sequence[float]],
    bound: float | None,
    labels: Mapping[str, Sequence[str]],
    range_name: str,
) -> Figure:
    curves = _by_parameters(rows)
    figure, all_axes = panels(len(curves))
    for axes, ((name,), curve) in zip(all_axes, curves.items(), strict=True):
        values = [row["at"][name] for row in curve]
        axes.axvspan(*trained[name], facecolor=(GREEN, 0.15), edgecolor=(GREEN, 0.6), label=range_name)
        axes.fill_between(
            values, _column(curve, "mean_low"), _column(curve, "mean_high"), color=BLUE, alpha=0.2, linewidth=0
        )
        axes.plot(values, _column(curve, "mean"), ".-", color=BLUE, label="mean return (95% interval)")
        axes.plot(values, _column(curve, "worst_decile"), color=RED, linewidth=1, label="worst tenth")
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
