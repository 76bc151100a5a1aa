"""Read arrays and Gymnasium spaces out of an untrusted pickle, without running any code that the pickle names.

Every class and function in the pickle is replaced by an inert `StandIn`. The functions here rebuild the few kinds of
object that rlcore needs from what those stand-ins recorded.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete


class StandIn:
    """A placeholder for a pickled object, which only records its constructor's `arguments` and its `state`."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return type(name, (StandIn,), {"__module__": module})


def load_inertly(content: bytes) -> Any:
    """Unpickle `content` into plain data and `StandIn` objects. Nothing that it names is imported or called."""
    return _InertUnpickler(io.BytesIO(content)).load()


def space_of(node: Any) -> Space:
    """Return the Gymnasium space for which the stand-in `node` stands."""
    state = node.state
    match type(node).__name__:
        case "Box":
            return Box(array_of(state["low"]), array_of(state["high"]), dtype=_dtype(state["dtype"]).type)
        case "Discrete":
            return Discrete(plain_of(state["n"]), start=plain_of(state.get("start", 0)))
        case "MultiDiscrete":
            return MultiDiscrete(array_of(state["nvec"]), start=array_of(state["start"]) if "start" in state else None)
        case "Dict":
            return Dict([(key, space_of(part)) for key, part in state["spaces"].items()])
    return MultiBinary(plain_of(state["_shape"]))


def _dtype(node: Any) -> np.dtype:
    dtype = np.dtype(node.state[1] + node.arguments[0])
    if dtype.kind not in "biuf":
        raise TypeError(f"{dtype} is not numeric")
    return dtype


def array_of(node: Any) -> np.ndarray:
    """Return the numeric NumPy array for which the stand-in `node` stands."""
    if type(node).__name__ == "scalar":
        return np.array(plain_of(node))
    if type(node).__name__ == "_frombuffer":  # from protocol 5 on
        data, dtype, shape, order = node.arguments[:4]
    else:
        _, shape, dtype, fortran, data = node.state
        order = "F" if fortran else "C"
    return np.frombuffer(data, _dtype(dtype)).reshape(shape, order=order)


def plain_of(value: Any) -> Any:
    """Return an unpickled setting as JSON data. Anything but numbers, text, None and lists of them raises an error."""
    if isinstance(value, StandIn):
        return np.frombuffer(value.arguments[1], _dtype(value.arguments[0])).item()
    if isinstance(value, list | tuple):
        return [plain_of(item) for item in value]
    if not isinstance(value, int | float | str | None):
        raise TypeError(f"a setting holds a {type(value).__name__}")
    return value
