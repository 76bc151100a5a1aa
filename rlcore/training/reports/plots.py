"""Plots a training run's history for its report. `history` is always the list of the run's iteration records."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from rlcore.config.run_config import RunConfig
from rlcore.contexts.screening import MANY, SHOWN
from rlcore.curricula import Curriculum
from rlcore.curricula.bounded import Bounded
from rlcore.evaluation.statistics import half_width
from rlcore.runs.journal import Record
from rlcore.runs.records import recorded_std
from rlcore.support.canvas import BLUE, GREEN, GREY, ORANGE, RED, as_png, drawable, legend_above, panels, wrapped_label

FEWEST_FOR_A_BAND = 4  # the fewest episodes for a confidence band; a wider band would set the plot's scale
INTERIM = "interim evaluations on the target"


def series(history: Sequence[Record], name: str, over: str = "iteration") -> tuple[list[float], list[float]]:
    """Return the x and y values of the metric `name` over the iterations that logged it.

    `over` selects x: `iteration`, or another metric such as `train_steps`.
    """
    rows = [record["metrics"] | {"iteration": record["iteration"]} for record in history]
    return [row[over] for row in rows if name in row], [row[name] for row in rows if name in row]


def _label_iterations(axes: Axes, title: str) -> None:
    axes.set(xlabel="iteration", title=title)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


@as_png
def learning_curve(
    history: Sequence[Record], final: Mapping[str, Any], bound: float | None, bound_name: str, edits: Sequence[int]
) -> Figure:
    """Plot the mean return in training and on the target against training steps, with 95% confidence bands.

    `final` is the run's summary if it has a result, which ends the curve. `bound`, if any, is drawn under `bound_name`.
    `edits` holds the iterations at which the user's code changed.
    """
    figure, (axes,) = panels(1, height=3.4)
    curves = ("train/return", "in training", BLUE), ("target/return", INTERIM, ORANGE)
    if any("train/learned_return" in record["metrics"] for record in history):
        axes.plot(*series(history, "target/learned_return", "train_steps"), color=GREEN, label="interim learned return")
    for name, label, colour in curves:
        axes.plot(*series(history, name, "train_steps"), ".-", color=colour, label=label, markersize=3)
        keys = "train_steps", name, f"{name}_std", name.replace("return", "episodes")
        rows = [[record["metrics"].get(key) for key in keys] for record in history if name in record["metrics"]]
        steps, means, deviations, counts = np.array(rows, float).reshape(-1, len(keys)).T
        half = np.where(counts >= FEWEST_FOR_A_BAND, half_width(deviations, counts), np.nan)
        axes.fill_between(steps, means - half, means + half, color=colour, alpha=0.2, linewidth=0)
    if final:
        _end_on_result(axes, history, final)
    if bound is not None:
        axes.axhline(bound, color=GREY, linestyle="--", label=bound_name)
    _label_steps(axes, history, edits)
    axes.set(ylabel="mean return")
    legend_above(figure, 4)
    return figure


def _end_on_result(axes: Axes, history: Sequence[Record], final: Mapping[str, Any]) -> None:
    """Continue the curve of interim evaluations to the end of training, and mark the run's own return there."""
    (steps, returns), end = series(history, "target/return", "train_steps"), history[-1]["metrics"]["train_steps"]
    if steps and steps[-1] < end:
        axes.plot([steps[-1], end], [returns[-1], final["target_return"]], ":", color=ORANGE)
    chosen = final.get("policy_iteration", len(history) - 1)
    label = "the run's policy" + f", kept from iteration {chosen}" * (chosen < len(history) - 1)
    axes.plot(end, final["target_return"], "*", color="black", markersize=10, label=label)


@as_png
def metric_curves(history: Sequence[Record], names: Sequence[str], edits: Sequence[int]) -> Figure:
    """Plot each of the metrics `names` against training steps, both in training and on the target.

    `edits` holds the iterations at which the user's code changed.
    """
    figure, all_axes = panels(len(names), height=2.5)
    for name, axes in zip(names, all_axes, strict=True):
        for prefix, label, colour in (("", "in training", BLUE), ("target/", INTERIM, ORANGE)):
            axes.plot(*series(history, prefix + name, "train_steps"), ".-", color=colour, label=label, markersize=3)
        _label_steps(axes, history, edits)
        axes.set(title=wrapped_label(name, 34))
    legend_above(figure)
    return figure


@as_png
def reward_terms(history: Sequence[Record], names: Mapping[str, str], edits: Sequence[int]) -> Figure:
    """Plot what each term adds to a step's reward in training, stacked. `names` maps the terms' metrics to labels."""
    figure, (axes,) = panels(1, height=3.6)
    rows = [record["metrics"] for record in history if names.keys() & record["metrics"].keys()]
    steps, shares = [row["train_steps"] for row in rows], {x: np.array([row.get(x, 0) for row in rows]) for x in names}
    tops, bottoms = np.zeros((2, len(rows)))
    for number, name in enumerate(sorted(names, key=lambda name: -np.abs(shares[name]).sum())):
        stack, colour = tops if shares[name].sum() > 0 else bottoms, colormaps["tab20"](number * 2 % 19)
        axes.fill_between(steps, stack, stack + shares[name], color=colour, linewidth=0, label=drawable(names[name]))
        stack += shares[name]
    axes.plot(steps, tops + bottoms, color="black", label="sum")
    _label_steps(axes, history, edits)
    axes.set(ylabel="reward in a step")
    legend_above(figure, 5)
    return figure


