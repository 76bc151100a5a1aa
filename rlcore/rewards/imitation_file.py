"""Reads the `imitation` library's pickled reward nets without importing that library or running any code they name.

Torch's restricted unpickler gets an inert stand-in class for every name on a fixed list. The resulting tree of
stand-ins is then translated into the description and arrays of rlcore's own format.
"""

import pickle
import re
import threading
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from rlcore.envs.spaces import space_to_json
from rlcore.envs.stand_ins import StandIn, plain_of, space_of
from rlcore.errors import InputError, describe
from rlcore.rewards.layers import TORCH_LAYERS
from rlcore.support.tensor_file import Arrays

MAX_MODULES = 10_000

_NETS = (
    "AddSTDRewardWrapper BasicPotentialCNN BasicPotentialMLP BasicRewardNet BasicShapedRewardNet "
    "CnnRewardNet NormalizedRewardNet RewardEnsemble ShapedRewardNet"
)
_SPACES = "box.Box discrete.Discrete multi_discrete.MultiDiscrete multi_binary.MultiBinary"
_GENERATORS = (
    "_pcg64.PCG64 _pickle.__bit_generator_ctor _pickle.__generator_ctor "
    "bit_generator.SeedSequence bit_generator.__pyx_unpickle_SeedSequence"
)
_ALLOWED = {
    "imitation.rewards.reward_nets": _NETS,
    "imitation.algorithms.adversarial.gail": "RewardNetFromDiscriminatorLogit",
    "imitation.util.networks": "EMANorm RunningNorm SqueezeLayer",
    "gymnasium.spaces": _SPACES,
    "numpy": "dtype ndarray",
    "numpy.core.multiarray": "_reconstruct scalar",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy.random": _GENERATORS,
    "torch.nn.modules": " ".join([*TORCH_LAYERS, "container.ModuleList", "container.Sequential"]),
}
_LAYER_ARGUMENTS = {name.partition(".")[2]: arguments for name, arguments in TORCH_LAYERS.items()} | {
    "RunningNorm": ("eps",),
    "EMANorm": ("eps", "decay"),
    "SqueezeLayer": (),
}
_PARTS = "state", "action", "next_state", "done"


_STAND_INS: list[Any] = [
    (type(name.rpartition(".")[2], (StandIn,), {}), f"{package}.{name}")
    for package, names in _ALLOWED.items()
    for name in names.split()
]
_lock = threading.Lock()  # torch's allow-list belongs to the whole process


def read_imitation(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """Read a reward net that `imitation` saved with `torch.save`, and return its weights and its description.

    The description is that of `files.SavedNet`. Raises `InputError` if the file is damaged, or names a class that is
    not on the allowed list.
    """
    try:
        with _lock, torch.serialization.safe_globals(_STAND_INS), warnings.catch_warnings(action="ignore"):
            root = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
            raise InputError(
                f"{path} names {name[1]}, which is not on rlcore's list of reward-net classes. Nothing from "
                "the file was run. Rebuild the net from imitation's standard classes, or register a loader."
            ) from error
        raise InputError(f"{path} is cut short, damaged or not a reward net. Copy or save it again.") from error
    if isinstance(root, dict):
        raise InputError(
            f"{path} is a bare state dict, which does not say how the net is built. "
            "Save the whole module: torch.save(reward_net, path)."
        )
    try:
        translator = _Translator()
        net = translator.net(root, "")
        spaces = {key: space_to_json(space_of(root.state[key])) for key in ("observation_space", "action_space")}
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not one of imitation's reward nets ({describe(error)}).") from error
    return translator.arrays, spaces | {"net": net}


class _Translator:
    """Walks an unpickled tree of stand-ins, returning descriptions for `build_net` and collecting the weights."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self._modules_seen = 0

    def net(self, node: Any, prefix: str) -> dict[str, Any]:
        kind, state = self._visit(node), node.state
        children = state["_modules"]
        if kind in ("BasicRewardNet", "CnnRewardNet"):
            uses = [part for part in _PARTS if state[f"use_{part}"]]
            return self._leaf(node, prefix, uses, _scale(state))
        if kind == "RewardEnsemble":
            members = children["members"].state["_modules"].values()
            return {"net": "Ensemble", "members": [self.net(x, f"{prefix}members.{i}.") for i, x in enumerate(members)]}
        base = {"base": self.net(children.get("_base") or children["base"], f"{prefix}base.")}
        match kind:
            case "ShapedRewardNet" | "BasicShapedRewardNet":
                potential = self._leaf(children["potential"], f"{prefix}potential.", ["state"], _scale(state))
                return {"net": "Shaped", "potential": potential, "discount": plain_of(state["discount_factor"])} | base
            case "NormalizedRewardNet":
                norm = self._layer(children["normalize_output_layer"], f"{prefix}norm.")
                return {"net": "Normalized", "norm": norm} | base
            case "AddSTDRewardWrapper":
                return {"net": "AddStd", "alpha": plain_of(state["default_alpha"])} | base
            case "RewardNetFromDiscriminatorLogit":
                return {"net": "Gail"} | base
        raise TypeError(f"{kind} is not a reward net")

    def _leaf(self, node: Any, prefix: str, uses: list[str], scale: float) -> dict[str, Any]:
        """Describe an MLP or convolutional net or potential. `node` is a Sequential, or a module that wraps one."""
        (sequence,) = [node] if self._visit(node) == "Sequential" else node.state["_modules"].values()
        modules = sequence.state["_modules"].values()
        layers = [self._layer(layer, f"{prefix}layers.{index}.") for index, layer in enumerate(modules)]
        shape = (
            {"net": "Cnn", "channels_last": node.state["hwc_format"]}
            if "hwc_format" in node.state
            else {"net": "Basic"}
        )
        return shape | {"layers": layers, "uses": uses, "scale": scale}

    def _layer(self, node: Any, prefix: str) -> dict[str, Any]:
        kind, state = self._visit(node), node.state
        tensors = {name: x for name, x in {**state["_parameters"], **state["_buffers"]}.items() if x is not None}
        self.arrays |= {prefix + name: tensor.detach().numpy() for name, tensor in tensors.items()}
        description = {"layer": kind} | {
            name: plain_of(state[name]) for name in _LAYER_ARGUMENTS[kind] if name in state
        }
        if kind in ("RunningNorm", "EMANorm"):
            description["size"] = len(tensors["running_mean"])
        if kind in ("Linear", "Conv2d") and "bias" not in tensors:
            description["bias"] = False
        return description

    def _visit(self, node: Any) -> str:
        # Pickles can share nodes, so a small file could describe a vast tree.
        self._modules_seen += 1
        if self._modules_seen > MAX_MODULES:
            raise ValueError(f"it has more than the limit of {MAX_MODULES:,} modules")
        if not isinstance(node, StandIn):
            raise TypeError(f"it holds a {type(node).__name__}")
        return type(node).__name__


def _scale(state: dict[str, Any]) -> float:
    """Return the factor for a net's observations: 1/255 for images as Stable-Baselines3 defines them, or else 1."""
    space = space_of(state["observation_space"])
    is_bytes = isinstance(space, Box) and len(space.shape) == 3 and space.dtype == np.uint8
    is_image = isinstance(space, Box) and is_bytes and not space.low.any() and (space.high == 255).all()
    return 1 / 255 if is_image and state["normalize_images"] else 1.0
