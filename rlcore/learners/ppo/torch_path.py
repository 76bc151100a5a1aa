"""PPO's networks and update in torch, for recurrent policies, images, custom networks and GPUs.

This module defines what PPO computes. `compiled_path` is a faster version for plain MLPs on a CPU.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlcore.envs.mirror import Reflection
from rlcore.envs.spaces import ActionMap
from rlcore.learners import torch_tools
from rlcore.learners.ppo import muon, sequences
from rlcore.learners.ppo.config import (
    ADAM_BETAS,
    ADAM_EPSILON,
    SATURATION,
    STATISTICS,
    PpoConfig,
    Samples,
    UpdateSettings,
)
from rlcore.learners.ppo.ranks import minibatch_parts, sequence_parts
from rlcore.learners.ppo.trunk import Sequences, Trunk
from rlcore.policies.observer import Spaces
from rlcore.support.graphs import Graphed
from rlcore.support.team import ALONE, Team
from rlcore.support.tensor_file import Arrays
from rlcore.support.torch_steps import find_device, seeded_torch, set_learning_rate

_APPROX_KL = STATISTICS.index("approx_kl")


def _scatter(flat: Tensor, tensors: list[Tensor]) -> None:
    """Overwrite `tensors` with the consecutive parts of `flat`."""
    for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))


class ActorCritic(nn.Module):
    """PPO's separate policy and critic networks, each with an optional image encoder and recurrent layer.

    `inputs` are normalised, with shape (n, critic inputs), and the policy reads only the leading columns. A `state` has
    shape (n, state size), and holds the policy's hidden state followed by the critic's. Without a recurrent layer, it
    has no columns.
    """

    def __init__(self, config: PpoConfig, spaces: Spaces) -> None:
        super().__init__()
        actions = ActionMap(spaces.action)
        self._inputs = spaces.inputs
        trunks = Trunk(config, spaces, spaces.inputs), Trunk(config, spaces, spaces.critic_inputs)
        net = torch_tools.network(config, trunks[0].outputs, actions.outputs)
        self.policy = torch_tools.PolicyNet(net, actions, config.initial_log_std)
        self.critic = torch_tools.network(config, trunks[1].outputs, 1)
        self.policy_trunk, self.critic_trunk = trunks  # registered later, since checkpoints number the parameters
        self.policy_state = trunks[0].state_size
        self.estimated: Tensor
        self.register_buffer("estimated", torch.from_numpy(config.estimated_columns(spaces)), persistent=False)
        self.estimates = nn.Linear(config.hidden[-1], len(self.estimated), bias=False) if config.estimates else None
        if self.estimates:
            nn.init.zeros_(self.estimates.weight)

    def act(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the action means or logits, with shape (n, outputs), and the policy's part of the next state."""
        features, state = self.policy_trunk(inputs[:, : self._inputs], state[:, : self.policy_state])
        return self.policy.net(features), state

    def advance(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the action means or logits, with shape (n, outputs), and the next state of both networks."""
        outputs, own = self.act(inputs, state)
        if self.policy_state:
            state = torch.cat([own, self.critic_trunk(inputs, state[:, self.policy_state :])[1]], dim=1)
        return outputs, state

    def value(self, inputs: Tensor, state: Tensor) -> Tensor:
        """Return the critic's values, with shape (n,)."""
        return self.critic(self.critic_trunk(inputs, state[:, self.policy_state :])[0])[:, 0]

    def loss(
        self, batch: Iterable[Tensor], settings: UpdateSettings, order: Sequences | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return PPO's loss on a minibatch, and the `STATISTICS` except for the gradient's norm.

        `batch` has the fields of `Samples`. For recurrent networks, `order` says how its steps form sequences.
        """
        inputs, actions, old_log_probabilities, advantages, value_targets = batch
        own, critics = (order._replace(states=x) for x in order.states.chunk(2, dim=1)) if order else (None, None)
        features = self.policy_trunk.unroll(inputs[:, : self._inputs], own)
        outputs, estimate_loss = self._outputs_and_estimate_loss(features, inputs)
        log_probabilities, entropies = self.policy.log_prob_and_entropy(outputs, actions)
        log_ratio = log_probabilities - old_log_probabilities
        ratio = log_ratio.exp()
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        policy_loss = -torch.minimum(ratio * advantages, clipped * advantages).mean()
        value_loss = (self.critic(self.critic_trunk.unroll(inputs, critics))[:, 0] - value_targets).square().mean()
        entropy = entropies.mean()
        drift = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > settings.clip).float().mean()
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy + estimate_loss
        if settings.saturation_weight:
            loss = loss + settings.saturation_weight * (outputs.abs() - SATURATION).relu().square().sum(1).mean()
        return loss, torch.stack([policy_loss, value_loss, entropy, *drift]).detach()

    def _outputs_and_estimate_loss(self, features: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor | float]:
        net: Any = self.policy.net
        if self.estimates is None:
            return net(features), 0.0
        hidden = net[:-1](features)
        return net[-1](hidden), (self.estimates(hidden) - inputs[:, self.estimated]).square().mean()


class TorchPath:
    """PPO's networks and their Adam optimiser in torch, with the methods of `CompiledPath` and recurrent ones too.

    Custom networks stay in eval mode, because dropout would make the probability ratios meaningless.
    """

    ties: Reflection | None = None
    _tie_tensors: list[Tensor] | None = None

    def __init__(
        self, config: PpoConfig, spaces: Spaces, first_weights: Callable[[int, int], Arrays], rng: np.random.Generator
    ) -> None:
        """`first_weights(policy_inputs, critic_inputs)` returns the initial weights of the default MLPs."""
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
        # A CUDA graph freezes Python numbers, so the settings that follow a schedule are kept in tensors.
        may_graph = self.device.type == "cuda" and not (config.network or config.memory or config.target_kl)
        options: dict[str, Any] = {"lr": torch.zeros((), device=self.device), "capturable": True} if may_graph else {}
        options |= {"fused": True} if config.has_trunk or self.device.type == "cuda" else {}
        self._optimiser = torch.optim.Adam(model.parameters(), betas=ADAM_BETAS, eps=ADAM_EPSILON, **options)
        self._by_muon = [model.get_parameter(name) for name in config.moved_by_muon()]
        self._scheduled = torch.zeros(2, device=self.device) if may_graph else None
        self.discard_graph()
        self._totals = torch.zeros(len(STATISTICS), dtype=torch.float64, device=self.device)

    def discard_graph(self) -> None:
        """Drop the CUDA graph of the gradient step, so that the next steps run as those of a newly loaded learner."""
        self._tie_tensors = None
        self._graphed = Graphed(self._descend, self.device, self._scheduled is not None)

    @property
    def log_std(self) -> np.ndarray:
        """The log standard deviation of each continuous action. It is empty for discrete actions."""
        return self.model.policy.log_std.detach().cpu().numpy()

    def policy_outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return a feedforward policy's action means or logits, with shape (n, outputs), for normalised inputs."""
        return self.act(inputs, np.zeros((len(inputs), 0), np.float32))[0]

    def act(self, inputs: np.ndarray, state: np.ndarray) -> list[np.ndarray]:
        """Return the results of `ActorCritic.act` for NumPy arrays, without gradients."""
        return self._predict(self.model.act, inputs, state)

    def advance(self, inputs: np.ndarray, state: np.ndarray) -> list[np.ndarray]:
        """Return the results of `ActorCritic.advance` for NumPy arrays, without gradients."""
        return self._predict(self.model.advance, inputs, state)

    def values(self, inputs: np.ndarray, state: np.ndarray | None = None) -> np.ndarray:
        """Return the critic's values, with shape (n,), for normalised inputs and, if it is recurrent, hidden states."""
        state = np.zeros((len(inputs), 0), np.float32) if state is None else state
        return self._predict(lambda *given: [self.model.value(*given)], inputs, state)[0]

    def _predict(self, function: Callable[..., Iterable[Tensor]], *arrays: np.ndarray) -> list[np.ndarray]:
        with torch.no_grad():
            return [result.cpu().numpy() for result in function(*self._tensors(arrays))]

    def _tensors(self, arrays: Iterable[Any]) -> list[Tensor]:
        return [torch.as_tensor(array, device=self.device) for array in arrays]

    def update(
        self, samples: Samples, orders: Any, settings: UpdateSettings, team: Team = ALONE
    ) -> tuple[np.ndarray, int]:
        """Train feedforward networks for one epoch on each row of `orders`, which has shape (epochs, samples).

        Return the `STATISTICS` summed over the gradient steps, and the number of those steps.
        """
        epochs = torch.as_tensor(orders, device=self.device)
        picks = ((picked, None, share) for picked, share in minibatch_parts(epochs, settings.minibatch, team))
        return self._update(samples, picks, settings, team)

    def update_in_sequences(
        self,
        samples: Samples,
        states: Any,
        first: Any,
        rng: np.random.Generator,
        settings: UpdateSettings,
        team: Team = ALONE,
    ) -> tuple[np.ndarray, int]:
        """Train recurrent networks on minibatches of sequences, and return what `update` does.

        `states` has the hidden state before each step, with shape (time, envs, state size). `first` has shape (time,
        envs), and is True where an episode begins.
        """
        config, states = self._config, torch.as_tensor(states, device=self.device).flatten(0, 1)
        first = torch.as_tensor(first).cpu().numpy()
        size = settings.minibatch * first.size // sum(team.gather(first.size))
        batches = sequence_parts(sequences.minibatches(first, config.memory_steps, size, config.epochs, rng), team)
        picks = (
            (picked, Sequences(slots, places, states[starts]), share)
            for batch, share in batches
            for picked, slots, places, starts in [self._tensors(batch)]
        )
        return self._update(samples, picks, settings, team)

    def _update(
        self,
        samples: Samples,
        picks: Iterable[tuple[Tensor, Sequences | None, float]],
        settings: UpdateSettings,
        team: Team,
    ) -> tuple[np.ndarray, int]:
        set_learning_rate(self._optimiser, settings.learning_rate)
        self._settings = settings
        if self._scheduled is not None:
            clip, entropy_weight = self._scheduled.copy_(torch.tensor([settings.clip, settings.entropy_weight]))
            self._settings = settings._replace(clip=clip, entropy_weight=entropy_weight)
        if self.ties and self._tie_tensors is None:  # kept, because a CUDA graph holds on to their addresses
            self._tie_tensors = self._tensors([self.ties.order, self.ties.signs.astype(np.float32)])
        tensors, taken = self._tensors(samples), 0
        self._totals.zero_()
        for picked, order, share in picks:
            batch = [tensor[picked] for tensor in tensors]
            if order or self._config.target_kl or team.size > 1:
                statistics = self._find_gradient(batch, settings, order)
                if team.size > 1:
                    statistics = self._average_over_ranks(statistics, share, team)
                if taken and self._config.target_kl and statistics[_APPROX_KL] > settings.target_kl:
                    break
                self._step(statistics)
            else:
                self._graphed(*batch)
            taken += 1
        return self._totals.cpu().numpy().copy(), taken

    def _descend(self, *batch: Tensor) -> None:
        self._step(self._find_gradient(batch, self._settings))

    def _find_gradient(
        self, batch: Iterable[Tensor], settings: UpdateSettings, order: Sequences | None = None
    ) -> Tensor:
        loss, statistics = self.model.loss(batch, settings, order)
        self._optimiser.zero_grad()
        loss.backward()
        return statistics

    def _average_over_ranks(self, statistics: Tensor, share: float, team: Team) -> Tensor:
        """Replace the gradient by its mean over the ranks, and return that of `statistics`."""
        parts = [statistics, *(parameter.grad for parameter in self.model.parameters() if parameter.grad is not None)]
        _scatter(team.sum(torch.cat([part.ravel() for part in parts]) * share), parts)
        return statistics

    def _step(self, statistics: Tensor) -> None:
        if self.ties and self._tie_tensors:
            self._share_gradients(*self._tie_tensors)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), self._settings.max_gradient_norm)
        before = [matrix.detach().clone() for matrix in self._by_muon]
        self._optimiser.step()
        for matrix, start in zip(self._by_muon, before, strict=True):  # Adam's mean gradient is Muon's momentum
            direction = muon.direction_of_tensor(self._optimiser.state[matrix]["exp_avg"])
            matrix.detach().copy_(start - self._optimiser.param_groups[0]["lr"] * direction)
        self._totals += torch.cat([statistics, norm[None]])

    def _share_gradients(self, partners: Tensor, signs: Tensor) -> None:
        """Give the two weights of each tied pair the mean of their gradients."""
        gradients: list[Any] = [parameter.grad for parameter in self.model.policy.parameters()]
        flat = nn.utils.parameters_to_vector(gradients)
        _scatter((flat + signs * flat[partners]) / 2, gradients)

    def shrink_policy(self, factor: float) -> None:
        """Multiply the weight matrices of the policy's layers by `factor`."""
        for parameter in self.model.policy.parameters():
            if parameter.ndim > 1:
                parameter.detach().mul_(factor)

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        model = self.model
        trunks = {"policy.trunk": model.policy_trunk, "critic.trunk": model.critic_trunk}
        estimates = {"estimates": model.estimates} if model.estimates else {}
        return {"policy": model.policy, "critic": model.critic, "optimiser": self._optimiser, **trunks, **estimates}

    def save(self) -> Arrays:
        """Return copies of the weights and of Adam's state."""
        return torch_tools.save_parts(**self._parts())

    def load(self, arrays: Arrays) -> None:
        """Restore the weights and Adam's state from arrays that either path has saved."""
        torch_tools.load_parts(arrays, **self._parts())
