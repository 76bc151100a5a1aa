"""Writing a run's policy as C99. docs/exporting.md describes the interface."""

import re
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from rlcore.config.run_config import RunConfig
from rlcore.envs.spaces import NO_BOUND, leaves
from rlcore.errors import InputError
from rlcore.policies.actors import Actor, as_actor
from rlcore.policies.export.spec import PolicySpec, Scaling, policy_spec
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import trained_learner
from rlcore.support.files import require_new
from rlcore.support.seeds import stage_rng

SELF_TEST_STEPS = 16
SAVED_REGISTERS = 64  # bytes of stack besides the arrays


class Sizes(NamedTuple):
    """In bytes, but for the last."""

    constants: int
    self_test: int
    state: int
    stack: int
    multiplications: int


def export_c(run: str | Path, out: Path) -> Sizes:
    folder = RunFolder(run)
    config, learner = trained_learner(folder, trusted=True)
    network = learner.export_network()
    if network is None or network.encoder or not isinstance(network.layers, tuple):
        raise InputError(
            f"This {config.learner.kind} policy is no plain MLP, with or without a memory, "
            + "so it cannot be written as C. "
            + ("Use rlcore.load_policy." if network is None else "Export it as ONNX.")
        )
    for name in ("policy.h", "policy.c"):
        require_new(out / name)
    spec = policy_spec(network, folder.observer(config))
    constants, recorded = _constants(spec), _recorded(folder, config, as_actor(learner.policy()), spec)
    memory = spec.memory
    gates, remembered = (len(memory.from_state.bias), memory.state_size) if memory else (0, 0)
    dense = (*spec.layers, *memory[1:]) if memory else spec.layers
    widest = max(spec.inputs + (memory.units if memory else 0), *(len(layer.bias) for layer in spec.layers))
    facts = {
        "spec": spec,
        "layout": spec.action_map,
        "constants": constants,
        "recorded": recorded,
        "widest": widest,
        "raw_size": int(np.prod(spec.observation.shape)),
        "parameters": [re.sub(r"[^A-Za-z0-9_.]", "_", name) for name in config.parameters] if spec.parameters else [],
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rlcore.policies.export"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["table"] = _table
    texts = {name: templates.get_template(f"{name}.jinja").render(facts) for name in ("policy.h", "policy.c")}
    for name, text in texts.items():
        folder.write_export(out / name, text)
    return Sizes(
        sum(array.nbytes for array in constants.values()),
        sum(array.nbytes for array in recorded.values()),
        4 * (max(spec.history_width, 1) + remembered),
        4 * (2 * widest + 2 * gates + len(spec.observation.columns)) + SAVED_REGISTERS,
        sum(layer.weight.size for layer in dense),
    )


def _floats(values: ArrayLike) -> np.ndarray:
    return np.ravel(np.clip(values, -NO_BOUND, NO_BOUND)).astype(np.float32)


def _scaling(name: str, scaling: Scaling) -> dict[str, np.ndarray]:
    """The centre in two floats, since an input may vary by a millionth of its size."""
    centre = _floats(scaling.centre)
    return {
        f"{name}_centre": centre,
        f"{name}_rest": _floats(scaling.centre - centre),
        f"{name}_factor": _floats(scaling.factor),
    }


def _constants(spec: PolicySpec) -> dict[str, np.ndarray]:
    constants, layout = {}, spec.action_map
    for name, encoding in (("observation", spec.observation), ("action", spec.action)):
        if encoding.one_hot.any() and (name == "observation" or spec.history_width):
            constants[f"{name}_column"] = np.where(encoding.one_hot, ~encoding.columns, encoding.columns).astype(
                np.int32
            )
            constants[f"{name}_choice"] = _floats(encoding.choice)
    for name, scaling in (("parameter", spec.parameters), ("input", spec.normaliser)):
        constants |= _scaling(name, scaling) if scaling else {}
    remembering = {"fresh": spec.memory.from_inputs, "recalled": spec.memory.from_state} if spec.memory else {}
    for number, layer in (*remembering.items(), *enumerate(spec.layers)):
        constants |= {f"weights_{number}": _floats(layer.weight), f"biases_{number}": _floats(layer.bias)}
    if layout.continuous:
        return constants | {
            f"action_{name}": _floats(getattr(layout, name)) for name in ("scale", "centre", "low", "high")
        }
    return constants | {"action_choices": layout.choices.astype(np.int32), "action_first": _floats(layout.start)}


def _recorded(folder: RunFolder, config: RunConfig, actor: Actor, spec: PolicySpec) -> dict[str, np.ndarray]:
    """The beginning of an episode on the target, as the policy itself played it."""
    observer, actions = folder.observer(config), []
    inputs: list[np.ndarray] = []
    with config.simulator() as simulator:
        space, rng = simulator.context_space, stage_rng(0, "self-test")
        values = space.values(space.draw_target(1, rng))
        with simulator.collector(1, None, rng, script=(values, np.zeros(1, np.int64))) as collector:
            collector.start(1)
            state = actor.initial_state(1)
            while collector.running.any() and len(inputs) < SELF_TEST_STEPS:
                parts = [np.ravel(part) for _, part in leaves(observer.spaces.observation, collector.seen.observations)]
                inputs.append(np.concatenate([*parts, *(values if spec.parameters else ())]))
                action, state = actor.act(collector.view, state, None)
                actions.append(np.ravel(action))
                collector.step(action)
    return {"recorded_observations": _floats(np.array(inputs)), "recorded_actions": _floats(np.array(actions))}


def _table(array: np.ndarray, name: str) -> str:
    """With the fewest digits that give each float back exactly."""
    is_float: Any = array.dtype.kind == "f"
    numbers = (f"{np.format_float_scientific(x, trim='0')}f" if is_float else str(x) for x in array)
    body = textwrap.fill(
        ", ".join(numbers), 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"static const {'float' if is_float else 'long'} {name}[{len(array)}] = {{\n{body}\n}};"
