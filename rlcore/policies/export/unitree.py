"""The exporter of the two files that Unitree's runner reads. docs/policy-formats.md describes them."""

from pathlib import Path
from typing import Any

import numpy as np

from rlcore.envs.terms.runner import RunnerLoop
from rlcore.errors import InputError
from rlcore.policies.export.onnx import open_session, with_metadata
from rlcore.policies.export.robot import controller_wiring
from rlcore.policies.export.subject import Control, Export, Subject, wiring_file
from rlcore.policies.foreign.deployments import AXES, quadruped_sdk_order, read_deploy_yaml
from rlcore.policies.spec import PolicySpec
from rlcore.policies.wiring import CLOCK, COMMAND, Wiring
from rlcore.support.yaml_file import dump_yaml, parse_yaml

TERMS = {
    "gyro": "base_ang_vel",
    "gravity": "projected_gravity",
    COMMAND: "velocity_commands",
    CLOCK: "gait_phase",
    "joint_position": "joint_pos_rel",
    "joint_velocity": "joint_vel_rel",
    "last_action": "last_action",
}
"""The runner's name for each of rlcore's terms that it can give."""
MODEL_ORDER = "model"


def export(subject: Subject, out: Path) -> Export:
    """Return params/deploy.yaml, exported/policy.onnx and the wiring as exported/policy.json, for the folder `out`."""
    wiring = controller_wiring(subject, "unitree")
    if subject.spec.memory:
        raise InputError("--format unitree: the runner cannot carry a recurrent memory. Use --format robot.")
    for each in wiring.inputs:
        if not (each.is_standard and each.name in TERMS) or (each.name == COMMAND and not wiring.joystick):
            raise InputError(
                f"--format unitree: the policy sees the term '{each.name}', which the runner cannot give. It has a "
                f"Joystick's command, and rlcore's own {', '.join(x for x in TERMS if x != COMMAND)}."
            )
    motors, joints = _motors(wiring, subject.sdk_order), wiring.of_actions("joint").tolist()
    text = dump_yaml(_deploy_settings(wiring, motors))
    content = with_metadata(_network(subject.spec, wiring), {}, wiring)
    session, read = (
        open_session(content),
        read_deploy_yaml(parse_yaml(text, "deploy.yaml"), [joints[x] for x in motors]),
    )

    def start() -> Control:
        loop, first = RunnerLoop(read.runner, joints, read.seconds or 0, 1), np.ones(1, bool)

        def control(readings: dict[str, np.ndarray]) -> np.ndarray:
            inputs = loop.inputs({name: x[None] for name, x in readings.items()}, first)
            first[:] = False
            return loop.targets(session.run(["actions"], {"obs": inputs.astype(np.float32)})[0])[0]

        return control

    network = out / "exported" / "policy.onnx"
    files: dict[Path, bytes | str] = {out / "params" / "deploy.yaml": text, network: content}
    table = {
        "terms": ", ".join(term.name for term in read.runner.terms),
        "rate": f"{1 / wiring.control_seconds:g} Hz",
        "SDK's motors": ", ".join(f"{number} {joints[action]}" for number, action in enumerate(motors)),
    }
    return Export(files | wiring_file(network, wiring), "", table, {}, wiring, start)


def _motors(wiring: Wiring, stated: str | None) -> list[int]:
    """Return the action that drives each of the SDK's motors."""
    joints = wiring.of_actions("joint").tolist()
    if stated is None:
        if order := quadruped_sdk_order(wiring.limbs(), wiring.of_actions("place")):
            return order
        raise InputError(
            "--format unitree: only a quadruped's shape tells which of the SDK's motors drives which joint. List the "
            f"joints in the SDK's order, as in --sdk-order {','.join(joints[:2])},... If the model's actuators are "
            f"in that order already, give --sdk-order {MODEL_ORDER}."
        )
    names = joints if stated == MODEL_ORDER else [name.strip() for name in stated.split(",")]
    if sorted(names) != sorted(joints):
        raise InputError(f"--sdk-order must name each of these joints once: {', '.join(joints)}.")
    return [joints.index(name) for name in names]


