"""The ONNX exporter, which builds the graph and checks it against the policy with onnxruntime."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlcore.envs.spaces import leaves, stack
from rlcore.errors import RunError
from rlcore.policies.actors import raw_view
from rlcore.policies.export.subject import Control, Export, Subject, wiring_file
from rlcore.policies.wiring import METADATA_KEY, PARAMETERS, Wiring
from rlcore.support.plugins import import_extra

TOLERANCE = 1e-4
TRIAL_ENVS = 32

Trial = list[tuple[Any, dict[str, np.ndarray]]]
"""Steps of random inputs. Each has a batch of observations, and the graph's inputs by name."""


def export(subject: Subject, out: Path) -> Export:
    """Return the policy as one ONNX file, whose graph maps raw observations to greedy actions.

    Raise RunError if onnxruntime's actions differ from the policy's by more than `TOLERANCE` on random observations.
    The largest difference is returned as the figure `difference`.
    """
    import_extra("onnx", "onnx")
    from rlcore.policies.export.onnx_graph import onnx_model

    wiring, unwired = subject.wiring_if_known()
    wiring = wiring and wiring.of_bare_policy()
    takes_masks = subject.spec.obeys_masks and subject.play(1)[0][0].action_mask is not None
    content = with_metadata(onnx_model(subject.spec, takes_masks), subject.metadata, wiring)
    session = open_session(content)
    difference = _largest_difference(session, subject, _trial_inputs(subject, takes_masks))
    if not difference <= TOLERANCE:
        raise RunError(f"The ONNX graph's actions differ from the policy's by {difference:.2g}. Nothing was written.")
    remark = f"Its actions match the policy's to {difference:.1g}.{unwired}"
    start = partial(_start, session) if wiring else None
    return Export({out: content} | wiring_file(out, wiring), remark, {}, {"difference": difference}, wiring, start)


def _start(session: Any) -> Control:
    kept = {x.name.removeprefix("next_"): np.zeros((1, x.shape[1]), np.float32) for x in session.get_outputs()[1:]}

    def control(readings: dict[str, np.ndarray]) -> np.ndarray:
        feed = {"observations": np.hstack([x for name, x in readings.items() if name != PARAMETERS])}
        feed |= {PARAMETERS: readings[PARAMETERS]} if PARAMETERS in readings else {}
        actions, *following = session.run(None, {name: np.array([x], np.float32) for name, x in feed.items()} | kept)
        kept.update(zip(kept, following, strict=True))
        return actions[0]

    return control


def with_metadata(model: Any, metadata: Mapping[str, Any], wiring: Wiring | None) -> bytes:
    """Return an ONNX model as bytes, with each value of `metadata`, and any wiring, as JSON in its metadata."""
    facts = {key: json.dumps(value) for key, value in metadata.items()}
    facts |= {METADATA_KEY: wiring.model_dump_json()} if wiring else {}
    import_extra("onnx", "onnx").helper.set_model_props(model, facts)
    return bytes(model.SerializeToString())


def open_session(content: bytes) -> Any:
    """Return an onnxruntime session that runs a serialised model on the CPU."""
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _trial_inputs(subject: Subject, with_masks: bool) -> Trial:
    """Return enough steps of random inputs to fill the policy's observation history, and three more."""
    space, rng, envs, steps = subject.spaces.observation, np.random.default_rng(0), TRIAL_ENVS, []
    space.seed(0)
    for _ in range(subject.spaces.history + 3):
        batch = stack(space, [space.sample() for _ in range(envs)])
        for leaf, part in leaves(space, batch):
            if isinstance(leaf, Box):  # bounds such as ±3e38 stand for none
                part[...] = np.where(np.abs(part) > 1e6, rng.normal(size=(envs, *leaf.shape)), part)
        raw = (
            np.hstack([part.reshape(envs, part[0].size) for _, part in leaves(space, batch)])
            if space.shape is None
            else batch
        )
        feed = {"observations": raw}
        if subject.spec.parameters:
            feed["parameters"] = rng.uniform(*subject.parameter_ranges, (envs, len(subject.spec.parameter_names)))
        if with_masks:  # each forbids one choice of every part that has several
            choices = subject.spec.action_map.choices
            feed["action_masks"] = np.hstack([1 - np.eye(n)[rng.integers(n, size=envs)] * (n > 1) for n in choices])
        steps.append((batch, {name: array.astype(np.float32) for name, array in feed.items() if array.size}))
    return steps


def _largest_difference(session: Any, subject: Subject, steps: Trial) -> float:
    """Return the largest difference between the graph's actions and the actor's, as a share of the action scale.

    For whole-numbered actions, return the 98th percentile instead, since rounding may flip a near tie now and then.
    """
    layout, state, differences = subject.spec.action_map, subject.actor.initial_state(TRIAL_ENVS), []
    kept = {output.name.removeprefix("next_"): output.shape[1] for output in session.get_outputs()[1:]}
    carried = {name: np.zeros((TRIAL_ENVS, width), np.float32) for name, width in kept.items()}
    for number, (batch, feed) in enumerate(steps):
        actions, *following = session.run(None, feed | carried)
        carried = dict(zip(kept, following, strict=True))
        first, mask = np.full(TRIAL_ENVS, number == 0), feed["action_masks"] > 0 if "action_masks" in feed else None
        view = raw_view(subject.spaces.observation, batch, first, mask, feed.get("parameters"))
        expected, state = subject.actor.act(view, state, None)
        differences.append(np.abs(actions - expected).reshape(len(actions), -1))
    if layout.continuous and not layout.rounded:
        return float(np.max(differences / np.maximum(layout.scale, 1e-12)))
    return float(np.quantile(differences, 0.98, method="higher"))
