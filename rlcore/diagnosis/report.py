"""The page of a diagnosis, and its findings as sentences."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from rlcore.diagnosis.findings import Diagnosis, Excursion
from rlcore.diagnosis.latency import Latency
from rlcore.diagnosis.trace import Trace, signal_names
from rlcore.policies.wiring import TARGET, Wiring
from rlcore.support.canvas import BLUE, GREEN, GREY, ORANGE, as_png, drawable, legend_above, panels
from rlcore.support.page import Section, write_page

MOST_PLOTTED, MOST_NAMED, PLOTTED_STEPS = 6, 3, 150


def sentences(diagnosis: Diagnosis, wiring: Wiring) -> list[str]:
    """Return the findings, the most important first."""
    said = [fault.sentence for fault in diagnosis.faults] or ["No wiring fault was found."]
    said.append(
        f"On the logged inputs, the policy's outputs differ from the logged ones by {diagnosis.replay.difference:.2%} "
        "of their half range, on average."
    )
    if outside := diagnosis.excursions:
        named = ", ".join(f"{x.input} {x.entry} at {x.first_seconds:.2f} s" for x in outside[:MOST_NAMED])
        more = f", and {len(outside) - MOST_NAMED} more later" * (len(outside) > MOST_NAMED)
        said.append(f"These inputs left the range that they had in training: {named}{more}.")
    else:
        said.append("Every input stayed within the range that it had in training.")
    if diagnosis.latency:
        said.append(f"The joints answer their targets about {1000 * diagnosis.latency.seconds:.0f} ms late.")
        if (trained := _longest_trained_delay(wiring)) is not None:
            said[-1] += f" Training had an action delay of up to {1000 * trained:.0f} ms."
    elif diagnosis.faults:
        said.append("The latency is not estimated while the wiring is wrong.")
    else:
        said.append("The latency is not estimated. That takes three seconds of servos' positions and velocities.")
    return said


def _longest_trained_delay(wiring: Wiring) -> float | None:
    delays = [x for name, x in wiring.parameters.items() if (x.get("path") or name) == "action_delay"]
    return max(
        (x["range"][1] * (1 if x.get("unit") == "seconds" else wiring.control_seconds) for x in delays), default=None
    )


def write_report(folder: Path, title: str, diagnosis: Diagnosis, wiring: Wiring, trace: Trace) -> Path:
    """Write report.html into `folder`, and return its path."""
    note = "The outputs that differ most. Under a right wiring the dots lie on the line."
    sections = [Section("Logged and replayed outputs", note, image=_replay_plot(diagnosis, wiring, trace))]
    if outside := diagnosis.excursions:
        table = [
            {"input": x.input, "entry": x.entry, "in training": "{:.3g} to {:.3g}".format(*x.seen)}
            | {
                "in the log": "{:.3g} to {:.3g}".format(*x.logged),
                "first, s": x.first_seconds,
                "last, s": x.last_seconds,
            }
            | {"steps outside": f"{x.share:.1%}"}
            for x in outside
        ]
        note = "The first inputs to leave their range. Those that follow a fall are its effect, and not its cause."
        sections.append(Section("Inputs out of range", note, image=_range_plot(outside[:MOST_PLOTTED], trace)))
        sections.append(Section("Every input out of range", table=table, folded=len(table) > MOST_PLOTTED))
    if diagnosis.latency:
        note = "How badly a servo with each latency explains the joints' motion. A narrow valley is a sure estimate."
        sections.append(Section("Latency", note, image=_latency_plot(diagnosis.latency)))
    return write_page(folder, title, sentences(diagnosis, wiring), not diagnosis.faults, sections)


@as_png
def _replay_plot(diagnosis: Diagnosis, wiring: Wiring, trace: Trace) -> Figure:
    (columns, names), replayed = signal_names(wiring)[TARGET], diagnosis.replay.outputs
    misses = np.nan_to_num(np.abs(replayed - trace.signals[:, columns]))
    first = max(int((misses.mean(1) > misses.mean() / 2).argmax()) - 10, 0)
    rows, worst = slice(first, first + PLOTTED_STEPS), np.argsort(-misses.mean(0))[:MOST_PLOTTED]
    figure, plots = panels(len(worst), 2.3)
    for axes, action in zip(plots, worst, strict=True):
        axes.plot(trace.time[rows], replayed[rows, action], color=BLUE, linewidth=1, label="replayed")
        axes.plot(
            trace.time[rows], trace.signals[rows, columns[action]], ".", color=ORANGE, markersize=3, label="logged"
        )
        axes.set(title=drawable(names[action]), xlabel="time, s", ylabel=wiring.actions[action].unit or "")
    legend_above(figure)
    return figure


@as_png
def _range_plot(excursions: list[Excursion], trace: Trace) -> Figure:
    figure, plots = panels(len(excursions), 2.3)
    for axes, each in zip(plots, excursions, strict=True):
        axes.axhspan(*each.seen, color=GREEN, alpha=0.15, label="range in training")
        axes.plot(trace.time, trace.signals[:, each.column], color=BLUE, linewidth=0.8, label="logged")
        axes.axvline(each.first_seconds, color=GREY, linestyle=":", label="first outside")
        axes.set(title=drawable(f"{each.input} {each.entry}"), xlabel="time, s")
    legend_above(figure)
    return figure


@as_png
def _latency_plot(latency: Latency) -> Figure:
    figure, (axes,) = panels(1, 2.5)
    axes.plot(1000 * latency.tried, latency.misfits, color=BLUE)
    axes.axvline(1000 * latency.seconds, color=GREY, linestyle=":")
    axes.set(xlabel="latency, ms", ylabel="misfit, as a multiple of the least")
    return figure
