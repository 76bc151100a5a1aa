"""An ONNX file as a policy. docs/evaluating.md says how its inputs and outputs are told apart."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.batch import RawObservation
from rlcore.envs.spaces import flatten, leaves
from rlcore.errors import InputError, describe
from rlcore.foreign.actions import ActionCheck
from rlcore.foreign.telling import Telling
from rlcore.rollout.actors import RawActor
from rlcore.rollout.observer import Spaces
from rlcore.support.plugins import import_extra

_TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "bool": np.bool_}
_NO_ACTION = re.compile(r"(?i)std|var|log_?prob|value")
_DIRECTION = re.compile(r"(?i)(^|_)(in|out|input|output|next|new|prev|last|n|0)(?=_|$)|(?<=^[hc])[0n]$")


def _dtype(port: Any) -> Any:
    name = port.type.removeprefix("tensor(").removesuffix(")")
    return _TYPES.get(name) or np.dtype(name)


def _shape(port: Any) -> tuple[int, ...]:
    """With -1 for a size that is free."""
    return tuple(size if isinstance(size, int) else -1 for size in port.shape)


def _shown(shape: Sequence[int]) -> str:
    return f"({', '.join('batch' if size < 0 else str(size) for size in shape)})"


def _stem(port: Any) -> str:
    return _DIRECTION.sub("", port.name).strip("_").lower()


class OnnxActor(RawActor):
    def __init__(self, path: Path, spaces: Spaces, parameters: Mapping[str, ParameterConfig]) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"Cannot read {path} as ONNX ({describe(error)}).") from error
        self._path, self._space, self._check = path, spaces.observation, ActionCheck(spaces.action, str(path))
        inputs = {port.name: port for port in self._session.get_inputs()}
        self._starts = inputs.pop("episode_starts", None) or inputs.pop("episode_start", None)
        self._told = inputs.pop("parameters", None)
        self._telling = Telling(str(path), self._meanings(parameters) if self._told else {}, parameters)
        if not inputs:
            raise InputError(f"{path} has no input for the observations.")
        self._by_key = isinstance(self._space, Dict) and self._space.keys() <= inputs.keys()
        named = [name for name in inputs if name.lower().startswith("obs")] or list(inputs)
        self._observed = [inputs.pop(name) for name in (self._space if self._by_key else named[:1])]  # type: ignore[union-attr]
        self._pair_states(list(inputs.values()))
        free = [_shape(port).count(-1) == 1 for port in (*self._observed, *self._memory)]
        self._batched = all(free) and all(_shape(port)[0] == -1 for port in self._observed)

    def _meanings(self, parameters: Mapping[str, ParameterConfig]) -> dict[str, dict[str, Any]]:
        """Somebody else's graph is taken to see the config's."""
        metadata = self._session.get_modelmeta().custom_metadata_map
        meanings = json.loads(metadata.get("rlcore.parameter_meanings", "{}"))
        names = json.loads(metadata.get("rlcore.parameter_ranges", "{}")) or parameters
        return {name: meanings.get(name, {}) for name in names}

    def _pair_states(self, memory: list[Any]) -> None:
        """Every other input is recurrent state, which the output of the like name, or else shape, renews."""
        outputs = list(self._session.get_outputs())
        stems = {_stem(port) for port in memory}
        others = [port for port in outputs if _stem(port) not in stems] or outputs
        named = [
            x for x in (*others, *outputs) if x.name.lower().startswith("action") and not _NO_ACTION.search(x.name)
        ]
        action = (named or others)[0]
        outputs.remove(action)
        self._memory, self._asked = memory, [action.name]
        for port in memory:
            size = _shape(port)
            alike = [x for x in outputs if len(x.shape) == len(size) and _shape(x)[-1] in (size[-1], -1)]
            same = [x for x in outputs if _stem(x) == _stem(port)]
            if not same and _stem(port) in ("action", "actions"):
                self._asked.append(action.name)
                continue
            if not (found := same or [x for x in alike if not x.name.lower().startswith("value")]):
                raise InputError(
                    f"{self._path} has the input '{port.name}' of shape {_shown(size)}, which is no observation, "
                    "and no output renews it as recurrent state."
                )
            outputs.remove(found[0])
            self._asked.append(found[0].name)

    def _blank(self, rows: int) -> list[np.ndarray]:
        return [np.zeros([rows if x < 0 else x for x in _shape(port)], _dtype(port)) for port in self._memory]

    def initial_state(self, rows: int) -> Any:
        return self._blank(rows) if self._batched else [self._blank(1) for _ in range(rows)]

    def act(
        self, seen: RawObservation, values: np.ndarray, first: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        feed = self._observations(seen.observations, len(first))
        feed += [(port, x) for port, x in ((self._told, self._telling(values)), (self._starts, first)) if port]
        if self._batched:
            for port, memory in zip(self._memory, state, strict=True):
                np.moveaxis(memory, _shape(port).index(-1), 0)[first] = 0
            actions, *state = self._run(feed, state, len(first))
            return self._check(actions, len(first)), state
        # A graph with a fixed batch of one, as most exporters for robots write, is run row by row.
        results = [
            self._run([(port, x[row]) for port, x in feed], self._blank(1) if first[row] else state[row], 1)
            for row in range(len(first))
        ]
        return self._check([np.ravel(x[0]) for x in results], len(first)), [x[1:] for x in results]

    def _observations(self, batch: Any, rows: int) -> list[tuple[Any, np.ndarray]]:
        spaces = list(self._space.items()) if isinstance(self._space, Dict) and self._by_key else [(None, self._space)]
        feed = []
        for port, (key, space) in zip(self._observed, spaces, strict=True):
            given, wanted = batch if key is None else batch[key], math.prod(x for x in _shape(port) if x > 0)
            if len(theirs := _shape(port)[-len(space.shape or ()) :]) > 1 and len(space.shape or ()) > 1:
                if len(theirs) == 3 and theirs != space.shape and theirs == np.moveaxis(given, -1, 1).shape[1:]:
                    given = np.moveaxis(given, -1, 1)  # an image, for a network that has its channels first
                elif min(theirs) > 1 and theirs != space.shape:
                    wanted = -1
            raw = np.hstack([np.reshape(part, (rows, -1)) for _, part in leaves(space, given)])
            if raw.shape[1] != wanted and (raw := flatten(space, given)).shape[1] != wanted:  # discrete parts one-hot
                raise InputError(
                    f"{self._path} takes '{port.name}' of shape {_shown(_shape(port))}, but the environment's "
                    f"observations have {_shown((-1, *(space.shape or raw.shape[1:])))}."
                )
            feed.append((port, raw))
        return feed

    def _run(self, feed: list[tuple[Any, np.ndarray]], memory: list[np.ndarray], rows: int) -> list[np.ndarray]:
        try:
            arrays = {
                port.name: np.asarray(x, _dtype(port)).reshape([rows if n < 0 else n for n in _shape(port)])
                for port, x in feed
            }
            states = {port.name: x for port, x in zip(self._memory, memory, strict=True)}
            return list(self._session.run(self._asked, arrays | states))
        except Exception as error:
            raise InputError(f"{self._path} fails on a batch of {rows} ({describe(error)}).") from error
