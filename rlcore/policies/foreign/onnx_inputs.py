"""Filling an ONNX graph's inputs from the observations, parameters and masks of each step."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

from rlcore.envs.spaces import choices, flatten, leaves
from rlcore.errors import InputError, suggest
from rlcore.policies.foreign.actions import required_mask
from rlcore.policies.foreign.environment import Environment
from rlcore.policies.foreign.parameter_mapping import ParameterMapping
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.observer import PolicyInput

_TYPES = {"float": np.float32, "double": np.float64}


class Port(NamedTuple):
    """The name, shape and type of one input of an ONNX graph."""

    name: str
    shape: tuple[int, ...]
    """The shape, with -1 for a size that the graph leaves free, such as the batch."""
    dtype: np.dtype

    @classmethod
    def of(cls, node: Any) -> "Port":
        """Return the port that an input of an onnxruntime session describes."""
        kind = node.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) else -1 for size in node.shape)
        return cls(node.name, shape, np.dtype(_TYPES.get(kind, kind)))

    @property
    def width(self) -> int:
        """The number of values that the input takes for one environment."""
        return math.prod(size for size in self.shape if size >= 0)

    def shape_for(self, envs: int) -> list[int]:
        """Return the input's shape for a batch of `envs` environments."""
        return [envs if size < 0 else size for size in self.shape]


Reader = Callable[[PolicyInput], np.ndarray]
"""A function that takes one part of an input from the view, as an array of shape (envs, values)."""


def shown(shape: Sequence[int]) -> str:
    """Return a shape as text for an error message, with `batch` for each free size."""
    return f"({', '.join('batch' if size < 0 else str(size) for size in shape)})"


class InputFeed:
    """A callable that builds one input of an ONNX graph from the view, as an array of shape (envs, port.width).

    `source` says what the input gets. It is one part, such as `observation.goal`, `parameters.mass` or the constant
    `0.5`, or several parts joined by colons. The constructor raises InputError if their total width is not the input's.
    """

    def __init__(
        self,
        port: Port,
        source: str,
        reference: PolicyReference,
        environment: Environment,
        meanings: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """Parse `source`. `meanings` lists the parameters that the source `parameters` stands for, in order."""
        self.port, self._reference, self._environment, self._meanings = port, reference, environment, meanings
        self._spaces = _observation_parts(environment.spaces.observation)
        self._is_alone = ":" not in source
        self.reads_parameters = any(part.partition(".")[0] == "parameters" for part in source.split(":"))
        widths, self._readers = zip(*map(self._part, source.split(":")), strict=True)
        if sum(widths) != port.width:
            space = self._spaces.get(source)
            given = "the environment's observations have" if space is not None else f"{source} has"
            raise InputError(
                f"{reference.name} takes '{port.name}' of shape {shown(port.shape)}, but {given} "
                f"{shown((-1, *(getattr(space, 'shape', None) or [sum(widths)])))}."
            )

    def __call__(self, view: PolicyInput) -> np.ndarray:
        return np.hstack([read(view) for read in self._readers]).astype(self.port.dtype, copy=False)

    def _part(self, source: str) -> tuple[int, Reader]:
        """Return the width of one part of the source, and the function that reads it."""
        ours = self._environment.parameters
        if source in self._spaces:
            return self._observation(source)
        if source == "episode_start":
            return 1, lambda view: view.first[:, None]
        if source == "action_mask":
            width = int(choices(self._environment.spaces.action).sum())
            return width, lambda view: self._mask(view, width)
        if source == "parameters":
            mapping = ParameterMapping(self._reference.name, self._meanings, ours)
            return len(self._meanings), lambda view: mapping(_parameters(view))
        columns = {f"parameters.{name}": column for column, name in enumerate(ours)}
        if source in columns:
            return 1, lambda view: _parameters(view)[:, [columns[source]]]
        try:
            number, width = float(source), self.port.width if self._is_alone else 1
        except ValueError:
            known = [*self._spaces, *columns, "episode_start", "action_mask"]
            raise InputError(
                f"--policy {self._reference}: '{source}' is neither a number, an output of the graph nor something "
                f"that the environment gives. {suggest(source, known)}"
            ) from None
        return width, lambda view: np.full((len(view.first), width), number)

    def _mask(self, view: PolicyInput, width: int) -> np.ndarray:
        mask = required_mask(view.action_mask, self._reference)
        return np.ones((len(view.first), width)) if mask is None else mask

    def _observation(self, source: str) -> tuple[int, Reader]:
        """Return the width and the reader of an observation or one of its parts, in the layout that the input's shape
        asks for.

        The width is 0 if the input has the same values in another arrangement, so that the caller refuses it.
        """
        space, key = self._spaces[source], source.partition(".")[2]
        shape, theirs = space.shape or (), self.port.shape[-len(space.shape or ()) :]

        def batch(view: PolicyInput) -> Any:
            whole = view.observations
            return whole[int(key) if isinstance(whole, tuple) else key] if key else whole

        if self._is_alone and len(shape) > 1 and len(theirs) > 1 and theirs != shape:
            if len(shape) == 3 and theirs == (shape[-1], *shape[:-1]):  # an image, for a network with channels first
                return math.prod(shape), lambda view: np.moveaxis(batch(view), -1, 1).reshape(len(view.first), -1)
            if min(theirs) > 1:  # the same numbers in another arrangement would be scrambled
                return 0, batch
        parts = [leaf for leaf, _ in leaves(space)]
        raw = sum(math.prod(leaf.shape or ()) for leaf in parts)
        one_hot = sum(int(choices(leaf).sum()) or math.prod(leaf.shape or ()) for leaf in parts)
        if self._is_alone and raw != self.port.width == one_hot:
            return one_hot, lambda view: flatten(space, batch(view))
        return raw, lambda view: np.hstack(
            [np.reshape(x, (len(view.first), -1)) for _, x in leaves(space, batch(view))]
        )


def _parameters(view: PolicyInput) -> np.ndarray:
    assert view.parameters is not None, "an actor that sees parameters is always given them"
    return view.parameters


def _observation_parts(space: Space) -> dict[str, Space]:
    """Return the space of the whole observation, and of each part of a Dict or Tuple, by its name as a source."""
    parts = space.items() if isinstance(space, Dict) else enumerate(space) if isinstance(space, Tuple) else ()
    return {"observation": space} | {f"observation.{key}": part for key, part in parts}
