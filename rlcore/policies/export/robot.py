"""The exporter of a robot's controller: one ONNX graph from named sensors to joint targets.

docs/policy-formats.md describes the graph's inputs and outputs.
"""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from rlcore.errors import InputError
from rlcore.policies.export.onnx import open_session, with_metadata
from rlcore.policies.export.subject import Control, Export, Subject, wiring_file
from rlcore.policies.spec import PolicySpec
from rlcore.policies.wiring import CLOCK, COMMAND, TARGET, Wiring
from rlcore.support.plugins import import_extra

STATE = "state"


def export(subject: Subject, out: Path) -> Export:
    """Return the policy as one ONNX file that holds all scaling, history and clocks, and its wiring as JSON."""
    wiring = controller_wiring(subject, "robot")
    if taken := {STATE, f"next_{STATE}", TARGET} & {x.name for x in wiring.inputs}:
        raise InputError(f"--format robot: a sensor cannot be called '{min(taken)}'. Use --format onnx.")
    content = with_metadata(_controller(subject.spec, wiring), subject.metadata, wiring)
    session = open_session(content)

    def start() -> Control:
        feed = {x.name: np.zeros((1, x.shape[1]), np.float32) for x in session.get_inputs()}

        def control(readings: dict[str, np.ndarray]) -> np.ndarray:
            targets, *following = session.run(
                None, feed | {name: np.array([x], np.float32) for name, x in readings.items()}
            )
            feed.update(zip([STATE], following, strict=False))
            return targets[0]

        return control

    table = {
        "inputs": ", ".join(f"{x.name} ({x.shape[1]})" for x in session.get_inputs()),
        "outputs": ", ".join(f"{x.name} ({x.shape[1]})" for x in session.get_outputs()),
        "rate": f"{1 / wiring.control_seconds:g} Hz",
        "joints": ", ".join(wiring.of_actions("joint")),
    }
    return Export({out: content} | wiring_file(out, wiring), "", table, {}, wiring, start)


def controller_wiring(subject: Subject, kind: str) -> Wiring:
    """Return the wiring, or raise `InputError` unless the policy maps named sensors to position servos' targets."""
    import_extra("onnx", "onnx")
    space = subject.spaces.observation
    if not (isinstance(space, Dict) and all(isinstance(x, Box) and len(x.shape) == 1 for x in space.values())):
        raise InputError(f"--format {kind} needs named sensors, so the task must observe a flat dict of vectors.")
    if subject.spec.parameters:
        raise InputError(f"--format {kind}: this policy sees the physical parameters, which no robot can measure.")
    if (wiring := subject.wiring()) is None:
        raise InputError(f"--format {kind} needs a task that is a Robot. Use --format onnx.")
    if not wiring.has_servos:
        raise InputError(
            f"--format {kind} needs every action to be a position servo's set point, with no `control` of the task's "
            "own in between. `rlcore init --kp` adds such servos."
        )
    if (clock := wiring.input(CLOCK)) and clock.is_standard:
        raise InputError(
            f"--format {kind}: the clock inside the file stops while the input `command` is zero. The policy must "
            "see that input, and the command must have no `asks_for_motion` of its own. Use --format onnx."
        )
    return wiring


def _controller(spec: PolicySpec, wiring: Wiring) -> Any:
    from rlcore.policies.export.onnx_graph import INSIDE, Graph, tensor

    graph, starts = Graph(prefix=INSIDE), {x.name: x.start for x in wiring.inputs}
    kept = {"phase": int(bool(wiring.clock)), "history": spec.history_width}
    kept = {name: n for name, n in (kept | {"memory": spec.memory.state_size if spec.memory else 0}).items() if n}
    for (name, width), end in zip(kept.items(), np.cumsum(list(kept.values())), strict=True):
        graph.columns(STATE, np.arange(end - width, end), output=INSIDE + name)
    if wiring.clock:
        angle = graph.add("Mul", f"{INSIDE}phase", graph.constant(2 * np.pi))
        wave = graph.add("Concat", graph.add("Sin", angle), graph.add("Cos", angle), axis=1)
        starts[graph.add("Mul", wave, graph.is_nonzero(COMMAND))] = wiring.clock.start
        later = graph.add("Add", f"{INSIDE}phase", graph.constant(wiring.clock.hertz * wiring.control_seconds))
        graph.add("Sub", later, graph.add("Floor", later), output=f"{INSIDE}next_phase")
    graph.add("Concat", *sorted(starts, key=starts.__getitem__), axis=1, output=f"{INSIDE}observations")
    graph.policy(spec)
    graph.add("Div", f"{INSIDE}actions", graph.constant(wiring.of_actions("gear")), output=TARGET)
    inputs, outputs = [tensor(x.name, (x.size,)) for x in wiring.inputs], [tensor(TARGET, (len(wiring.actions),))]
    if kept:
        graph.add("Concat", *(f"{INSIDE}next_{name}" for name in kept), axis=1, output=f"next_{STATE}")
        inputs.append(tensor(STATE, (sum(kept.values()),)))
        outputs.append(tensor(f"next_{STATE}", (sum(kept.values()),)))
    return graph.model(inputs, outputs)
