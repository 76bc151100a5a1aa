"""Replays a policy on a controller's logged inputs, and searches for the fault that explains any difference."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from rlcore.diagnosis.faults import Fault, Rewiring, ranked
from rlcore.diagnosis.motion import FALLEN
from rlcore.diagnosis.quaternion import best_misreading, turned_by, with_tilt_of
from rlcore.diagnosis.trace import FEWEST_STEPS, Trace
from rlcore.policies.export.onnx import open_session
from rlcore.policies.export.onnx_graph import INSIDE
from rlcore.policies.wiring import PARAMETERS, Wiring

WINDOW = 120  # steps that are judged together, each window with a phase of the clock of its own
# Differences are means, in halves of an output's range.
EXACT, UNEXPLAINED = 3e-4, 0.01
EXPLAINED = 0.3  # the share of a difference that may remain once its cause is allowed for
MOST_FAULTS = 6


class Habit(NamedTuple):
    """How a controller keeps the policy's past. The defaults are the right way."""

    fault: Fault | None = None
    ages: Callable[[np.ndarray], np.ndarray] = lambda ages: ages
    """Maps each age in the history, from 1, to the age of the step that is put there."""
    keeps_readings: bool = True
    keeps_actions: bool = True
    keeps_memory: bool = True
    clock_speed: float = 1.0
    lag: int = 1
    """How many steps old the state is that the policy gets back."""


def _habits(wiring: Wiring, has_memory: bool) -> Iterator[Habit]:
    history = partial(Fault, "history")
    if wiring.history_steps or wiring.clock or has_memory:
        forgetting = Habit(keeps_readings=False, keeps_actions=False, keeps_memory=False)
        yield forgetting._replace(fault=history("The policy's state is reset at every step."), clock_speed=0)
        yield forgetting._replace(fault=history("The policy's history or memory stays zero."))
        yield Habit(history("The state that the policy gets back is one step too old."), lambda x: 2 * x, lag=2)
    if wiring.history_steps:
        yield Habit(history("The history is in reverse order."), lambda ages: ages[::-1])
        yield Habit(history("The history is one step too old."), lambda ages: ages + 1)
        yield Habit(history("The history repeats the newest reading."), lambda ages: 0 * ages)
        yield Habit(history("The history repeats the last step."), lambda ages: 0 * ages + 1)
        yield Habit(history("The history lacks the earlier actions."), keeps_actions=False)
    for speed in (0, 0.5, 2) if wiring.clock else ():
        yield Habit(Fault("rate", f"The gait's clock runs at {speed:g} times its rate."), clock_speed=speed)


