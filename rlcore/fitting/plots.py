"""Draws the figures of a fit's report: the replays over a log, and the parameter samples."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from rlcore.fitting.prediction import Prediction
from rlcore.fitting.units import titled
from rlcore.support.canvas import BLUE, GREY, ORANGE, as_png, legend_above, panels, wrapped_label

MOST_COLUMNS = 6
MOST_SEGMENTS = 40
MODELS = (("nominal model", ORANGE), ("fitted model", BLUE))


def _apart(time: np.ndarray) -> list[int]:
    """Return the indices of segments that do not overlap, given their sample times with shape (segments, samples)."""
    chosen = [0]
    for segment in range(1, len(time)):
        if time[segment, 0] >= time[chosen[-1], -1]:
            chosen.append(segment)
    return chosen


@as_png
def predictions_over_log(prediction: Prediction, units: Mapping[str, str]) -> Figure:
    """Plot the nominal and the fitted model's replays over one log, with their errors beside them.

    The figure has a row for each of the six columns that are predicted worst. For a long log, it shows the stretch with
    the most motion. `units` has the columns' units by name, where they are known.
    """
    relative = np.nanmean(prediction.errors[1] ** 2, 0) / (np.nanmean(prediction.motion**2, 0) + 1e-30)
    columns, segments = np.sort(np.argsort(-relative)[:MOST_COLUMNS]), np.array(_apart(prediction.time))
    begins, span = prediction.time[segments, 0], MOST_SEGMENTS * np.ptp(prediction.time, axis=1).max()
    within = (begins >= begins[:, None]) & (begins < begins[:, None] + span)
    segments = segments[within[(within @ np.nansum(np.abs(prediction.motion[segments]), 1)).argmax()]]
    rows = slice(
        *prediction.log_time.searchsorted([prediction.time[segments[0], 0], prediction.time[segments[-1], -1]])
    )
    figure = Figure((9, 0.6 + 1.9 * len(columns)), layout="constrained")
    grid = figure.subplots(len(columns), 2, sharex="col", squeeze=False, width_ratios=(2, 1))
    for column, (overlay, errors) in zip(columns, grid, strict=True):
        logged = prediction.log_states[rows, column]
        overlay.plot(prediction.log_time[rows], logged, ".", color=GREY, markersize=3, alpha=0.5, label="logged")
        for (label, colour), states, missed in zip(MODELS, prediction.states, prediction.errors, strict=True):
            overlay.plot(prediction.time[segments].T, states[segments, :, column].T, color=colour, linewidth=1.2)
            errors.plot(prediction.time[:, 0], missed[:, column], color=colour, linewidth=1, label=label)
        if np.isfinite(logged).any() and (reach := np.nanmax(logged) - np.nanmin(logged)):
            low, high = overlay.get_ylim()
            overlay.set_ylim(max(low, np.nanmin(logged) - reach / 2), min(high, np.nanmax(logged) + reach / 2))
        unit = units.get(name := prediction.columns[column])
        overlay.set_ylabel(wrapped_label(titled(name, unit), 22))
        errors.set_ylabel(titled("model minus log", unit))
    grid[0, 0].set_title("replays, each from a logged state")
    grid[0, 1].set_title("error at each replay's end")
    grid[-1, 0].set_xlabel("time in the log (s)")
    grid[-1, 1].set_xlabel("the replay's start (s)")
    legend_above(figure)
    return figure


@as_png
def fit_samples(parameters: Mapping[str, Mapping[str, Any]], samples: np.ndarray) -> Figure:
    """Plot histograms of up to twelve parameters, followed by scatter plots of the most correlated pairs.

    `parameters` is that entry of fit.json, and `samples` holds physical values, with shape (samples, parameters).
    """
    names = list(parameters)
    shown = sorted(range(len(names)), key=lambda x: not parameters[names[x]]["fitted"])[:12]
    scores = (samples - samples.mean(0)) / (samples.std(0) + 1e-300)
    ties = {pair: abs(np.mean(scores[:, pair[0]] * scores[:, pair[1]])) for pair in itertools.combinations(shown, 2)}
    pairs = [pair for pair in sorted(ties, key=lambda pair: -ties[pair])[: 3 + -len(shown) % 3] if ties[pair] > 0.2]
    figure, all_axes = panels(len(shown) + len(pairs), height=2.4)
    titles = [titled(name, entry["unit"]) for name, entry in parameters.items()]
    for column, axes in zip(shown, all_axes, strict=False):
        entry = parameters[names[column]]
        axes.hist(samples[:, column], 80, range=entry["range"], color=BLUE, label="fitted samples")
        if entry["nominal"] is not None:
            axes.axvline(entry["nominal"], color=ORANGE, label="nominal value")
        for value in entry.get("by_log", {}).values():
            axes.axvline(value, 0.85, color=GREY, label="fitted to one log alone")
        axes.set(xlabel=wrapped_label(titles[column], 34), ylabel="number of samples")
    for pair, axes in zip(pairs, all_axes[len(shown) :], strict=True):
        axes.plot(*samples[:500, pair].T, ".", color=BLUE, markersize=3, alpha=0.5)
        axes.set(xlabel=wrapped_label(titles[pair[0]], 34), ylabel=wrapped_label(titles[pair[1]], 22))
    for axes in all_axes:
        axes.locator_params("x", nbins=4)
        axes.ticklabel_format(useOffset=False)
    legend_above(figure)
    return figure
