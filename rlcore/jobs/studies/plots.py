"""The plots in a study's report. Each function returns PNG bytes."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlcore.runs.journal import Record
from rlcore.support.canvas import BLUE, GREY, ORANGE, RED, as_png, drawable, legend_above, panels
from rlcore.training.reports.plots import series


@as_png
def ranking(entries: Sequence[Mapping[str, Any]], scores: Mapping[str, np.ndarray], measure: str) -> Figure:
    """Plot each variant's interquartile mean return with its interval, and one dot for each seed.

    `entries` are the rows of the study's ranking. `scores` has each variant's held-out returns, with shape (seeds,).
    `measure` says in words what they are.
    """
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
        axes.plot(entry["iqm"], place, "|", color=BLUE, markersize=16, markeredgewidth=2, label="interquartile mean")
        axes.plot(runs, [place] * len(runs), ".", color=GREY, label="one seed")
    axes.set_yticks(range(len(entries)), [textwrap.fill(drawable(entry["variant"]), 45) for entry in entries])
    axes.set(xlabel=f"{measure} on the held-out episodes", ylim=(len(entries) - 0.5, -0.5))
    legend_above(figure)
    return figure


@as_png
def curves_by_variant(histories: Mapping[str, Sequence[Sequence[Record]]]) -> Figure:
    """Plot each variant's target return against training steps, as the median and range over seeds."""
    figure, (axes,) = panels(1, height=3.8)
    for variant, runs in histories.items():
        if curves := [curve for history in runs if (curve := series(history, "target/return", "train_steps"))[0]]:
            steps = np.linspace(min(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), 100)
            low, middle, high = np.quantile([np.interp(steps, *curve) for curve in curves], [0, 0.5, 1], axis=0)
            (line,) = axes.plot(steps, middle, ".-", markevery=[-1], label=drawable(variant))
            axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel="training steps", ylabel="mean return on the target")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    legend_above(figure, columns=5 if max(map(len, histories)) < 20 else 2)
    return figure


@as_png
def tuning_history(trials: Sequence[Mapping[str, Any]], measure: str) -> Figure:
    """Plot each tuning trial's score and the best score so far, and mark the trials that were pruned or failed."""
    figure, (axes,) = panels(1, height=3.2)
    scores = np.array([trial["score"] for trial in trials], float)
    axes.plot(scores, "o", color=BLUE, label="finished")
    axes.step(range(len(scores)), np.fmax.accumulate(scores), where="post", color=ORANGE, label="best so far")
    for state, marker, colour in (("pruned", "v", GREY), ("failed", "x", RED)):
        if numbers := [trial["trial"] for trial in trials if trial["state"] == state]:
            place = axes.get_xaxis_transform()
            axes.plot(numbers, [0.03] * len(numbers), marker, color=colour, label=state, transform=place)
    axes.set(xlabel="trial", ylabel=f"{measure} on the search's episodes", xlim=(-0.5, len(trials) - 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(y=0.12)
    legend_above(figure)
    return figure


@as_png
def importances(shares: Mapping[str, float]) -> Figure:
    """Plot a bar for each tuned setting, showing its share of the importance."""
    figure, (axes,) = panels(1, height=0.8 + 0.3 * len(shares))
    axes.barh([drawable(name) for name in shares], list(shares.values()), color=BLUE)
    axes.invert_yaxis()
    axes.set(xlabel="share of the importance")
    return figure
