"""A trained policy as one ONNX graph, from raw observations to the environment's actions."""

import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Tuple
from torch import nn

from rlcore.config import RunConfig
from rlcore.envs.observer import Observer
from rlcore.envs.spaces import ActionMap, choices, space_to_json, stack
from rlcore.errors import InputError, RunError, describe
from rlcore.evaluation.assessment import read_assessment, tested_range
from rlcore.files import make_folder, write_atomically
from rlcore.learners.normalise import CLIP, EPSILON
from rlcore.plugins import import_extra
from rlcore.policy import Policy, trained_learner
from rlcore.state import RunFolder

TOLERANCE = 1e-4


def _leaves(space: Space, batch: Any = None) -> list[tuple[Any, Any]]:
    """The simple spaces inside `space`, in the order in which they are flattened, each with its part of `batch`."""
    if not isinstance(space, Dict | Tuple):
        return [(space, batch)]
    keys: Any = space.keys() if isinstance(space, Dict) else range(len(space))
    return [leaf for key in keys for leaf in _leaves(space[key], batch and batch[key])]


def _features(space: Space, raw: torch.Tensor) -> torch.Tensor:
    """`spaces.flatten`, for observations whose raw numbers are laid side by side."""
    parts, start = [], 0
    for leaf, _ in _leaves(space):
        counts, size = choices(leaf), int(np.prod(leaf.shape))
        numbers, start = raw[:, start : start + size], start + size
        if len(counts):
            each_choice = np.concatenate(
                [first + np.arange(n) for first, n in zip(np.ravel(leaf.start), counts, strict=True)]
            )
            numbers = (numbers[:, np.repeat(np.arange(size), counts).tolist()] == _constant(each_choice)).float()
        parts.append(numbers)
    return torch.cat(parts, dim=1)


def _constant(array: Any) -> torch.Tensor:
    return torch.tensor(np.asarray(array), dtype=torch.float32)


class _Whole(nn.Module):
    """Inputs: `observations`, then `history` and `parameters` if the policy uses them."""

    def __init__(self, net: nn.Module, moments: np.ndarray | None, observer: Observer) -> None:
        super().__init__()
        self.net, self._moments, self._observer = net, moments, observer

    def forward(self, observations: torch.Tensor, *extras: torch.Tensor) -> tuple[torch.Tensor, ...]:
        observer, spaces, parts = self._observer, self._observer.spaces, list(extras)
        layout, seen = ActionMap(spaces.action), _features(spaces.observation, observations.unsqueeze(-1).flatten(1))
        if observer.config.parameters == "both":
            parts[-1] = (parts[-1] - _constant(observer.parameter_centre)) / _constant(observer.parameter_scale)
        inputs = torch.cat([seen, *parts], dim=1)
        if self._moments is not None and self._moments[0].any():
            _, mean, variance = self._moments[:, : spaces.inputs]
            inputs = ((inputs - _constant(mean)) * _constant((variance + EPSILON) ** -0.5)).clamp(-CLIP, CLIP)
        outputs = self.net(inputs)
        if layout.continuous:
            actions = outputs * _constant(layout.scale) + _constant(layout.centre)
            actions = torch.minimum(torch.maximum(actions, _constant(layout.low)), _constant(layout.high))
            actions = actions.round().long() if layout.rounded else actions
        else:
            picks = [scores.argmax(1) for scores in outputs.split(layout.choices.tolist(), dim=1)]
            actions = torch.stack(picks, dim=1) + torch.tensor(layout.start)
        shaped = actions.reshape(-1, *(spaces.action.shape or ()))
        if not observer.config.history:
            return (shaped,)
        pair = [seen, _features(spaces.action, actions.float())]
        return shaped, torch.cat([*pair, extras[0]], dim=1)[:, : observer.history_width]


