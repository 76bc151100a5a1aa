"""Writing a run's policy as an ONNX file, once onnxruntime has been shown to agree with it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlcore.config.run_config import RunConfig
from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.spaces import ActionMap, leaves, space_to_json, stack
from rlcore.errors import InputError, RunError
from rlcore.evaluation.assessment import read_assessment, tested_range
from rlcore.policies.export.spec import policy_spec
from rlcore.policies.observer import Observer
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import Policy, trained_learner
from rlcore.support.files import require_new
from rlcore.support.plugins import import_extra

TOLERANCE = 1e-4
TRIAL_ROWS = 32


def export_onnx(run: str | Path, out: Path) -> float:
    """Write `out`, but only if onnxruntime gives the policy's actions; returns the largest difference."""
    folder = RunFolder(run)
    config, learner = trained_learner(folder, trusted=True)
    if (network := learner.export_network()) is None:
        raise InputError(f"The {config.learner.kind} learner cannot be exported to ONNX. Use rlcore.load_policy.")
    require_new(out)
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    from rlcore.policies.export.onnx_graph import onnx_model

    observer, space = folder.observer(config), config.context_space()
    takes_masks = network.obeys_masks and _gives_masks(config)
    steps = _trial_inputs(observer, space.extent(), takes_masks)
    model = onnx_model(policy_spec(network, observer), takes_masks)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in _metadata(folder, config).items()})

    runtime.disable_telemetry_events()
    session = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    as_numbers = dict.fromkeys(space.names, ParameterConfig())  # the graph takes a label by its place
    difference = _largest_difference(session, Policy(learner.policy(), observer, as_numbers, 0), space.names, steps)
    if not difference <= TOLERANCE:
        raise RunError(f"The ONNX graph's actions differ from the policy's by {difference:.2g}. Nothing was written.")
    folder.write_export(out, model.SerializeToString())
    return difference


def _gives_masks(config: RunConfig) -> bool:
    draw, rng = config.context_space().draw_target, np.random.default_rng(0)
    with config.simulator() as simulator, simulator.collector(1, draw, rng) as collector:
        collector.start(1)
        return collector.view.action_mask is not None


def _trial_inputs(
    observer: Observer, extent: tuple[np.ndarray, np.ndarray], with_masks: bool
) -> list[tuple[Any, dict[str, np.ndarray]]]:
    """A few steps of random observations, each as the policy takes them and as the graph's inputs."""
    space, rng, rows, steps = observer.spaces.observation, np.random.default_rng(0), TRIAL_ROWS, []
    space.seed(0)
    for _ in range(observer.config.history + 3):
        batch = stack(space, [space.sample() for _ in range(rows)])
        for leaf, part in leaves(space, batch):
            if isinstance(leaf, Box):  # bounds such as ±3e38 stand for none
                part[...] = np.where(np.abs(part) > 1e6, rng.normal(size=(rows, *leaf.shape)), part)
        raw = (
            np.hstack([part.reshape(rows, part[0].size) for _, part in leaves(space, batch)])
            if space.shape is None
            else batch
        )
        feed = {"observations": raw}
        if observer.config.parameters == "both":
            feed["parameters"] = rng.uniform(*extent, (rows, len(extent[0])))
        if with_masks:  # each forbids one choice of every part that has several
            choices = ActionMap(observer.spaces.action).choices
            feed["action_masks"] = np.hstack([1 - np.eye(n)[rng.integers(n, size=rows)] * (n > 1) for n in choices])
        steps.append((batch, {name: array.astype(np.float32) for name, array in feed.items() if array.size}))
    return steps


def _largest_difference(session: Any, policy: Policy, names: list[str], steps: list) -> float:
    """As a share of the actions' scale. For discrete actions, rounding may flip a near tie now and then."""
    layout, differences = ActionMap(policy.action_space), []
    kept = {output.name.removeprefix("next_"): output.shape[1] for output in session.get_outputs()[1:]}
    carried = {name: np.zeros((TRIAL_ROWS, width), np.float32) for name, width in kept.items()}
    for batch, feed in steps:
        actions, *following = session.run(None, feed | carried)
        carried = dict(zip(kept, following, strict=True))
        known = dict(zip(names, feed["parameters"].T, strict=True)) if "parameters" in feed else None
        expected = policy.act(batch, parameters=known, action_mask=feed.get("action_masks"))
        differences.append(np.abs(actions - expected).reshape(len(actions), -1))
    if layout.continuous and not layout.rounded:
        return float(np.max(differences / np.maximum(layout.scale, 1e-12)))
    return float(np.quantile(differences, 0.98, method="higher"))


def _metadata(folder: RunFolder, config: RunConfig) -> dict[str, Any]:
    space, spaces = config.context_space(), folder.observer(config).spaces
    _, position = folder.journal.latest()
    assessment = read_assessment(folder, position.iterations) or {"rows": [], "bound": None, "holds": {}}
    ranges = {}
    for name, low, high in zip(space.names, *space.extent(), strict=True):
        ranges[name] = {
            "range": [low, high],
            "tested": tested_range(assessment, name),
            "holds": assessment["holds"].get(name),
        }
    return {
        "rlcore.env": config.env.id,
        "rlcore.parameter_ranges": ranges,
        "rlcore.parameter_meanings": {name: p.meaning(name) for name, p in config.parameters.items()},
        "rlcore.bound": assessment["bound"],
        "rlcore.target_return": folder.read_summary().get("target_return"),
        "rlcore.observation_space": space_to_json(spaces.observation),
        "rlcore.action_space": space_to_json(spaces.action),
    }
