"""What a walker did under each held command and each latency, as sentences and as sections of a report."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlcore.support.page import Section

IGNORED = 0.3  # a command counts as ignored if the robot does less than this share of it
_UNITS = ("m/s", "m/s", "rad/s")


def joystick_sentences(results: Mapping[str, Any]) -> list[str]:
    """Return sentences on the commands that the robot ignores or falls under, and on the latency that it bears."""
    cases, sentences = results.get("joystick", ()), []
    for case in (x for x in cases if "seconds" not in x):
        command = np.array(case["command"])
        if case["falls"]:
            sentences.append(
                f"Under the command '{case['name']}' it falls in {case['falls']} of {case['episodes']} episodes."
            )
        elif (ignored := np.multiply(case["velocity"], command) < IGNORED * command**2).any():
            axis = int(ignored.argmax())
            sentences.append(
                f"It ignores the command '{case['name']}': asked for {command[axis]:.2g} {_UNITS[axis]}, it does "
                f"{case['velocity'][axis]:.2f}."
            )
    if ladder := [(f"{1000 * x['seconds']:.3g} ms", x["falls"] / x["episodes"]) for x in cases if "seconds" in x]:
        borne = list(itertools.takewhile(lambda step: not step[1], ladder))
        always = next((latency for latency, share in ladder if share == 1), None)
        if borne:
            said = f"At nominal physics it stays upright with up to {borne[-1][0]} of latency"
            ending = ", the most tried" if borne == ladder else f", and always falls from {always}" if always else ""
            sentences.append(f"{said}{ending}.")
    return sentences


def joystick_sections(results: Mapping[str, Any]) -> Iterator[Section]:
    """Yield a table of the commands and one of the latencies, if the evaluation has them."""

    def triple(values: Sequence[float] | None) -> str:
        return ", ".join(f"{round(x, 2) + 0:.2f}" for x in values) if values else "-"

    def outcome(case: Mapping[str, Any]) -> dict[str, str]:
        falls = f"{case['falls']} of {case['episodes']}"
        return {"asked for": triple(case["command"]), "did": triple(case["velocity"]), "falls": falls}

    cases = results.get("joystick", ())
    if held := [{"command": x["name"]} | outcome(x) for x in cases if "seconds" not in x]:
        note = "Each is held for whole episodes at nominal physics. The figures are forward and left in m/s, and "
        yield Section("Commands", note + "turning in rad/s, as means over the episodes without a fall.", held)
    if late := [{"action delay, ms": round(1000 * x["seconds"], 1)} | outcome(x) for x in cases if "seconds" in x]:
        yield Section("Latency", "Walking forward, with all other parameters nominal.", late)