class Replayer:
    """The policy inside any ONNX file that rlcore exported, with the history that a log says it had.

    Each step is given the logged earlier outputs, not the replayed ones, so that a difference cannot grow.
    """

    def __init__(self, model: Any, wiring: Wiring) -> None:
        from onnx.utils import Extractor

        if inner := [x.name for x in model.graph.value_info if x.name.startswith(INSIDE)]:
            given = [x for x in inner if x.removeprefix(INSIDE) in ("observations", "history", "memory")]
            model = Extractor(model).extract_model(given, [x for x in inner if x.endswith(("actions", "next_memory"))])
        self._session, self.wiring = open_session(model.SerializeToString()), wiring
        self._inputs = {x.name.removeprefix(INSIDE): x for x in self._session.get_inputs()}
        self._outputs = [x.name for x in self._session.get_outputs() if not x.name.endswith("history")]
        self._gears, self._scale = wiring.of_actions("gear"), np.ptp(self._limits(), axis=0) / 2 + 1e-12
        self.has_memory = "memory" in self._inputs
        self.settling = 2 * wiring.history_steps + FEWEST_STEPS // 2 * self.has_memory
        """The steps at the start of a window that depend on what came before it."""

    def _limits(self) -> np.ndarray:
        return np.array([self.wiring.of_actions("lowest"), self.wiring.of_actions("highest")])

    def outputs(self, signals: np.ndarray, phase: float, habit: Habit) -> np.ndarray:
        """Return the policy's outputs at each of the consecutive steps in `signals`, whose first has this `phase`."""
        wiring, steps = self.wiring, np.arange(len(signals))
        ticks = (steps // habit.lag) * habit.clock_speed * (wiring.clock.hertz if wiring.clock else 0)
        readings = {x.name: signals[:, x.columns] for x in wiring.inputs}
        flat = wiring.observations(readings, phase + ticks * wiring.control_seconds)
        feed = {"observations": flat[:, : self._inputs["observations"].shape[1]]}
        feed |= {PARAMETERS: readings[PARAMETERS]} if PARAMETERS in self._inputs else {}
        if wiring.history_steps:
            rows = steps[:, None] - habit.ages(np.arange(1, wiring.history_steps + 1))
            taken = signals[np.minimum(rows, steps[:, None] - 1), wiring.width :] * self._gears * habit.keeps_actions
            pairs = np.dstack([feed["observations"][rows] * habit.keeps_readings, taken]) * (rows >= 0)[..., None]
            feed["history"] = pairs.reshape(len(steps), -1)
        return (
            self._run({self._inputs[name].name: x.astype(np.float32) for name, x in feed.items()}, habit) / self._gears
        )

    def _run(self, feed: dict[str, np.ndarray], habit: Habit) -> np.ndarray:
        if not self.has_memory:
            return np.asarray(self._session.run(self._outputs, feed)[0])
        port, actions = self._inputs["memory"], []
        memories = [np.zeros((1, port.shape[1]), np.float32)] * habit.lag
        for row in zip(*feed.values(), strict=True):
            given = {name: x[None] for name, x in zip(feed, row, strict=True)}
            action, memory = self._session.run(self._outputs, given | {port.name: memories.pop(0)})
            actions.append(action[0])
            memories.append(memory * habit.keeps_memory)
        return np.array(actions)

    def differences(self, signals: np.ndarray, phase: float, habit: Habit) -> np.ndarray:
        """Return each step's mean difference between the logged and the replayed outputs."""
        return (np.abs(self.outputs(signals, phase, habit) - signals[:, self.wiring.width :]) / self._scale).mean(1)

    def difference(self, signals: np.ndarray, phase: float, habit: Habit) -> float:
        """Return the mean of `differences` once the replay has settled."""
        return float(self.differences(signals, phase, habit)[self.settling :].mean())

    def best_phase(self, signals: np.ndarray, phase: float, habit: Habit) -> tuple[float, float]:
        """Return the least difference under any phase of the clock, and that phase. `phase` is the expected one."""
        cost = partial(self.difference, signals, habit=habit)
        if (expected := cost(phase)) < EXACT or not self.wiring.clock:
            return expected, phase
        rough = min(phase + np.arange(10) / 10, key=cost)
        found = minimize_scalar(cost, bounds=(rough - 0.1, rough + 0.1), options={"xatol": 1e-5})
        return (found.fun, found.x) if found.fun < 0.9 * expected else (expected, phase)


class Replay(NamedTuple):
    """The outcome of replaying a log."""

    outputs: np.ndarray
    """The replayed outputs at each step, which are NaN where the log leaves the policy's past open."""
    difference: float
    """Their mean difference from the logged ones, in halves of the outputs' ranges."""
    faults: list[Fault]


def replay(replayer: Replayer, trace: Trace) -> Replay:
    """Replay the whole trace, and search one typical window of those that differ for the cause."""
    wiring, outputs = replayer.wiring, np.full((len(trace.time), len(replayer.wiring.actions)), np.nan)
    tick, windows = wiring.clock.hertz * wiring.control_seconds if wiring.clock else 0.0, []
    for stretch in trace.stretches():
        phase = 0.0
        for rows in np.array_split(stretch, max(round(len(stretch) / WINDOW), 1)):
            if len(rows) >= replayer.settling + FEWEST_STEPS // 2:
                difference, fitted = replayer.best_phase(trace.signals[rows], phase, Habit())
                outputs[rows[replayer.settling :]] = replayer.outputs(trace.signals[rows], fitted, Habit())[
                    replayer.settling :
                ]
                windows.append((difference, rows, phase, fitted))
                phase = fitted if difference < UNEXPLAINED else phase
            phase += tick * len(rows)
    overall = float(np.mean([window[0] for window in windows])) if windows else np.nan
    if not (differing := [window for window in windows if window[0] > max(EXACT, overall / 2)]):
        return Replay(outputs, overall, [])
    # A fault may topple the robot, after which a saturated policy hides the cause, so the start is searched first.
    for difference, rows, phase, fitted in differing[:2]:
        if faults := _explanation(replayer, trace.signals[rows], [*dict.fromkeys([phase, fitted])], difference):
            return Replay(outputs, overall, faults)
    if np.median([window[0] for window in windows]) < UNEXPLAINED:
        return Replay(outputs, overall, [])
    if replayer.settling and replayer.differences(trace.signals[: replayer.settling + 1], 0, Habit())[0] < 10 * EXACT:
        sentence = (
            "The first step is right, and the later ones are not, so the policy's history or state is kept wrongly."
        )
        return Replay(outputs, overall, [Fault("history", sentence)])
    sentence = "The outputs differ from the policy's, and no known fault explains it. Is this the policy that ran?"
    return Replay(outputs, overall, [Fault("unexplained", sentence)])


def _explanation(replayer: Replayer, signals: np.ndarray, phases: list[float], difference: float) -> list[Fault]:
    """Return the faults that remove most of a window's `difference`, or none if there are no such."""
    found: list[tuple[float, list[Fault]]] = []
    for habit in _habits(replayer.wiring, replayer.has_memory):
        assert habit.fault
        found.append((replayer.best_phase(signals, phases[0], habit)[0], [habit.fault]))
    for phase in phases:
        if min(found, default=(np.inf,))[0] > EXACT:
            found += _miswirings(replayer, signals, phase, difference)
    if min(found)[0] > EXACT:
        for phase in phases:
            found += [(share * difference, [fault]) for share, fault in _misreading(replayer, signals, phase)]
    least, faults = min(found, key=lambda pair: pair[0])
    return faults if least < EXPLAINED * difference else []


def _misreading(replayer: Replayer, signals: np.ndarray, phase: float) -> Iterator[tuple[float, Fault]]:
    """Yield the likelier wrong order of a quaternion, with the share of the difference that it leaves."""
    gyro, gravity = replayer.wiring.input("gyro"), replayer.wiring.input("gravity")
    if not (gyro and gravity):
        return
    down = signals[:, gravity.columns]
    upright = np.logical_and.accumulate(down @ down[0] > np.cos(FALLEN)).sum()  # a tumble would lose the heading
    signals = signals[: max(upright, replayer.settling + FEWEST_STEPS // 2)]

    def cost(misread: np.ndarray) -> float:
        changed = signals.copy()
        changed[:, gravity.columns] = misread
        return replayer.difference(changed, phase, Habit())

    turned = turned_by(signals[:, gyro.columns], replayer.wiring.control_seconds)
    least, fault, _ = best_misreading(with_tilt_of(turned, down[: len(signals)]), cost)
    yield least / max(cost(down[: len(signals)]), EXACT), fault


def _miswirings(
    replayer: Replayer, signals: np.ndarray, phase: float, difference: float
) -> Iterator[tuple[float, list[Fault]]]:
    """Yield the best single miswiring with its difference, and then a combination if one explains the log exactly."""
    faults: list[Fault] = []

    def cost(rewiring: Rewiring) -> float:
        return replayer.difference(rewiring.apply(signals), phase, Habit())

    for _ in range(MOST_FAULTS):
        leaders = [x for _, x in ranked(replayer.wiring, cost)[:4]]
        refined = [(*replayer.best_phase(x.apply(signals), phase, Habit()), x) for x in leaders]
        least, phase, best = min(refined, key=lambda result: max(result[0], EXACT / 10))
        faults = [*faults, best.fault]
        if len(faults) == 1 or least < 3 * EXACT:
            yield least, faults
        if least < 3 * EXACT or least > 0.85 * difference:
            return
        signals, difference = best.apply(signals), least
