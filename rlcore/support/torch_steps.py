"""Small torch helpers that find a device, seed torch's generator and step an optimiser."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from rlcore.errors import InputError


def find_device(name: str, key: str = "learner.device") -> torch.device:
    """Return the torch device called `name`. If it cannot be used, raise `InputError` naming the config's `key`."""
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{key}: cannot use '{name}' ({cause}). Set it to cpu.") from error
    return probe.device


@contextmanager
def seeded_torch(rng: np.random.Generator) -> Iterator[None]:
    """Return a context in which torch's global generators are seeded from `rng`. They are restored afterwards.

    Weight initialisers and dropout draw from those generators.
    """
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    seed = int(rng.integers(2**63))
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield


def set_learning_rate(optimiser: torch.optim.Optimizer, rate: float) -> None:
    """Set the learning rate of all parameter groups. A rate that is a tensor is changed in place, for CUDA graphs."""
    for group in optimiser.param_groups:
        group["lr"] = group["lr"].fill_(rate) if isinstance(group["lr"], torch.Tensor) else rate


def descend(optimiser: torch.optim.Optimizer, loss: torch.Tensor) -> float:
    """Take one optimiser step on the gradient of `loss`, and return the loss's value."""
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    return loss.item()
