"""PPO's model and update on torch: the definition, and the path for memory, images, custom networks and GPUs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.envs.spaces import ActionMap
from rlcore.learners import torch_tools
from rlcore.learners.ppo import sequences
from rlcore.learners.ppo.config import (
    ADAM_BETAS,
    ADAM_EPSILON,
    SATURATION,
    STATISTICS,
    HiddenStates,
    PpoConfig,
    Samples,
    UpdateSettings,
)
from rlcore.learners.ppo.trunk import Sequences, Trunk
from rlcore.policies.observer import Spaces
from rlcore.support.graphs import Graphed
from rlcore.support.tensor_file import Arrays
from rlcore.support.torch_steps import find_device, seeded_torch, set_learning_rate

_APPROX_KL = STATISTICS.index("approx_kl")


class ActorCritic(nn.Module):
    """A state has the policy's columns and then the critic's."""

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__()
        actions = ActionMap(spaces.action)
        self._inputs = spaces.inputs
        trunks = Trunk(config, spaces, spaces.inputs), Trunk(config, spaces, spaces.critic_inputs)
        net = torch_tools.network(config, trunks[0].outputs, actions.outputs)
        self.policy = torch_tools.PolicyNet(net, actions, config.initial_log_std)
        self.critic = torch_tools.network(config, trunks[1].outputs, 1)
        self.policy_trunk, self.critic_trunk = trunks  # last, since checkpoints number the parameters
        self.policy_state = trunks[0].state_size

    def act(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's outputs, and its own part of the next state."""
        features, state = self.policy_trunk(inputs[:, : self._inputs], state[:, : self.policy_state])
        return self.policy.net(features), state

    def advance(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The policy's outputs, and the whole next state."""
        outputs, own = self.act(inputs, state)
        if self.policy_state:
            state = torch.cat([own, self.critic_trunk(inputs, state[:, self.policy_state :])[1]], dim=1)
        return outputs, state

    def value(self, inputs: Tensor, state: Tensor) -> Tensor:
        return self.critic(self.critic_trunk(inputs, state[:, self.policy_state :])[0])[:, 0]

    def loss(
        self, batch: Iterable[Tensor], settings: UpdateSettings, order: Sequences | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss on the fields of `Samples`, and `STATISTICS` without the gradient's norm."""
        inputs, actions, old_log_probabilities, advantages, value_targets = batch
        own, critics = (order._replace(states=x) for x in order.states.chunk(2, dim=1)) if order else (None, None)
        outputs = self.policy.net(self.policy_trunk.unroll(inputs[:, : self._inputs], own))
        log_probabilities, entropies = self.policy.log_prob_and_entropy(outputs, actions)
        log_ratio = log_probabilities - old_log_probabilities
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
        value_loss = (self.critic(self.critic_trunk.unroll(inputs, critics))[:, 0] - value_targets).square().mean()
        entropy = entropies.mean()
        drift = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > settings.clip).float().mean()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy
        if settings.saturation_weight:
            loss = loss + settings.saturation_weight * (outputs.abs() - SATURATION).relu().square().sum(1).mean()
        return loss, torch.stack([policy_loss, value_loss, entropy, *drift]).detach()


class TorchPath:
    """Has `CompiledPath`'s methods. Custom networks stay in eval mode, since dropout would spoil the ratios."""

    def __init__(
        self, config: PpoConfig, spaces: Spaces, first_weights: Callable[[int, int], Arrays], rng: np.random.Generator
    ) -> None:
        """`first_weights` gives the default layers', for the widths of the policy's and the critic's inputs."""
        self.device, self._config = find_device(config.device), config
        weights = None if config.network or config.has_trunk else first_weights(spaces.inputs, spaces.critic_inputs)
        with seeded_torch(rng):
            self.model = model = ActorCritic(config, spaces).to(self.device).eval()
        if config.has_trunk and not config.network:
            weights = first_weights(model.policy_trunk.outputs, model.critic_trunk.outputs)
        if weights:
            torch_tools.load_parts(weights, policy=model.policy, critic=model.critic)
        model.policy_trunk.train(), model.critic_trunk.train()  # cuDNN has no gradients for a memory in eval mode
        self.state_size = 2 * model.policy_state
        # A graph can only see a number change if that is a tensor.
        may_graph = self.device.type == "cuda" and not (config.network or config.memory or config.target_kl)
        options: dict[str, Any] = {"lr": torch.zeros((), device=self.device), "capturable": True} if may_graph else {}
        options |= {"fused": True} if config.has_trunk or self.device.type == "cuda" else {}
        self._optimiser = torch.optim.Adam(model.parameters(), betas=ADAM_BETAS, eps=ADAM_EPSILON, **options)
        self._scheduled = torch.zeros(2, device=self.device) if may_graph else None
        self._graphed = Graphed(self._descend, self.device, may_graph)
        self._totals = torch.zeros(len(STATISTICS), dtype=torch.float64, device=self.device)

    @property
    def log_std(self) -> np.ndarray:
        return self.model.policy.log_std.detach().cpu().numpy()

    def policy_outputs(self, inputs: np.ndarray) -> np.ndarray:
        return self.act(inputs, np.zeros((len(inputs), 0), np.float32))[0]

    def act(self, inputs: np.ndarray, state: np.ndarray) -> list[np.ndarray]:
        return self._predict(self.model.act, inputs, state)

    def advance(self, inputs: np.ndarray, state: np.ndarray) -> list[np.ndarray]:
        return self._predict(self.model.advance, inputs, state)

    def values(self, inputs: np.ndarray, state: np.ndarray | None = None) -> np.ndarray:
        state = np.zeros((len(inputs), 0), np.float32) if state is None else state
        return self._predict(lambda *given: [self.model.value(*given)], inputs, state)[0]

    def _predict(self, function: Callable[..., Iterable[Tensor]], *arrays: np.ndarray) -> list[np.ndarray]:
        with torch.no_grad():
            return [result.cpu().numpy() for result in function(*self._tensors(arrays))]

    def _tensors(self, arrays: Iterable[Any]) -> list[Tensor]:
        return [torch.as_tensor(array, device=self.device) for array in arrays]

    def update(self, samples: Samples, orders: Any, settings: UpdateSettings) -> tuple[np.ndarray, int]:
        epochs = torch.as_tensor(orders, device=self.device)
        picks = ((picked, None) for order in epochs for picked in order.split(settings.minibatch))
        return self._update(samples, picks, settings)

    def update_in_sequences(
        self, samples: Samples, memories: HiddenStates, rng: np.random.Generator, settings: UpdateSettings
    ) -> tuple[np.ndarray, int]:
        config, states = self._config, torch.as_tensor(memories.states, device=self.device)
        batches = sequences.minibatches(memories.first, config.memory_steps, settings.minibatch, config.epochs, rng)
        picks = (
            (picked, Sequences(slots, places, states[starts]))
            for picked, slots, places, starts in map(self._tensors, batches)
        )
        return self._update(samples, picks, settings)

    def _update(
        self, samples: Samples, picks: Iterable[tuple[Tensor, Sequences | None]], settings: UpdateSettings
    ) -> tuple[np.ndarray, int]:
        set_learning_rate(self._optimiser, settings.learning_rate)
        self._settings = settings
        if self._scheduled is not None:
            clip, entropy_weight = self._scheduled.copy_(torch.tensor([settings.clip, settings.entropy_weight]))
            self._settings = settings._replace(clip=clip, entropy_weight=entropy_weight)
        tensors, taken = self._tensors(samples), 0
        self._totals.zero_()
        for picked, order in picks:
            batch = [tensor[picked] for tensor in tensors]
            if order or self._config.target_kl:
                loss, statistics = self.model.loss(batch, settings, order)
                if taken and self._config.target_kl and statistics[_APPROX_KL] > settings.target_kl:
                    break
                self._step(loss, statistics)
            else:
                self._graphed(*batch)
            taken += 1
        return self._totals.cpu().numpy().copy(), taken

    def _descend(self, *batch: Tensor) -> None:
        self._step(*self.model.loss(batch, self._settings))

    def _step(self, loss: Tensor, statistics: Tensor) -> None:
        self._optimiser.zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self._settings.max_gradient_norm)
        self._optimiser.step()
        self._totals += torch.cat([statistics, norm[None]])

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        model = self.model
        trunks = {"policy.trunk": model.policy_trunk, "critic.trunk": model.critic_trunk}
        return {"policy": model.policy, "critic": model.critic, "optimiser": self._optimiser, **trunks}

    def save(self) -> Arrays:
        return torch_tools.save_parts(**self._parts())

    def load(self, arrays: Arrays) -> None:
        torch_tools.load_parts(arrays, **self._parts())
