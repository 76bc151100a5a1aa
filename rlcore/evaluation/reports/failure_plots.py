"""The plot of a failure search's episodes over the parameters that explain its failures."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rlcore.evaluation.reports.robustness_plots import label_axis
from rlcore.support.canvas import BLUE, GREEN, GREY, RED, as_png, drawable, legend_above, panels

MOST_POINTS = 4000


@as_png
def failure_map(results: Mapping[str, Any], values: np.ndarray, returns: np.ndarray, failed: np.ndarray) -> Figure:
    """Plot where a search's episodes failed, with a last panel for the parameters' Sobol indices if there are any.

    The panels show pairs of the most influential parameters. With fewer than two such, they show the return along
    single parameters. `results` is the content of evaluation.json. `values` has shape (episodes, parameters), and
    `returns` and `failed` have shape (episodes,).
    """
    ranges, explanation = results["search"]["ranges"], results["explanation"]
    names, indices = list(ranges), explanation["parameters"] if explanation else {}
    leading = [name for name, x in indices.items() if x["total"] > 0.05][:4]
    views: list[Any] = list(itertools.combinations(leading, 2))[:5]
    views += [] if views else [(name,) for name in (leading or names[:6])]
    figure, all_axes = panels(len(views) + bool(indices))
    rows = np.linspace(0, len(values) - 1, min(len(values), MOST_POINTS)).astype(int)
    margin = results["margin"] or {}
    marks = [("worst case", results["worst_case"], "X", "black"), ("nearest failure", margin, "D", BLUE)]
    marks.append(("nominal", margin and {"parameters": margin["nominal"], "return": np.nan}, "o", GREEN))
    for view, axes in zip(views, all_axes, strict=False):
        points = np.column_stack([*(values[rows, names.index(name)] for name in view), returns[rows]])[:, :2]
        axes.plot(*points[~failed[rows]].T, ".", color=GREY, alpha=0.25, markersize=3, label="episode that succeeded")
        axes.plot(*points[failed[rows]].T, ".", color=RED, alpha=0.6, markersize=3, label="episode that failed")
        for label, case, marker, colour in (mark for mark in marks if mark[1]):
            place = [*(case["parameters"][name] for name in view), case["return"]][:2]
            axes.plot(*place, marker, color=colour, markeredgecolor="white", markersize=8, label=label)
        label_axis(axes.xaxis, view[0], results)
        if len(view) > 1:
            label_axis(axes.yaxis, view[1], results)
        else:
            axes.set_ylabel("return")
    if indices:
        axes, places = all_axes[-1], range(len(indices))
        axes.barh(places, [x["total"] for x in indices.values()], color=BLUE, alpha=0.35, label="with others")
        axes.barh(places, [x["alone"] for x in indices.values()], color=BLUE, label="alone")
        axes.set_yticks(places, map(drawable, indices))
        axes.set(xlabel="share of the failures' variance (Sobol)", ylim=(len(indices) - 0.5, -0.5))
    legend_above(figure, 5 if not indices else 4)
    return figure