def export_onnx(run: str | Path, out: Path) -> float:
    """Write `out`, but only if onnxruntime gives the policy's actions; returns the largest difference."""
    folder = RunFolder(run)
    config, learner = trained_learner(folder, trusted=True)
    if (scorer := learner.torch_policy()) is None:
        raise InputError(f"The {config.learner.kind} learner cannot be exported to ONNX. Use rlcore.load_policy.")
    if out.exists():
        raise InputError(f"{out} already exists. Choose another --out.")
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    observer, space = folder.observer(config), config.space()
    steps = _trial_inputs(observer, space.extent())
    outputs = ["actions", *["next_history"] * bool(config.observation.history)]
    graph = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Whole(scorer[0], scorer[1], observer).eval(),
                tuple(map(torch.as_tensor, steps[0][1].values())),
                graph,  # type: ignore[arg-type]
                input_names=list(steps[0][1]),
                output_names=outputs,
                dynamic_axes={name: {0: "batch"} for name in (*steps[0][1], *outputs)},
                opset_version=17,
                dynamo=False,
            )
    except Exception as error:
        raise InputError(f"This policy's network cannot be exported to ONNX ({describe(error)}).") from error
    model = onnx.load_from_string(graph.getvalue())
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in _metadata(folder, config).items()})

    runtime.disable_telemetry_events()
    session = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    difference = _largest_difference(session, Policy(learner.policy(), observer, space.names, 0), space.names, steps)
    if not difference <= TOLERANCE:
        raise RunError(f"The ONNX graph's actions differ from the policy's by {difference:.2g}. Nothing was written.")
    make_folder(out.parent)
    write_atomically(out, model.SerializeToString())
    return difference


def _trial_inputs(observer: Observer, extent: tuple[np.ndarray, np.ndarray]) -> list[tuple[Any, dict[str, np.ndarray]]]:
    """A few steps of random observations, each as the policy takes them and as the graph's inputs."""
    space, rng, rows, steps = observer.spaces.observation, np.random.default_rng(0), 32, []
    space.seed(0)
    for _ in range(observer.config.history + 3):
        batch = stack(space, [space.sample() for _ in range(rows)])
        for leaf, part in _leaves(space, batch):
            if isinstance(leaf, Box):  # bounds such as ±3e38 stand for none
                part[...] = np.where(np.abs(part) > 1e6, rng.normal(size=(rows, *leaf.shape)), part)
        raw = np.hstack([part.reshape(rows, -1) for _, part in _leaves(space, batch)]) if space.shape is None else batch
        feed = {"observations": raw, "history": np.zeros((rows, observer.history_width))}
        if observer.config.parameters == "both":
            feed["parameters"] = rng.uniform(*extent, (rows, len(extent[0])))
        steps.append((batch, {name: array.astype(np.float32) for name, array in feed.items() if array.size}))
    return steps


def _largest_difference(session: Any, policy: Policy, names: list[str], steps: list) -> float:
    """As a share of the actions' scale. For discrete actions, rounding may flip a near tie now and then."""
    layout, differences = ActionMap(policy.action_space), []
    carried: dict[str, np.ndarray] = {}
    for batch, feed in steps:
        actions, *history = session.run(None, feed | carried)
        carried = {"history": history[0]} if history else {}
        known = dict(zip(names, feed["parameters"].T, strict=True)) if "parameters" in feed else None
        differences.append(np.abs(actions - policy.act(batch, parameters=known)).reshape(len(actions), -1))
    if layout.continuous and not layout.rounded:
        return float(np.max(differences / np.maximum(layout.scale, 1e-12)))
    return float(np.quantile(differences, 0.98, method="higher"))


def _metadata(folder: RunFolder, config: RunConfig) -> dict[str, Any]:
    space, spaces = config.space(), folder.observer(config).spaces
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
        "rlcore.bound": assessment["bound"],
        "rlcore.target_return": folder.read_summary().get("target_return"),
        "rlcore.observation_space": space_to_json(spaces.observation),
        "rlcore.action_space": space_to_json(spaces.action),
    }
