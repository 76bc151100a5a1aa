"""`diagnose`, which puts the replay, the checks of the logged motion, the ranges and the latency together."""

from typing import Any, NamedTuple

import numpy as np

from rlcore.diagnosis.faults import Fault
from rlcore.diagnosis.latency import Latency, estimate_latency
from rlcore.diagnosis.motion import implausible_wiring
from rlcore.diagnosis.quaternion import DOWN, best_misreading, turned_by
from rlcore.diagnosis.replay import Replay, Replayer, replay
from rlcore.diagnosis.trace import Trace
from rlcore.fitting.logs.clock import spacing
from rlcore.policies.wiring import Wiring

RATE_TOLERANCE = 0.08
MARGIN = 0.1  # the share of its width by which an input may pass a range, which came from a sample
INTEGRATED_SECONDS = 2.0  # for which a gyro's integral is trusted


class Excursion(NamedTuple):
    """An entry of an input that left the range which it had in training."""

    input: str
    entry: str
    column: int
    seen: tuple[float, float]
    logged: tuple[float, float]
    first_seconds: float
    last_seconds: float
    share: float
    """The share of the steps in which it was outside."""


class Diagnosis(NamedTuple):
    """Everything that a log shows."""

    faults: list[Fault]
    replay: Replay
    step_seconds: float
    excursions: list[Excursion]
    """In the order in which they began."""
    latency: Latency | None

    def data(self) -> dict[str, Any]:
        """Return the findings as plain data, for diagnosis.json."""
        return {
            "sound": not self.faults,
            "faults": [fault._asdict() for fault in self.faults],
            "replay_difference": self.replay.difference,
            "step_seconds": self.step_seconds,
            "latency_seconds": self.latency.seconds if self.latency else None,
            "out_of_range": [x._asdict() for x in self.excursions],
        }


def diagnose(replayer: Replayer, trace: Trace) -> Diagnosis:
    """Return what a controller's `trace` shows about its wiring."""
    wiring, seconds, replayed = replayer.wiring, spacing(trace.time), replay(replayer, trace)
    faults = replayed.faults
    if abs(seconds / wiring.control_seconds - 1) > RATE_TOLERANCE:
        sentence = f"The steps come at {1 / seconds:.3g} Hz, but the policy needs {1 / wiring.control_seconds:.3g} Hz."
        if faults and seconds > wiring.control_seconds:
            sentence += " If only the logger is that slow, log every step."
            faults = []
        faults = [Fault("rate", sentence), *(x for x in faults if x.kind not in ("unexplained", "rate"))]
    elif not faults or faults[0].kind == "unexplained":
        faults = _logged_miswired(wiring, trace) or faults
    latency = None if faults else estimate_latency(wiring, trace, seconds)
    return Diagnosis(faults, replayed, seconds, _excursions(wiring, trace), latency)


def _logged_miswired(wiring: Wiring, trace: Trace) -> list[Fault]:
    """Return the fault that the logged signals themselves show, if they do."""
    rewiring = implausible_wiring(wiring, trace)
    gyro, gravity = wiring.input("gyro"), wiring.input("gravity")
    if gyro and gravity:
        start = trace.signals[trace.stretches()[0][: round(INTEGRATED_SECONDS / wiring.control_seconds)]]

        def distance(gravity_then: np.ndarray, signals: np.ndarray = start) -> float:
            return float(np.linalg.norm(gravity_then - signals[:, gravity.columns], axis=1).mean())

        others = [
            distance(turned_by(x[:, gyro.columns], wiring.control_seconds).inv().apply(DOWN), x)
            for x in [start, *([rewiring.undo(start)] if rewiring else [])]
        ]
        least, fault, _ = best_misreading(turned_by(start[:, gyro.columns], wiring.control_seconds), distance)
        if least < 0.6 * min(others) and others[0] > 0.2:
            return [fault]
    return [rewiring.fault] if rewiring else []


def _excursions(wiring: Wiring, trace: Trace) -> list[Excursion]:
    found = []
    for each in wiring.inputs:
        for entry, column, (low, high) in zip(each.entries, each.columns.tolist(), each.seen, strict=False):
            values, margin = trace.signals[:, column], MARGIN * (high - low) + 1e-3
            if (outside := (values < low - margin) | (values > high + margin)).any():
                first, last = trace.time[outside][[0, -1]].tolist()
                logged = float(values.min()), float(values.max())
                found.append(
                    Excursion(each.name, entry, column, (low, high), logged, first, last, float(outside.mean()))
                )
    return sorted(found, key=lambda x: (x.first_seconds, -x.share))
