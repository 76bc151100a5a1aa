"""Work with Gymnasium spaces: store them as JSON, flatten their batches, and map a network's outputs to actions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple, flatdim

from rlcore.envs.batch import Observations
from rlcore.errors import InputError, NonFiniteError
from rlcore.support.jit import kernel

NO_BOUND = 1e18
"""A bound of at least this size counts as missing, since environments write the largest float32 or int64 for none."""
DIVERGED = "The learner diverged: its actions became non-finite. Lower its learning rate or the rewards' scale."


def space_to_json(space: Space) -> dict[str, Any]:
    """Return a space as JSON data that `space_from_json` reads. An unsupported space raises `InputError`."""
    match space:
        case Box():
            # As text, because JSON has no infinity.
            low, high = ([str(x) for x in _unless_uniform(end)] for end in (space.low, space.high))
            return {"type": "Box", "shape": space.shape, "dtype": str(space.dtype), "low": low, "high": high}
        case Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)} | _unusual_dtype(space)
        case MultiDiscrete():
            return {
                "type": "MultiDiscrete",
                "nvec": space.nvec.tolist(),
                "start": space.start.tolist(),
            } | _unusual_dtype(space)
        case MultiBinary():
            return {"type": "MultiBinary", "shape": space.shape}
        case Text():
            return {"type": "Text", "max_length": space.max_length, "charset": space.characters}
        case Dict():
            return {"type": "Dict", "spaces": [[key, space_to_json(part)] for key, part in space.items()]}
        case Tuple():
            return {"type": "Tuple", "spaces": [space_to_json(part) for part in space]}
    raise InputError(
        f"The space {space} is not supported. Wrap the environment so that it uses "
        "Box, Discrete, MultiDiscrete, MultiBinary, Dict, Tuple or Text."
    )


def _unusual_dtype(space: Space) -> dict[str, str]:
    return {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}


def _unless_uniform(array: np.ndarray) -> list[float]:
    flat = array.ravel().astype(float)
    return (flat[:1] if (flat == flat[:1]).all() else flat).tolist()


def _read_bounds(texts: list[str], dtype: np.dtype) -> np.ndarray:
    bounds = np.array(texts, float)
    # As a float, the largest 64-bit integer rounds up and would overflow.
    return (bounds.clip(-(2**62), 2**62) if dtype.kind in "iu" else bounds).astype(dtype)


def space_from_json(data: dict[str, Any]) -> Space:
    """Return the space that `space_to_json` turned into `data`."""
    typed = {"dtype": np.dtype(data["dtype"]).type} if "dtype" in data else {}
    match data["type"]:
        case "Box":
            shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
            low, high = (np.resize(_read_bounds(data[end], dtype), shape) for end in ("low", "high"))
            return Box(low, high, shape, dtype.type)
        case "Discrete":
            return Discrete(data["n"], start=data["start"], **typed)
        case "MultiDiscrete":
            return MultiDiscrete(data["nvec"], start=data["start"], **typed)
        case "MultiBinary":
            return MultiBinary(data["shape"])
        case "Text":
            return Text(data["max_length"], charset=data["charset"])
        case "Dict":
            return Dict([(key, space_from_json(part)) for key, part in data["spaces"]])
        case "Tuple":
            return Tuple([space_from_json(part) for part in data["spaces"]])
    raise ValueError(f"unknown space type {data['type']!r}")


def layout(space: Space) -> Any:
    """Return a comparable description of what each column of the flattened space means.

    Two spaces with equal layouts can feed the same network. Bounds are left out, since randomized physics can move
    them.
    """
    if isinstance(space, Dict):
        return [(key, layout(part)) for key, part in space.items()]
    if isinstance(space, Tuple):
        return [layout(part) for part in space]
    return isinstance(space, Text), space.shape, choices(space).tolist(), np.ravel(getattr(space, "start", [])).tolist()


def stack(space: Space, items: Sequence[Any]) -> Observations:
    """Return a list of single observations from `space` as one batch, with the environment index first."""
    match space:
        case Dict():
            return {key: stack(part, [item[key] for item in items]) for key, part in space.items()}
        case Tuple():
            return tuple(stack(part, [item[i] for item in items]) for i, part in enumerate(space))
        case Text():
            return np.array(items, object)
    return np.array(items, space.dtype).reshape(len(items), *(space.shape or ()))


def map_observations(function: Callable[..., Any], *batches: Observations) -> Observations:
    """Apply `function` to the matching arrays of several batches from one space, and keep their dicts and tuples."""
    if isinstance(batches[0], dict):
        return {key: map_observations(function, *(batch[key] for batch in batches)) for key in batches[0]}
    if isinstance(batches[0], tuple):
        return tuple(map_observations(function, *parts) for parts in zip(*batches, strict=True))
    return function(*batches)


def concatenate(batches: Sequence[Observations]) -> Observations:
    """Join several batches of observations along the environment axis."""
    return map_observations(lambda *arrays: np.concatenate(arrays), *batches)


def flatten(space: Space, batch: Observations) -> np.ndarray:
    """Return a batch of observations as (envs, features) float32, with discrete parts encoded one-hot.

    The parts of a Dict or Tuple are laid side by side in the order of the space. Text is not flattened, and is returned
    as (envs,) objects.
    """
    match space:
        case Box() | MultiBinary():
            return np.ascontiguousarray(batch, np.float32).reshape(len(batch), math.prod(space.shape))
        case Discrete() | MultiDiscrete():
            sizes = choices(space)
            indices = (np.asarray(batch, np.int64) - space.start).reshape(len(batch), -1)
            if ((indices < 0) | (indices >= sizes)).any():
                raise InputError(f"A value lies outside its space, {space}.")
            one_hot = np.zeros((len(indices), sizes.sum()), np.float32)
            np.put_along_axis(one_hot, indices + sizes.cumsum() - sizes, 1.0, axis=1)
            return one_hot
        case Dict():
            return np.hstack([flatten(part, batch[key]) for key, part in space.items()])
        case Tuple():
            return np.hstack([flatten(part, item) for part, item in zip(space, batch, strict=True)])
    return np.asarray(batch, object)


def unflatten(space: Space, features: np.ndarray) -> Observations:
    """Undo `flatten` for a Box or for nested Dicts of Boxes. `features` is (envs, features), and is copied."""
    if not isinstance(space, Dict):
        return features.reshape(len(features), *(space.shape or ())).astype(space.dtype)
    columns = np.split(features, np.cumsum([flatdim(part) for part in space.values()])[:-1], axis=1)
    return {key: unflatten(part, own) for (key, part), own in zip(space.items(), columns, strict=True)}


def choices(space: Space) -> np.ndarray:
    """Return the number of choices of each entry of a Discrete or MultiDiscrete space, or an empty array for others."""
    if isinstance(space, Discrete):
        return np.array([space.n], np.int64)
    return space.nvec.ravel().astype(np.int64) if isinstance(space, MultiDiscrete) else np.zeros(0, np.int64)


@kernel
def stretch(
    actions: np.ndarray, scale: np.ndarray, centre: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return `actions * scale + centre`, clipped. `actions` has shape (envs, size), and the others (size,)."""
    return np.minimum(np.maximum(actions * scale + centre, low), high)


