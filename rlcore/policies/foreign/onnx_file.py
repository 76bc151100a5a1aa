"""The actor that runs an ONNX file with onnxruntime."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.spaces import ActionMap, flatten, space_from_json
from rlcore.errors import InputError, describe
from rlcore.policies.actors import Actor
from rlcore.policies.foreign.actions import UNIT, ActionCheck, Range
from rlcore.policies.foreign.environment import Environment
from rlcore.policies.foreign.onnx_inputs import InputFeed, Port, shown
from rlcore.policies.foreign.onnx_names import wire
from rlcore.policies.foreign.reference import NONE, PolicyReference
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.support.plugins import import_extra

_SPACES = ("rlcore.observation_space", "rlcore.action_space")  # in the metadata of every export of rlcore's


def is_own_export(path: Path) -> bool:
    """Return whether an ONNX file records the spaces of an rlcore run, and so needs no wiring from outside."""
    return _SPACES[0].encode() in path.read_bytes()


class OnnxActor(Actor):
    """An actor that runs an ONNX graph on the CPU, and carries the graph's recurrent inputs as its state.

    The roles of the graph's inputs and outputs come from their names, or from the options in `reference`. A graph is
    refused if it samples its action, or if its trainer may have scaled the action and no scale is stated. Only a graph
    that rlcore exported records its spaces, so only for that may `environment` be None.
    """

    def __init__(self, reference: PolicyReference, environment: Environment | None) -> None:
        self._reference = reference
        inputs, outputs = self._open()
        reference.require_among("action", "action_scale", "statistics", "masks", *(f"input.{x}" for x in inputs))
        if environment and not environment.greedy:
            raise InputError(f"{reference.name} is an ONNX graph, which is not sampled. Set evaluation.greedy=true.")
        self._metadata = self._session.get_modelmeta().custom_metadata_map
        is_own = all(key in self._metadata for key in _SPACES)
        if is_own:
            trained = [space_from_json(json.loads(self._metadata[key])) for key in _SPACES]
            environment = environment or Environment.recorded(Spaces(trained[0], trained[1], 0, 0), self._parameters())
            environment.require_spaces(reference.name, *trained)
        elif environment is None:
            raise InputError(
                f"{reference.name} was not exported by rlcore, so it does not record its spaces. Give load_policy the "
                "environment's config too."
            )
        else:
            environment.require_statistics(reference)
        self.environment = environment

        action, sources = wire(list(inputs), outputs, reference, environment.spaces, is_own)
        self._memory = [inputs[name] for name, source in sources.items() if source in outputs]
        self._asked = [action, *(sources[port.name] for port in self._memory)]
        self._feeds = [
            InputFeed(inputs[name], source, reference, environment, self._parameter_meanings())
            for name, source in sources.items()
            if source not in outputs
        ]
        self._batched = all(port.shape.count(-1) == 1 for port in inputs.values()) and all(
            feed.port.shape[0] == -1 for feed in self._feeds
        )
        self._require_no_sampling(outputs)
        own_range = environment.action_range(trained[1], reference) if is_own else self._action_range()
        self._check = ActionCheck(environment.spaces.action, reference, environment.declared.action, own_range)

    def _open(self) -> tuple[dict[str, Port], list[str]]:
        """Start the onnxruntime session. Return the graph's inputs by name, and the names of its outputs."""
        runtime, _ = (import_extra(module, "onnx") for module in ("onnxruntime", "onnx"))
        from rlcore.policies.foreign.onnx_graph import OnnxGraph

        runtime.disable_telemetry_events()
        options, path = runtime.SessionOptions(), self._reference.path
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
            self._graph = OnnxGraph(path)
            inputs = {node.name: Port.of(node) for node in self._session.get_inputs()}
        except Exception as error:
            raise InputError(f"Cannot read {path} as ONNX ({describe(error)}).") from error
        return inputs, [node.name for node in self._session.get_outputs()]

    @property
    def sees_parameters(self) -> bool:
        return any(feed.reads_parameters for feed in self._feeds)

    @property
    def remembers(self) -> bool:
        return bool(self._memory)

    def _recorded_meanings(self) -> dict[str, dict[str, Any]]:
        """Return the meaning of each parameter that an export of rlcore's lists. Other graphs list none."""
        meanings = json.loads(self._metadata.get("rlcore.parameter_meanings", "{}"))
        return {
            name: meanings.get(name, {}) for name in json.loads(self._metadata.get("rlcore.parameter_ranges", "{}"))
        }

    def _parameters(self) -> dict[str, ParameterConfig]:
        """Return the parameters that the export lists, with only the labels that `Policy.act` needs to read them."""
        return {name: ParameterConfig(values=x.get("labels") or None) for name, x in self._recorded_meanings().items()}

    def _parameter_meanings(self) -> dict[str, dict[str, Any]]:
        """Return the parameters that the source `parameters` stands for, and what the config must say of each."""
        if self.environment.env and (recorded := self._recorded_meanings()):
            return recorded
        return {name: {} for name in self.environment.parameters}

    def _require_no_sampling(self, outputs: list[str]) -> None:
        for name in self._asked:
            if operator := self._graph.sampler_of(name):
                steady = ", ".join(x for x in outputs if not self._graph.sampler_of(x))
                other = f", or name one that is not sampled ({steady}) with {self._reference.stating('action=OUTPUT')}"
                raise InputError(
                    f"{self._reference.name} samples its output '{name}' with {operator}, so no seed would repeat its "
                    f"results. Export the deterministic action{other if steady else ''}."
                )

    def _action_range(self) -> Range:
        """Return the range that `action_scale=bounds` stretches. Refuse if the trainer may have scaled the output."""
        reference, declared = self._reference, self.environment.declared.action
        reach, bounds = self._graph.range_of(self._asked[0]), ActionMap(declared)
        squashed = next((x for x in (UNIT, (0.0, 1.0)) if np.allclose(reach, x)), None)
        if "action_scale" in reference.options or not bounds.continuous:
            return squashed or UNIT
        if squashed and bounds.bounded and not np.allclose(np.column_stack([bounds.low, bounds.high]), squashed):
            raise InputError(
                f"{reference.name} gives actions from {squashed[0]:g} to {squashed[1]:g}, as after a tanh or a clip, "
                f"but the environment's are in {declared}. If its trainer stretched them to those bounds, state that "
                f"with {reference.stating('action_scale=bounds')}. Otherwise give the factor, such as action_scale=1."
            )
        if scale := self._metadata.get("action_scale"):
            raise InputError(
                f"{reference.name} says in its metadata that its trainer scaled its actions by {scale}. If this "
                f"environment does that itself, state that with {reference.stating('action_scale=1')}. Otherwise give "
                "the factors."
            )
        return UNIT

    def _blank(self, envs: int) -> list[np.ndarray]:
        return [np.zeros(port.shape_for(envs), port.dtype) for port in self._memory]

    def initial_state(self, envs: int) -> Any:
        return self._blank(envs) if self._batched else [self._blank(1) for _ in range(envs)]

    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        if rng is not None:
            raise InputError(f"{self._reference.name} is an ONNX graph, which is not sampled. Use greedy actions.")
        first = view.first
        envs, given = len(first), [feed(view) for feed in self._feeds]
        if self._batched:
            for port, memory in zip(self._memory, state, strict=True):
                np.moveaxis(memory, port.shape.index(-1), 0)[first] = 0
            actions, *state = self._run(given, state, envs)
            return self._actions(actions, envs, view.action_mask), state
        # A graph with a fixed batch of one, as most exporters for robots write, is run once for each environment.
        results = [
            self._run([x[env] for x in given], self._blank(1) if first[env] else state[env], 1) for env in range(envs)
        ]
        return self._actions([np.ravel(x[0]) for x in results], envs, view.action_mask), [x[1:] for x in results]

    def _actions(self, output: Any, envs: int, mask: np.ndarray | None) -> np.ndarray:
        """Return the checked actions. Refuse one that the mask forbids, unless the user has stated `masks=none`."""
        actions = self._check(output, envs, mask)
        if mask is not None and self._reference.options.get("masks") != NONE:
            chosen = flatten(self.environment.spaces.action, actions) > 0
            if (chosen & ~mask)[mask.any(1)].any():
                raise InputError(
                    f"{self._reference.name} chose an action that the environment's mask forbids. If its trainer "
                    "applied the masks, export it with an input `action_masks` or with its scores as the output, or "
                    f"give its run folder. Otherwise state that with {self._reference.stating('masks=none')}"
                )
        return actions

    def _run(self, given: list[np.ndarray], memory: list[np.ndarray], envs: int) -> list[np.ndarray]:
        """Run the graph once. Return the action output, followed by the next value of each recurrent input."""
        name, ports = self._reference.name, [*(feed.port for feed in self._feeds), *self._memory]
        try:
            arrays = {port.name: x.reshape(port.shape_for(envs)) for port, x in zip(ports, given + memory, strict=True)}
            action, *renewed = self._session.run(self._asked, arrays)
        except Exception as error:
            raise InputError(f"{name} fails on a batch of {envs} ({describe(error)}).") from error
        for port, output, x in zip(self._memory, self._asked[1:], renewed, strict=True):
            if np.squeeze(x).shape != tuple(size for size in port.shape_for(envs) if size != 1):
                raise InputError(
                    f"{name} has the input '{port.name}' of shape {shown(port.shape)}, which the output '{output}' of "
                    f"shape {x.shape} cannot renew."
                )
        return [
            action,
            *(x.astype(p.dtype).reshape(p.shape_for(envs)) for p, x in zip(self._memory, renewed, strict=True)),
        ]
