"""Reading an ONNX graph's nodes to learn whether an output is sampled, and which range it lies in."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, inliner, numpy_helper

from rlcore.policies.foreign.actions import Range

UNBOUNDED: Range = (-math.inf, math.inf)
_RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli"}
_SQUASHING = {"Tanh": (-1, 1), "Softsign": (-1, 1), "Sigmoid": (0, 1), "HardSigmoid": (0, 1)}
_MOVING = {"Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand"}
_MOVING |= {"Slice", "Split", "Gather", "Tile", "Dropout"}
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
_ARITHMETIC |= {"Min": np.minimum, "Max": np.maximum}


class OnnxGraph:
    """The nodes of an ONNX file, for static questions about its tensors. The graph is never run here."""

    def __init__(self, path: Path) -> None:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        graph = (inliner.inline_local_functions(model) if model.functions else model).graph
        self._makers = {name: node for node in graph.node for name in node.output if name}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._ranges: dict[str, Range] = {}

    def sampler_of(self, output: str) -> str | None:
        """Return the name of a random operator that the tensor `output` depends on, or None if it is deterministic."""
        waiting, seen = [output], set()
        while waiting:
            if (name := waiting.pop()) in seen or name not in self._makers:
                continue
            seen.add(name)
            for node in _with_inner_nodes(self._makers[name]):
                drops_out = node.op_type == "Dropout" and any(self.range_of(x)[1] for x in node.input[2:] if x)
                if node.op_type in _RANDOM or drops_out:
                    return str(node.op_type)
                waiting += node.input
        return None

    def range_of(self, name: str) -> Range:
        """Return the lowest and highest number that a tensor can hold, by interval arithmetic on the nodes that produce
        it.

        The result is `UNBOUNDED` if those nodes set no limit, or are of a kind that is not analysed.
        """
        if name not in self._ranges:
            self._ranges[name] = self._derive_range(name)
        return self._ranges[name]

    def _derive_range(self, name: str) -> Range:
        if name not in self._makers:
            return _extremes(self._constants[name]) if name in self._constants else UNBOUNDED
        node = self._makers[name]
        kind, inputs = node.op_type, list(node.input)
        attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
        if kind in _SQUASHING:
            return _SQUASHING[kind]
        if kind in _MOVING:
            return self.range_of(inputs[0])
        if kind == "Constant":
            return _extremes(*attributes.values())
        if kind == "Concat":
            lows, highs = zip(*map(self.range_of, inputs), strict=True)
            return min(lows), max(highs)
        if kind == "Clip":  # its limits were attributes before opset 11
            given, low, high = [*inputs, "", ""][:3]
            limits = attributes.get("min", self.range_of(low)[0]), attributes.get("max", self.range_of(high)[1])
            return tuple(np.clip(self.range_of(given), *limits))
        if kind in _ARITHMETIC and len(inputs) == 2:
            first, second = map(self.range_of, inputs)
            if kind == "Div" and second[0] <= 0 <= second[1]:
                return UNBOUNDED
            with np.errstate(all="ignore"):
                corners = _ARITHMETIC[kind].outer(first, second)
            return UNBOUNDED if np.isnan(corners).any() else (corners.min(), corners.max())
        return UNBOUNDED


def _extremes(constant: object) -> Range:
    if isinstance(constant, onnx.TensorProto) and constant.data_location != onnx.TensorProto.EXTERNAL:
        constant = numpy_helper.to_array(constant)
    values = np.asarray(constant)
    return (float(values.min()), float(values.max())) if values.size and values.dtype.kind in "biuf" else UNBOUNDED


def _with_inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yield a node and all nodes nested in it, such as those in the branches of an If or the body of a Loop."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _with_inner_nodes(inner)
