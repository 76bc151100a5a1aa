"""The exporter of a robot's controller: one ONNX graph from named sensors to joint targets.

docs/policy-formats.md describes the graph's inputs and outputs.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from rlcore.errors import InputError, RunError
from rlcore.policies.actors import raw_view
from rlcore.policies.export.onnx import TOLERANCE, TRIAL_ENVS, open_session
from rlcore.policies.export.subject import Export, Subject, Wiring
from rlcore.support.plugins import import_extra

CLOCK, COMMAND, STATE, TARGET = "clock", "command", "state", "joint_target"


def export(subject: Subject, out: Path) -> Export:
    """Return the policy as one ONNX file that holds all scaling, history and clocks.

    Raise RunError if its joint targets differ from the policy's by more than `TOLERANCE` on random readings.
    """
    space = subject.spaces.observation
    if not (isinstance(space, Dict) and all(isinstance(x, Box) and len(x.shape) == 1 for x in space.values())):
        raise InputError("--format robot needs named sensors, so the task must observe a dict of vectors, not nested.")
    if subject.spec.parameters:
        raise InputError("--format robot: this policy sees the physical parameters, which no robot can measure.")
    if taken := {STATE, f"next_{STATE}", TARGET} & set(space):
        raise InputError(f"--format robot: a sensor cannot be called '{min(taken)}'. Use --format onnx.")
    wiring, onnx = subject.wiring(), import_extra("onnx", "onnx")
    widths = {name: part.shape[0] for name, part in space.items()}  # type: ignore[index]
    model = _controller(subject, wiring, widths)
    facts = {"rlcore.control_seconds": wiring.seconds, "rlcore.servos": wiring.servos}
    onnx.helper.set_model_props(model, {key: json.dumps(x) for key, x in (subject.metadata | facts).items()})
    content = model.SerializeToString()
    session = open_session(content)
    if not (difference := _largest_difference(session, subject, wiring, widths)) <= TOLERANCE:
        raise RunError(f"The graph's joint targets differ from the policy's by {difference:.2g}. Nothing was written.")
    table = {
        "inputs": ", ".join(f"{x.name} ({x.shape[1]})" for x in session.get_inputs()),
        "outputs": ", ".join(f"{x.name} ({x.shape[1]})" for x in session.get_outputs()),
        "rate": f"{1 / wiring.seconds:g} Hz",
        "joints": ", ".join(str(servo["joint"]) for servo in wiring.servos),
    }
    return Export({out: content}, f"It matches the policy to {difference:.1g}.", table, {"difference": difference})


def _controller(subject: Subject, wiring: Wiring, widths: dict[str, int]) -> Any:
    from rlcore.policies.export.onnx_graph import Graph, tensor

    spec, graph, inside = subject.spec, Graph(prefix="policy/"), "policy/"
    kept = {"phase": int(bool(wiring.cycles)), "history": spec.history_width}
    kept = {name: n for name, n in (kept | {"memory": spec.memory.state_size if spec.memory else 0}).items() if n}
    for (name, width), end in zip(kept.items(), np.cumsum(list(kept.values())), strict=True):
        graph.columns(STATE, np.arange(end - width, end), output=inside + name)
    sensors = {name: width for name, width in widths.items() if not (name == CLOCK and wiring.cycles)}
    if wiring.cycles:
        angle = graph.add("Mul", f"{inside}phase", graph.constant(2 * np.pi))
        is_moving = graph.add("Sign", graph.add("ReduceMax", graph.add("Abs", COMMAND), axes=[1]))
        wave = graph.add("Concat", graph.add("Sin", angle), graph.add("Cos", angle), axis=1)
        graph.add("Mul", wave, is_moving, output=CLOCK)
        later = graph.add("Add", f"{inside}phase", graph.constant(wiring.cycles))
        graph.add("Sub", later, graph.add("Floor", later), output=f"{inside}next_phase")
    graph.add("Concat", *widths, axis=1, output=f"{inside}observations")
    graph.policy(spec)
    graph.add("Div", f"{inside}actions", graph.constant(wiring.gears), output=TARGET)
    inputs, outputs = [tensor(name, (n,)) for name, n in sensors.items()], [tensor(TARGET, wiring.gears.shape)]
    if kept:
        graph.add("Concat", *(f"{inside}next_{name}" for name in kept), axis=1, output=f"next_{STATE}")
        inputs.append(tensor(STATE, (sum(kept.values()),)))
        outputs.append(tensor(f"next_{STATE}", (sum(kept.values()),)))
    return graph.model(inputs, outputs)


def _largest_difference(session: Any, subject: Subject, wiring: Wiring, widths: dict[str, int]) -> float:
    """Return the largest difference between the graph's targets and the actor's, as a share of the action scale."""
    rng, state, differences = np.random.default_rng(0), subject.actor.initial_state(TRIAL_ENVS), []
    feed = {x.name: np.zeros((TRIAL_ENVS, x.shape[1]), np.float32) for x in session.get_inputs()}
    scaling, ends = subject.spec.normaliser, np.cumsum(list(widths.values()))
    usual = dict(zip(widths, np.split(scaling.centre if scaling else np.zeros(ends[-1]), ends), strict=False))
    for step in range(subject.spaces.history + 5):
        seen = {name: rng.normal(usual[name], 0.1, (TRIAL_ENVS, n)).astype(np.float32) for name, n in widths.items()}
        if wiring.cycles:
            seen[COMMAND][::4], angle = 0, 2 * np.pi * wiring.cycles * step
            seen[CLOCK][:] = np.outer(seen[COMMAND].any(1), [np.sin(angle), np.cos(angle)])
        feed |= {name: seen[name] for name in feed.keys() & seen.keys()}
        targets, *following = session.run(None, feed)
        feed |= dict(zip([STATE], following, strict=False))
        view = raw_view(subject.spaces.observation, seen, np.full(TRIAL_ENVS, step == 0), None, None)
        expected, state = subject.actor.act(view, state, None)
        differences.append(np.abs(targets * wiring.gears - expected) / np.maximum(subject.spec.action_map.scale, 1e-12))
    return float(np.max(differences))
