"""Building the ONNX graph of a `PolicySpec`. docs/policy-formats.md describes the graph's inputs and outputs."""

import io
import warnings
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from rlcore.errors import InputError, describe
from rlcore.policies.network import Dense, Recurrent
from rlcore.policies.spec import Encoding, PolicySpec, Scaling

OPSET = 17
IR_VERSION = 8  # the oldest that has this opset, for the sake of old runtimes
INSIDE = "policy/"
"""The prefix of the policy's own inputs and outputs in a graph that adapts it to a robot."""

Port = onnx.ValueInfoProto


class Graph:
    """An ONNX graph under construction. Its methods take and return the names of (batch, ...) tensors."""

    def __init__(self, prefix: str = "") -> None:
        """`prefix` goes before the names of the policy's inputs and outputs, if a larger graph is to hold them."""
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._inner_ports: list[Port] = []

    def add(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, list(inputs), [output], **attributes))
        return output

    def constant(self, array: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(array, dtype), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def reshape(self, x: str, shape: tuple[int, ...], output: str = "") -> str:
        return self.add("Reshape", x, self.constant([-1, *shape], np.int64), output=output)

    def columns(self, x: str, indices: ArrayLike, output: str = "") -> str:
        return self.add("Gather", x, self.constant(indices, np.int64), axis=1, output=output)

    def clip(self, x: str, low: ArrayLike, high: ArrayLike) -> str:
        return self.add("Min", self.add("Max", x, self.constant(low)), self.constant(high))

    def is_nonzero(self, x: str) -> str:
        """Return 1 for each row of `x` that has an entry other than 0, and else 0, with shape (batch, 1)."""
        return self.add("Sign", self.add("ReduceMax", self.add("Abs", x), axes=[1]))

    def encode(self, x: str, encoding: Encoding) -> str:
        numbers = self.columns(self.reshape(x, (int(np.prod(encoding.shape)),)), encoding.columns)
        if not encoding.one_hot.any():
            return numbers
        chosen = self.add("Cast", self.add("Equal", numbers, self.constant(encoding.choice)), to=TensorProto.FLOAT)
        return self.add("Where", self.constant(encoding.one_hot, bool), chosen, numbers)

    def scale(self, x: str, scaling: Scaling) -> str:
        scaled = self.add("Mul", self.add("Sub", x, self.constant(scaling.centre)), self.constant(scaling.factor))
        return self.clip(scaled, -scaling.limit, scaling.limit) if np.isfinite(scaling.limit) else scaled

    def history_differences(self, x: str, columns: np.ndarray, width: int) -> str:
        """Replace each earlier observation in `x` by its difference from the next newer one, unless it is blank."""
        older, newer = self.columns(x, columns[1:]), self.columns(x, columns[:-1])
        present = self.add("Sign", self.add("ReduceMax", self.add("Abs", older), axes=[2]))
        steps = self.reshape(self.add("Mul", self.add("Sub", newer, older), present), (columns[1:].size,))
        order = np.arange(width)
        order[columns[1:].ravel()] = width + np.arange(columns[1:].size)
        return self.columns(self.add("Concat", x, steps, axis=1), order)

    def traced(self, x: str, module: Any, width: int, name: str) -> str:
        """Apply a torch module to `x` by tracing it, with `name` as the prefix of its nodes."""
        graph = onnx.compose.add_prefix(_traced(module, width), f"{name}/").graph
        self.add("Identity", x, output=f"{name}/inputs")
        self.nodes += graph.node
        self.constants += graph.initializer
        return f"{name}/outputs"

    def dense(self, x: str, layer: Dense) -> str:
        x = self.add("Gemm", x, self.constant(layer.weight), self.constant(layer.bias), transB=1)
        return self.add(layer.activation.capitalize(), x) if layer.activation else x

    def remember(self, x: str, memory: Recurrent) -> str:
        """Add one recurrent step from the graph's input `memory` to its output `next_memory`, and return the layer's
        output.
        """

        def part(whole: str, place: int) -> str:
            return self.columns(whole, place * memory.units + np.arange(memory.units))

        before = part(f"{self.prefix}memory", 0)
        fresh, recalled = self.dense(x, memory.from_inputs), self.dense(before, memory.from_state)
        both = self.add("Add", fresh, recalled)
        gates = self.add("Sigmoid", both)
        if memory.kind == "gru":
            new = self.add("Tanh", self.add("Add", part(fresh, 2), self.add("Mul", part(gates, 0), part(recalled, 2))))
            kept = self.add("Mul", part(gates, 1), self.add("Sub", before, new))
            return self.add("Add", new, kept, output=f"{self.prefix}next_memory")
        new = self.add("Mul", part(gates, 0), self.add("Tanh", part(both, 2)))
        cell = self.add("Add", self.add("Mul", part(gates, 1), part(f"{self.prefix}memory", 1)), new)
        output = self.add("Mul", part(gates, 3), self.add("Tanh", cell))
        self.add("Concat", output, cell, axis=1, output=f"{self.prefix}next_memory")
        return output

    def network(self, x: str, spec: PolicySpec) -> str:
        width = spec.inputs
        if spec.encoder:
            x, width = self.traced(x, spec.encoder, width, "encoder"), spec.encoder.outputs
        if spec.memory:
            x, width = self.add("Concat", x, self.remember(x, spec.memory), axis=1), width + spec.memory.units
        if not isinstance(spec.layers, tuple):
            return self.traced(x, spec.layers, width, "network")
        for layer in spec.layers:
            x = self.dense(x, layer)
        return x

    def actions(self, outputs: str, spec: PolicySpec) -> str:
        """Turn the network's outputs into greedy actions in the environment's units, as `ActionMap` does."""
        layout = spec.action_map
        if not layout.continuous:
            parts = np.split(np.arange(layout.outputs), layout.choices.cumsum()[:-1])
            picks = [self.add("ArgMax", self.columns(outputs, part), axis=1) for part in parts]
            return self.add("Add", self.add("Concat", *picks, axis=1), self.constant(layout.start, np.int64))
        stretched = self.add("Add", self.add("Mul", outputs, self.constant(layout.scale)), self.constant(layout.centre))
        clipped = self.clip(stretched, layout.low, layout.high)
        return self.add("Cast", self.add("Round", clipped), to=TensorProto.INT64) if layout.rounded else clipped

    def policy(self, spec: PolicySpec, takes_masks: bool = False) -> tuple[list[Port], list[Port]]:
        """Add the whole policy, and return the tensors that it reads and those that it gives."""
        observations, history, parameters, masks, actions = (
            self.prefix + name for name in ("observations", "history", "parameters", "action_masks", "actions")
        )
        inputs, parts = [tensor(observations, spec.observation.shape)], [self.encode(observations, spec.observation)]
        if spec.history_width:
            inputs.append(tensor(history, (spec.history_width,)))
            parts.append(history)
        if spec.parameters:
            inputs.append(tensor(parameters, spec.parameters.centre.shape))
            parts.append(self.scale(parameters, spec.parameters))
        joined = self.add("Concat", *parts, axis=1)
        if spec.history_columns is not None:
            joined = self.history_differences(joined, spec.history_columns, spec.inputs)
        scores = self.network(self.scale(joined, spec.normaliser) if spec.normaliser else joined, spec)
        if takes_masks:
            inputs.append(tensor(masks, (spec.action_map.outputs,)))
            scores = self.add("Where", self.add("Greater", masks, self.constant(0)), scores, self.constant(-np.inf))
        self.reshape(self.actions(scores, spec), spec.action.shape, output=actions)
        whole_numbers = spec.action_map.rounded or not spec.action_map.continuous
        outputs = [tensor(actions, spec.action.shape, TensorProto.INT64 if whole_numbers else TensorProto.FLOAT)]
        if spec.history_width:
            taken = self.encode(self.add("Cast", actions, to=TensorProto.FLOAT), spec.action)
            longer = self.add("Concat", parts[0], taken, history, axis=1)
            pushed = self.columns(longer, np.arange(spec.history_width), f"{self.prefix}next_history")
            outputs.append(tensor(pushed, (spec.history_width,)))
        if spec.memory:
            inputs.append(tensor(f"{self.prefix}memory", (spec.memory.state_size,)))
            outputs.append(tensor(f"{self.prefix}next_memory", (spec.memory.state_size,)))
        self._inner_ports = [*inputs, *outputs] if self.prefix else []  # by which `diagnose` finds the policy
        return inputs, outputs

    def model(self, inputs: list[Port], outputs: list[Port]) -> onnx.ModelProto:
        """Return the finished graph as a model."""
        whole = helper.make_graph(self.nodes, "policy", inputs, outputs, self.constants, value_info=self._inner_ports)
        return helper.make_model(
            whole, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="rlcore"
        )


def onnx_model(spec: PolicySpec, takes_masks: bool = False) -> onnx.ModelProto:
    """Return the ONNX model that maps a batch of raw observations to greedy actions.

    With `takes_masks`, it has an input `action_masks` of shape (batch, choices), and only takes choices whose entry is
    above 0.
    """
    graph = Graph()
    return graph.model(*graph.policy(spec, takes_masks))


def tensor(name: str, shape: tuple[int, ...], kind: int = TensorProto.FLOAT, batch: int | str = "batch") -> Port:
    """Return the declaration of an input or an output that has `shape` for each member of a batch."""
    return helper.make_tensor_value_info(name, kind, [batch, *map(int, shape)])


def _traced(module: Any, inputs: int) -> onnx.ModelProto:
    """Return the ONNX trace of a torch module that takes a tensor of shape (batch, inputs)."""
    import torch

    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module.eval(),
                (torch.zeros(2, inputs),),
                file,  # type: ignore[arg-type]
                input_names=["inputs"],
                output_names=["outputs"],
                dynamic_axes={"inputs": {0: "batch"}, "outputs": {0: "batch"}},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:
        raise InputError(f"This policy's network cannot be exported to ONNX ({describe(error)}).") from error
    return onnx.load_from_string(file.getvalue())
