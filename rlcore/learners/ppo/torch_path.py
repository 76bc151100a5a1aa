"""PPO's model and update on torch: the definition, and the path for custom networks and GPUs."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical, Normal

from rlcore.envs.observer import Spaces
from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError, describe
from rlcore.learners import torch_tools
from rlcore.learners.ppo.config import (
    ADAM_BETAS,
    ADAM_EPSILON,
    STATISTICS,
    PpoConfig,
    Samples,
    UpdateSettings,
)
from rlcore.plugins import import_object
from rlcore.tensor_file import Arrays, under_prefix, with_prefix


class PolicyNet(nn.Module):
    def __init__(self, net: nn.Module, log_std: torch.Tensor) -> None:
        super().__init__()
        self.log_std = nn.Parameter(log_std)
        self.net = net


class ActorCritic(nn.Module):
    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__()
        actions = ActionMap(spaces.action)
        self._inputs, self._choices = spaces.inputs, actions.choices.tolist()
        log_std = torch.full((actions.size * actions.continuous,), config.initial_log_std)
        self.policy = PolicyNet(_network(config, spaces.inputs, actions.outputs), log_std)
        self.critic = _network(config, spaces.critic_inputs, 1)

    def loss(self, batch: list[torch.Tensor], settings: UpdateSettings) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss on the fields of `Samples`, and `STATISTICS` without the gradient's norm."""
        inputs, actions, old_log_probabilities, advantages, value_targets = batch
        outputs = self.policy.net(inputs[:, : self._inputs])
        if self._choices:
            parts = [Categorical(logits=x, validate_args=False) for x in outputs.split(self._choices, dim=1)]
            log_probabilities = torch.stack([part.log_prob(actions[:, i]) for i, part in enumerate(parts)], 1)
            entropies = torch.stack([part.entropy() for part in parts], 1)
        else:
            normal = Normal(outputs, self.policy.log_std.exp(), validate_args=False)
            log_probabilities, entropies = normal.log_prob(actions), normal.entropy()
        log_ratio = log_probabilities.sum(1) - old_log_probabilities
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
        value_loss = (self.critic(inputs)[:, 0] - value_targets).square().mean()
        entropy = entropies.sum(1).mean()
        drift = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > settings.clip).float().mean()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        return loss, torch.stack([policy_loss, value_loss, entropy, *drift]).detach()


def _network(config: PpoConfig, inputs: int, outputs: int) -> nn.Module:
    if config.network is None:
        return torch_tools.mlp([inputs, *config.hidden, outputs], config.activation)
    build = import_object(config.network)
    try:
        net = build(inputs, outputs).eval()
        shape = tuple(net(torch.zeros(2, inputs)).shape)
    except Exception as error:
        raise InputError(f"learner.network: {config.network}({inputs}, {outputs}) failed: {describe(error)}") from error
    if shape != (2, outputs):
        raise InputError(f"learner.network: expected outputs of shape (2, {outputs}) for 2 rows, got {shape}.")
    return net


class TorchPath:
    """The same methods as `CompiledPath`. Networks stay in eval mode, since dropout would spoil the ratios."""

    def __init__(self, config: PpoConfig, spaces: Spaces, weights: Arrays | None, rng: np.random.Generator) -> None:
        self._device = torch_tools.find_device(config.device)
        with torch_tools.seeded_torch(rng):
            self.model = ActorCritic(config, spaces).to(self._device).eval()
        if weights:
            torch_tools.load_module(self.model, weights)
        self._optimiser = torch.optim.Adam(self.model.parameters(), betas=ADAM_BETAS, eps=ADAM_EPSILON)

    @property
    def log_std(self) -> np.ndarray:
        return self.model.policy.log_std.detach().cpu().numpy()

    def policy_outputs(self, inputs: np.ndarray) -> np.ndarray:
        return self._predict(self.model.policy.net, inputs)

    def values(self, inputs: np.ndarray) -> np.ndarray:
        return self._predict(self.model.critic, inputs)[:, 0]

    def _predict(self, net: nn.Module, inputs: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return net(torch.as_tensor(inputs, device=self._device)).cpu().numpy()

    def update(self, samples: Samples, orders: np.ndarray, settings: UpdateSettings) -> tuple[np.ndarray, int]:
        torch_tools.set_learning_rate(self._optimiser, settings.learning_rate)
        tensors = [torch.as_tensor(array, device=self._device) for array in samples]
        totals, taken = np.zeros(len(STATISTICS)), 0
        for order in torch.as_tensor(orders, device=self._device):
            for picked in order.split(settings.minibatch):
                loss, statistics = self.model.loss([tensor[picked] for tensor in tensors], settings)
                if taken and statistics[STATISTICS.index("approx_kl")] > settings.target_kl:
                    return totals, taken
                self._optimiser.zero_grad()
                loss.backward()
                norm = nn.utils.clip_grad_norm_(self.model.parameters(), settings.max_gradient_norm)
                self._optimiser.step()
                totals += [*statistics.tolist(), norm.item()]
                taken += 1
        return totals, taken

    def save(self) -> Arrays:
        optimiser = torch_tools.optimiser_arrays(self._optimiser)
        return torch_tools.module_arrays(self.model) | with_prefix("optimiser", optimiser)

    def load(self, arrays: Arrays) -> None:
        torch_tools.load_module(self.model, arrays)
        torch_tools.load_optimiser(self._optimiser, under_prefix("optimiser", arrays))
