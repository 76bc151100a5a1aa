"""The C exporter, which writes a policy as dependency-free C99. docs/policy-formats.md describes the C interface."""

import re
import textwrap
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from rlcore.envs.spaces import NO_BOUND, leaves
from rlcore.errors import InputError
from rlcore.policies.export.c_robot import c_names, comment, compiled
from rlcore.policies.export.subject import Export, Subject, wiring_file
from rlcore.policies.spec import PolicySpec, Scaling

SELF_TEST_STEPS = 16
SAVED_REGISTERS = 64  # bytes of stack besides the arrays
_SIZES = {
    "Flash": "{constants:,} bytes of constants, {self_test:,} for the self-test, and about 1,000 of code",
    "RAM": "{state:,} bytes for each policy_state, and about {stack:,} of stack",
    "Work": "{multiplications:,} multiplications for each action",
}


def export(subject: Subject, out: Path) -> Export:
    """Return policy.h and policy.c for the folder `out`. The policy must be a plain MLP, with or without a GRU or LSTM.

    The figures `constants` and `self_test` are bytes of flash, and `state` and `stack` are bytes of RAM.
    `multiplications` is their number for one action.
    """
    spec = subject.spec
    if spec.encoder or not isinstance(spec.layers, tuple):
        raise InputError(
            "This policy is no plain MLP, with or without a memory, so it cannot be written as C. Export it as ONNX."
        )
    constants, recorded = _constants(spec), _recorded(subject)
    memory, (wiring, unwired) = spec.memory, subject.wiring_if_known()
    gates, remembered = (len(memory.from_state.bias), memory.state_size) if memory else (0, 0)
    dense = (*spec.layers, *memory[1:]) if memory else spec.layers
    widest = max(spec.inputs + (memory.units if memory else 0), *(len(layer.bias) for layer in spec.layers))
    facts = {
        "spec": spec,
        "wiring": wiring,
        "fields": c_names([x.name for x in wiring.inputs]) if wiring else [],
        "layout": spec.action_map,
        "constants": constants,
        "recorded": recorded,
        "widest": widest,
        "raw_size": int(np.prod(spec.observation.shape)),
        "parameters": [re.sub(r"[^A-Za-z0-9_.]", "_", name) for name in spec.parameter_names],
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rlcore.policies.export"),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"table": _table, "comment": comment, "float": _literal}
    sizes: dict[str, float] = {
        "constants": sum(array.nbytes for array in constants.values()),
        "self_test": sum(array.nbytes for array in recorded.values()),
        "state": 4 * (max(spec.history_width, 1) + remembered + bool(wiring and wiring.clock)),
        "stack": 4 * (2 * widest + 2 * gates + len(spec.observation.columns) * (1 + bool(wiring))) + SAVED_REGISTERS,
        "multiplications": sum(layer.weight.size for layer in dense),
    }
    sources = {name: templates.get_template(f"{name}.jinja").render(facts) for name in ("policy.h", "policy.c")}
    start = compiled(sources, wiring, int(sizes["state"])) if wiring else None
    undriven = " There is no C compiler `cc` here, so the code did not drive the robot." if wiring and not start else ""
    files: dict[Path, bytes | str] = {out / name: text for name, text in sources.items()}
    return Export(
        files | wiring_file(out / "policy.h", wiring),
        f"Call policy_self_test() on the device.{unwired}{undriven}",
        {heading: line.format(**sizes) for heading, line in _SIZES.items()},
        sizes,
        wiring,
        start,
    )


def _floats(values: ArrayLike) -> np.ndarray:
    """Return the values as a flat float32 array, with infinities replaced by a large finite number."""
    return np.ravel(np.clip(values, -NO_BOUND, NO_BOUND)).astype(np.float32)


def _scaling(name: str, scaling: Scaling) -> dict[str, np.ndarray]:
    """Return a scaling's constants. Its centre is split into two floats, since an input may vary by a millionth of its
    size.
    """
    centre = _floats(scaling.centre)
    return {
        f"{name}_centre": centre,
        f"{name}_rest": _floats(scaling.centre - centre),
        f"{name}_factor": _floats(scaling.factor),
    }


def _constants(spec: PolicySpec) -> dict[str, np.ndarray]:
    """Return the policy's constant arrays, by their names in the C file. A one-hot feature's column is stored as
    ~column.
    """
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


def _recorded(subject: Subject) -> dict[str, np.ndarray]:
    """Return the inputs and actions of an episode's first steps, which the C self-test must reproduce."""
    inputs, actions = [], []
    for view, action in subject.play(SELF_TEST_STEPS):
        parts = [part for _, part in leaves(subject.spaces.observation, view.observations)]
        inputs.append(np.concatenate([*parts, view.parameters] if subject.spec.parameters else parts, axis=None))
        actions.append(np.ravel(action))
    return {"recorded_observations": _floats(np.array(inputs)), "recorded_actions": _floats(np.array(actions))}


def _literal(value: float) -> str:
    """Return the C literal with the fewest digits that gives a float back exactly."""
    return f"{np.format_float_scientific(np.float32(value), trim='0')}f"


def _table(array: np.ndarray, name: str) -> str:
    """Return the C definition of a constant array."""
    is_float: Any = array.dtype.kind == "f"
    numbers = (_literal(x) if is_float else str(x) for x in array)
    body = textwrap.fill(
        ", ".join(numbers), 116, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"static const {'float' if is_float else 'long'} {name}[{len(array)}] = {{\n{body}\n}};"
