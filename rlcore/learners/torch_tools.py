"""What the learners that run on torch share."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.distributions import Categorical, Normal

from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError, describe
from rlcore.support.plugins import import_object
from rlcore.support.tensor_file import Arrays, under_prefix, with_prefix

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


def mlp(sizes: Sequence[int], activation: str) -> nn.Sequential:
    """Linear layers of these widths, with the activation between them."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), ACTIVATIONS[activation]())]
    return nn.Sequential(*layers[:-1])


def network(config: Any, inputs: int, outputs: int) -> nn.Module:
    """What a learner's `network` names, or else the MLP of its `hidden` and `activation`."""
    if config.network is None:
        return mlp([inputs, *config.hidden, outputs], config.activation)
    build = import_object(config.network)
    try:
        net = build(inputs, outputs).eval()
        shape = tuple(net(torch.zeros(2, inputs)).shape)
    except Exception as error:
        raise InputError(f"learner.network: {config.network}({inputs}, {outputs}) failed: {describe(error)}") from error
    if shape != (2, outputs):
        raise InputError(f"learner.network: expected outputs of shape (2, {outputs}) for 2 rows, got {shape}.")
    return net


class Through(nn.Module):
    """`function(inputs)` as a module that owns the weights which it uses."""

    def __init__(self, owner: nn.Module, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.owner, self._function = owner, function

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._function(inputs)


class PolicyNet(nn.Module):
    """`net` gives Gaussian means, or the logits of each part of a discrete action laid end to end."""

    def __init__(self, net: nn.Module, actions: ActionMap, initial_log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((actions.size * actions.continuous,), initial_log_std))
        self.net = net
        self._choices = actions.choices.tolist()

    def log_prob_and_entropy(self, outputs: torch.Tensor, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The log-probability of each row's action, and each row's entropy."""
        if not self._choices:
            normal = Normal(outputs, self.log_std.exp(), validate_args=False)
            return normal.log_prob(actions).sum(1), normal.entropy().sum(1)
        parts = [Categorical(logits=logits, validate_args=False) for logits in outputs.split(self._choices, dim=1)]
        log_probabilities = torch.stack([part.log_prob(actions[:, index]) for index, part in enumerate(parts)])
        return log_probabilities.sum(0), torch.stack([part.entropy() for part in parts]).sum(0)


def module_arrays(module: nn.Module) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_module(module: nn.Module, arrays: Arrays) -> None:
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})


def _optimiser_arrays(optimiser: torch.optim.Optimizer) -> Arrays:
    """The moving parts only, named by parameter index. Settings come from the config."""
    return {
        f"{index}.{name}": torch.as_tensor(value).detach().cpu().numpy().copy()
        for index, state in optimiser.state_dict()["state"].items()
        for name, value in state.items()
        if value is not None
    }


def _load_optimiser(optimiser: torch.optim.Optimizer, arrays: Arrays) -> None:
    state = {
        int(index): {name: torch.tensor(array) for name, array in under_prefix(index, arrays).items()}
        for index in {name.partition(".")[0] for name in arrays}
    }
    optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})


def save_parts(**parts: nn.Module | torch.optim.Optimizer) -> Arrays:
    arrays: Arrays = {}
    for name, part in parts.items():
        arrays |= with_prefix(name, module_arrays(part) if isinstance(part, nn.Module) else _optimiser_arrays(part))
    return arrays


def load_parts(arrays: Arrays, /, **parts: nn.Module | torch.optim.Optimizer) -> None:
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            load_module(part, under_prefix(name, arrays))
        else:
            _load_optimiser(part, under_prefix(name, arrays))
