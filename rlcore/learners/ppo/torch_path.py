"""PPO's model and update on torch: the definition, and the path for custom networks and GPUs."""

import numpy as np
import torch
from torch import nn

from rlcore.envs.spaces import ActionMap
from rlcore.learners import torch_tools
from rlcore.learners.ppo.config import (
    ADAM_BETAS,
    ADAM_EPSILON,
    SATURATION,
    STATISTICS,
    PpoConfig,
    Samples,
    UpdateSettings,
)
from rlcore.rollout.observer import Spaces
from rlcore.support.tensor_file import Arrays
from rlcore.support.torch_steps import seeded_torch, set_learning_rate


class ActorCritic(nn.Module):
    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__()
        actions = ActionMap(spaces.action)
        self._inputs = spaces.inputs
        net = torch_tools.network(config, spaces.inputs, actions.outputs)
        self.policy = torch_tools.PolicyNet(net, actions, config.initial_log_std)
        self.critic = torch_tools.network(config, spaces.critic_inputs, 1)

    def loss(self, batch: list[torch.Tensor], settings: UpdateSettings) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss on the fields of `Samples`, and `STATISTICS` without the gradient's norm."""
        inputs, actions, old_log_probabilities, advantages, value_targets = batch
        outputs = self.policy.net(inputs[:, : self._inputs])
        log_probabilities, entropies = self.policy.log_prob_and_entropy(outputs, actions)
        log_ratio = log_probabilities - old_log_probabilities
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
        value_loss = (self.critic(inputs)[:, 0] - value_targets).square().mean()
        entropy = entropies.mean()
        drift = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > settings.clip).float().mean()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        if settings.saturation_weight:
            loss = loss + settings.saturation_weight * (outputs.abs() - SATURATION).relu().square().sum(1).mean()
        return loss, torch.stack([policy_loss, value_loss, entropy, *drift]).detach()


class TorchPath:
    """The same methods as `CompiledPath`. Networks stay in eval mode, since dropout would spoil the ratios."""

    def __init__(self, config: PpoConfig, spaces: Spaces, weights: Arrays | None, rng: np.random.Generator) -> None:
        self._device = torch_tools.find_device(config.device)
        with seeded_torch(rng):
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
        set_learning_rate(self._optimiser, settings.learning_rate)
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

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        return {"policy": self.model.policy, "critic": self.model.critic, "optimiser": self._optimiser}

    def save(self) -> Arrays:
        return torch_tools.save_parts(**self._parts())

    def load(self, arrays: Arrays) -> None:
        torch_tools.load_parts(arrays, **self._parts())
