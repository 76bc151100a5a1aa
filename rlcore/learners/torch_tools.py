"""What the learners that run on torch share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from rlcore.errors import InputError
from rlcore.tensor_file import Arrays, under_prefix

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


def mlp(sizes: Sequence[int], activation: str, dropout: float = 0.0) -> nn.Sequential:
    """Linear layers of these widths, with the activation between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(sizes):
        if layers:
            layers += [nn.Dropout(dropout)] * (dropout > 0) + [ACTIVATIONS[activation]()]
        layers.append(nn.Linear(inputs, outputs))
    return nn.Sequential(*layers)


def find_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"learner.device: cannot use '{name}' ({cause}). Set it to cpu.") from error
    return device


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch's global generator, which initialisers and dropout use, and put it back afterwards."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    seed = int(rng.integers(2**63))
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield


def module_arrays(module: nn.Module) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_module(module: nn.Module, arrays: Arrays) -> None:
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})


def optimiser_arrays(optimiser: torch.optim.Optimizer) -> Arrays:
    """The moving parts only, named by parameter index. Settings come from the config."""
    return {
        f"{index}.{name}": torch.as_tensor(value).detach().cpu().numpy().copy()
        for index, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
        if value is not None
    }


def load_optimiser(optimiser: torch.optim.Optimizer, arrays: Arrays) -> None:
    state = {
        int(index): {name: torch.tensor(array) for name, array in under_prefix(index, arrays).items()}
        for index in {name.partition(".")[0] for name in arrays}
    }
    optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})


def set_learning_rate(optimiser: torch.optim.Optimizer, rate: float) -> None:
    for group in optimiser.param_groups:
        group["lr"] = rate