class ZeroCentredBox(Box):
    """The action space of a run of format 1, in which a policy's output of 0 means 0 wherever a bound is missing."""


class ActionMap:
    """A map from a network's outputs to actions in the environment's own units, type and shape.

    A network gives continuous actions as (envs, size), with -1 and 1 standing for the bounds of the space. They are
    scaled, clipped to the bounds, and rounded if the space holds integers. An action without bounds is not scaled. With
    only one bound, the other end of the scale is placed twice that bound's magnitude away, and at least 2. A network
    gives discrete actions as (envs, size) indices that count from 0.

    ```python
    to_env = ActionMap(Box(0, 10, (1,)))
    to_env(np.array([[-1.0], [0.0], [3.0]]))  # [[0], [5], [10]]
    ```
    """

    def __init__(self, space: Space) -> None:
        if not isinstance(space, Box | Discrete | MultiDiscrete):
            raise InputError(f"Actions must be Box, Discrete or MultiDiscrete, not {space}. Wrap the environment.")
        self.choices, self.continuous = choices(space), isinstance(space, Box)
        self.shape, self._dtype = space.shape or (), np.dtype(space.dtype)
        self.rounded = self.continuous and self._dtype.kind != "f"
        self.bounded = isinstance(space, Box) and bool((np.abs([space.low, space.high], dtype=float) < NO_BOUND).all())
        if isinstance(space, Box):
            self.low, self.high = space.low.ravel().astype(float), space.high.ravel().astype(float)
            low, high = self._working_range(zero_centred=isinstance(space, ZeroCentredBox))
            self.centre, self.scale = (high + low) / 2, (high - low) / 2
            self.size = self.outputs = len(low)
            bounds = [self.scale, self.centre, self.low, self.high]
        else:
            self.start = np.ravel(getattr(space, "start", 0))
            self.size, self.outputs = len(self.choices), int(self.choices.sum())
            bounds = [self.start]
        self.bounds = np.array(bounds, float)
        """For kernels, `scale`, `centre`, `low` and `high` as (4, size), or for discrete actions `start` as (1, size).
        """

    def _working_range(self, zero_centred: bool) -> tuple[np.ndarray, np.ndarray]:
        has_low, has_high = self.low > -NO_BOUND, self.high < NO_BOUND
        if zero_centred:
            has_low = has_high = np.isfinite(self.low) & has_high
        low, high = np.where(has_low, self.low, -1), np.where(has_high, self.high, 1)
        return (
            np.where(has_high & ~has_low, high - 2 * np.maximum(np.abs(high), 1), low),
            np.where(has_low & ~has_high, low + 2 * np.maximum(np.abs(low), 1), high),
        )

    def __call__(self, actions: np.ndarray) -> np.ndarray:
        """Return a network's actions, of shape (envs, size), as the environment's, of shape (envs, *space.shape)."""
        if self.continuous:
            return self.cast(stretch(actions, self.scale, self.centre, self.low, self.high))
        return self.cast(actions + self.start)

    def cast(self, actions: np.ndarray) -> np.ndarray:
        """Give actions that are already in the environment's units its type and shape. NaN raises `NonFiniteError`."""
        if self.continuous and math.isnan(actions.sum()):
            raise NonFiniteError(DIVERGED)
        return (np.rint(actions) if self.rounded else actions).astype(self._dtype, copy=False).reshape(-1, *self.shape)


def leaves(space: Space, batch: Any = None) -> list[tuple[Any, Any]]:
    """Return the simple spaces inside nested Dicts and Tuples, in the order in which they are flattened.

    Each space is paired with its array in `batch`, or with None if no batch is given.
    """
    if not isinstance(space, Dict | Tuple):
        return [(space, batch)]
    keys: Any = space.keys() if isinstance(space, Dict) else range(len(space))
    return [leaf for key in keys for leaf in leaves(space[key], batch and batch[key])]
