"""Networks and checkpoint helpers that the learners which run on torch share."""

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
    """Return a multilayer perceptron with the layer widths `sizes`, from input to output. Its output is linear."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), ACTIVATIONS[activation]())]
    return nn.Sequential(*layers[:-1])


def network(config: Any, inputs: int, outputs: int) -> nn.Module:
    """Return the user's module that `config.network` names, or else an MLP of `config.hidden` and `config.activation`.

    The module maps shape (n, inputs) to shape (n, outputs). A user's module that does not is refused.
    """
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
    """A torch module that computes `function(inputs)`, where `function` uses the weights of the module `owner`.

    Exporters need a module, and find the weights through it.
    """

    def __init__(self, owner: nn.Module, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.owner, self._function = owner, function

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._function(inputs)


class PolicyNet(nn.Module):
    """A stochastic policy, made of a network and, for continuous actions, a learned log standard deviation.

    `net` returns Gaussian means, or the concatenated logits of each part of a discrete action.
    """

    def __init__(self, net: nn.Module, actions: ActionMap, initial_log_std: float) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.full((actions.size * actions.continuous,), initial_log_std))
        self.net = net
        self._choices = actions.choices.tolist()

    def log_prob_and_entropy(self, outputs: torch.Tensor, actions: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the log-probabilities of `actions` and the policy's entropies, both with shape (n,) and in nats.

        `outputs` is the result of `net`, with shape (n, outputs). `actions` are unscaled, with shape (n, action size).
        """
        if not self._choices:
            normal = Normal(outputs, self.log_std.exp(), validate_args=False)
            return normal.log_prob(actions).sum(1), normal.entropy().sum(1)
        parts = [Categorical(logits=logits, validate_args=False) for logits in outputs.split(self._choices, dim=1)]
        log_probabilities = torch.stack([part.log_prob(actions[:, index]) for index, part in enumerate(parts)])
        return log_probabilities.sum(0), torch.stack([part.entropy() for part in parts]).sum(0)


def module_arrays(module: nn.Module) -> Arrays:
    """Return a copy of a module's `state_dict` as NumPy arrays."""
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_module(module: nn.Module, arrays: Arrays) -> None:
    """Restore a module from the arrays that `module_arrays` returned. Arrays with other names are ignored."""
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})


def _optimiser_arrays(optimiser: torch.optim.Optimizer) -> Arrays:
    """Return an optimiser's state, named by parameter index. Its settings are left out, as the config has them."""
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
    """Return the state of modules and optimisers as arrays, whose names begin with each part's keyword and a dot."""
    arrays: Arrays = {}
    for name, part in parts.items():
        arrays |= with_prefix(name, module_arrays(part) if isinstance(part, nn.Module) else _optimiser_arrays(part))
    return arrays


def load_parts(arrays: Arrays, /, **parts: nn.Module | torch.optim.Optimizer) -> None:
    """Restore modules and optimisers from the arrays that `save_parts` returned for the same keywords."""
    for name, part in parts.items():
        if isinstance(part, nn.Module):
            load_module(part, under_prefix(name, arrays))
        else:
            _load_optimiser(part, under_prefix(name, arrays))