def _sizes(wiring: Wiring) -> dict[str, int]:
    """Return the size of each of the runner's terms, in their order, by rlcore's name."""
    sizes = {x.name: x.size for x in wiring.inputs} | ({CLOCK: 2} if wiring.clock else {})
    return sizes | ({"last_action": len(wiring.actions)} if wiring.history_steps else {})


def _deploy_settings(wiring: Wiring, motors: list[int]) -> dict[str, Any]:
    default, ones = wiring.of_actions("default").tolist(), [1.0] * len(motors)
    parameters: dict[str, dict[str, Any]] = {COMMAND: {"command_name": "base_velocity"}}
    parameters |= {CLOCK: {"period": 1 / wiring.clock.hertz}} if wiring.clock else {}
    ranges = {axis: list(ends) for axis, ends in zip(AXES, wiring.joystick or [(0.0, 0.0)] * 3, strict=True)}
    action = {"clip": None, "joint_names": [".*"], "scale": ones, "offset": default, "joint_ids": None}
    frames = wiring.history_steps + 1
    return {
        "joint_ids_map": np.argsort(motors).tolist(),
        "step_dt": wiring.control_seconds,
        "stiffness": wiring.of_actions("kp")[motors].tolist(),
        "damping": wiring.of_actions("kv")[motors].tolist(),
        "default_joint_pos": default,
        "commands": {"base_velocity": {"ranges": ranges | {"heading": None}}},
        "actions": {"JointPositionAction": action},
        "observations": {
            TERMS[name]: {
                "params": parameters.get(name, {}),
                "clip": None,
                "scale": [1.0] * n,
                "history_length": frames,
            }
            for name, n in _sizes(wiring).items()
        },
    }


def _network(spec: PolicySpec, wiring: Wiring) -> Any:
    """Return the graph that rearranges the runner's `obs` into the policy's own observation and history."""
    from rlcore.policies.export.onnx_graph import INSIDE, Graph, tensor

    graph, sizes, frames = Graph(prefix=INSIDE), _sizes(wiring), wiring.history_steps + 1
    firsts = dict(zip(sizes, frames * np.cumsum([0, *sizes.values()]), strict=False))
    default, gears = graph.constant(wiring.of_actions("default")), graph.constant(wiring.of_actions("gear"))

    def term(name: str, age: int) -> str:
        return graph.columns("obs", firsts[name] + sizes[name] * (frames - 1 - age) + np.arange(sizes[name]))

    def after_a_step(x: str, age: int) -> str:
        """The runner fills its history with the first reading and a zero action, where the policy expects zeros."""
        return graph.add("Mul", x, graph.is_nonzero(term("last_action", age)))

    def action(age: int) -> str:
        return after_a_step(graph.add("Mul", graph.add("Add", term("last_action", age), default), gears), age)

    def observation(age: int, output: str = "") -> str:
        parts = {}
        for each in wiring.inputs:
            x = action(age) if each.name == "last_action" else term(each.name, age)
            if each.name == COMMAND and wiring.clock:  # within the runner's dead zone the clock stops, so it stands
                x = graph.add("Mul", x, graph.is_nonzero(term(CLOCK, age)))
            parts[each.start] = graph.add("Add", x, default) if each.name == "joint_position" else x
        if wiring.clock:  # the runner's clock ticks before the first step
            tick = 2 * np.pi * wiring.clock.hertz * wiring.control_seconds
            back = graph.constant([[np.cos(tick), np.sin(tick)], [-np.sin(tick), np.cos(tick)]])
            parts[wiring.clock.start] = graph.add("MatMul", term(CLOCK, age), back)
        return graph.add("Concat", *(parts[start] for start in sorted(parts)), axis=1, output=output)

    observation(0, f"{INSIDE}observations")
    if pairs := [x for age in range(1, frames) for x in (after_a_step(observation(age), age - 1), action(age - 1))]:
        graph.add("Concat", *pairs, axis=1, output=f"{INSIDE}history")
    graph.policy(spec)
    graph.add("Sub", graph.add("Div", f"{INSIDE}actions", gears), default, output="actions")
    inputs, outputs = tensor("obs", (frames * sum(sizes.values()),), batch=1), (len(wiring.actions),)
    return graph.model([inputs], [tensor("actions", outputs, batch=1)])