def _label_steps(axes: Axes, history: Sequence[Record], edits: Sequence[int]) -> None:
    """Label the x axis in training steps, and mark `edits`, the iterations that first trained with changed code."""
    for iteration in edits:
        axes.axvline(history[iteration - 1]["metrics"]["train_steps"], color=RED, linestyle=":", label="code changed")
    axes.set(xlabel="training steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


@as_png
def curriculum_path(config: RunConfig, history: Sequence[Record]) -> Figure:
    """Plot each parameter's training distribution against the iteration, over its target, in physical values.

    With very many parameters, only those that strayed furthest from the target are shown.
    """
    curriculum = config.new_curriculum()
    space, (start_mean, start_cov) = curriculum.space, curriculum.moments()
    means = np.array([start_mean, *(record["optimizer"]["mean"] for record in history)])
    stds = np.array([np.sqrt(start_cov.diagonal()), *map(recorded_std, history)])
    middle, (goal_low, goal_high) = space.values(means), space.target_band()
    low, high = (np.broadcast_to(end, means.shape) for end in curriculum.band(means, stds))
    draws = np.array([[record["iteration"] + 1, *draw] for record in history for draw in record.get("draws", ())])

    shown = np.arange(len(space.names))
    if len(shown) > MANY:
        goal_mean, goal_chol = space.gaussian("target")
        strayed = np.abs(means - goal_mean).mean(0) / np.linalg.norm(goal_chol, axis=1)
        shown = np.sort(np.argsort(-strayed, kind="stable")[:SHOWN])

    figure, all_axes = panels(len(shown))
    for i, axes in zip(shown, all_axes, strict=True):
        axes.axhspan(goal_low[i], goal_high[i], facecolor=(ORANGE, 0.15), edgecolor=ORANGE, label="target")
        if len(draws):
            axes.plot(draws[:, 0], draws[:, i + 1], ".", color=BLUE, markersize=2, alpha=0.5, label="training contexts")
        else:
            axes.fill_between(range(len(means)), low[:, i], high[:, i], color=BLUE, alpha=0.25, linewidth=0)
            axes.plot(middle[:, i], color=BLUE, label=f"training ({curriculum.band_meaning})")
        if labels := space.parameters[i].labels:
            axes.set_yticks(range(len(labels)), [drawable(str(label)) for label in labels])
        _label_iterations(axes, wrapped_label(space.names[i], 34))
    legend_above(figure)
    return figure


@as_png
def episode_sources(history: Sequence[Record]) -> Figure:
    """Plot the share of episodes that the `auto` curriculum drew from each of its sources, by iteration."""
    figure, (axes,) = panels(1, height=2.6)
    sources = {
        "target": ("the target", ORANGE),
        "worst": ("its worst tenth", RED),
        "eased": ("eased toward it", BLUE),
        "scouting": ("anywhere in the bounds", GREY),
    }
    iterations = np.array(series(history, "curriculum/share/target")[0]) + 1
    shares = [series(history, f"curriculum/share/{source}")[1] for source in sources]
    labels, colours = zip(*sources.values(), strict=True)
    axes.stackplot(iterations, shares, labels=labels, colors=colours, alpha=0.7, step="mid")
    axes.set(ylabel="share of episodes", ylim=(0, 1))
    _label_iterations(axes, "")
    legend_above(figure)
    return figure


@as_png
def constraints(history: Sequence[Record], curriculum: Curriculum) -> Figure:
    """Plot a curriculum's performance against its bound, its distance to its goal and, if limited, its step size."""
    kl_step = curriculum.kl_limit()
    measure = f"{curriculum.constrained()[0]} in training" if isinstance(curriculum, Bounded) else "performance"
    figure, all_axes = panels(3 if kl_step else 2)
    performance, distance = all_axes[:2]
    performance.plot(*series(history, "curriculum/performance"), ".-", color=BLUE, label="measured", markersize=3)
    performance.plot(*series(history, "curriculum/bound"), color=GREY, linestyle="--", label="bound")
    distance.plot(*series(history, "curriculum/target_kl"), color=BLUE)
    if distance.get_ylim()[1] > 30:
        distance.set_yscale("symlog", linthresh=1)
        distance.yaxis.set_major_formatter("{x:g}")
    distance.set_ylim(bottom=0)
    if kl_step:
        all_axes[2].plot(*series(history, "curriculum/step_kl"), ".", color=BLUE)
        all_axes[2].axhline(kl_step, color=GREY, linestyle="--")
        all_axes[2].set_ylim(0, 1.1 * max(kl_step, all_axes[2].get_ylim()[1]))
    for axes, title in zip(
        all_axes,
        (measure, f"{curriculum.distance_name} to {curriculum.destination}", "KL of each step"),
        strict=False,
    ):
        _label_iterations(axes, title)
    legend_above(figure)
    return figure
