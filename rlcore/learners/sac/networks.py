"""SAC's policy, its two critics and their gradient step.

The critics are those that pay on a CPU: layer normalisation, which allows a high learning rate and a fast target
network, and a histogram of returns in place of one value (Bellemare et al., 2017), as in SimbaV2 and FastSAC.
"""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from rlcore.learners import torch_tools
from rlcore.learners.sac.annealing import Annealed
from rlcore.learners.sac.config import FEW_FEATURES, SacConfig
from rlcore.learners.sampling import HALF_LOG_TWO_PI
from rlcore.policies.observer import Spaces
from rlcore.support.torch_steps import descend

ATOMS = 64
LARGEST_VALUE = 5.0  # the histogram spans plus and minus this, in units of the scaled rewards
ACTION_GAIN = 0.5  # on the critics' action inputs, which makes their values smoother in the action
ADAM_BETAS = (0.9, 0.98)  # a short memory of the gradient's size keeps a high learning rate stable
POLICY_DELAY = 2  # the critics' gradient steps for each of the policy's
POLICY_RATE_SHARE = 0.5  # of the critics' learning rate
# The policy stays nearly random until the temperature has fallen, so that it does not commit to untrained critics.
FIRST_TEMPERATURE, TEMPERATURE_RATE = 0.03, 1e-3
AVERAGED_SHARE, MOST_AVERAGED = 0.02, 250  # of the policy's updates so far, and in updates
LOG_STD_RANGE = (-5.0, 1.0)
INPUT_SHRINKAGE = 0.01  # as a share of the learning rate, for each doubling of the inputs past `FEW_FEATURES`


def fastest_precision(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` multiplies it in hardware, which makes products several times as fast."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


class SquashedPolicy(nn.Module):
    """A Gaussian whose samples pass through tanh. `net` gives the means, followed by the raw deviations."""

    def __init__(self, inputs: int, hidden: Sequence[int], actions: int) -> None:
        super().__init__()
        self.net, self._inputs = torch_tools.mlp([inputs, *hidden, 2 * actions], "relu"), inputs
        *self._hidden, self._last = (layer for layer in self.net if isinstance(layer, nn.Linear))
        self._last.weight.detach().mul_(0.1)
        self._last.bias.detach().zero_()

    def input_weights(self) -> Tensor:
        """Return a view of the first layer's weights, with shape (inputs, units)."""
        return [*self._hidden, self._last][0].weight.detach().T

    def forward(self, inputs: Tensor, noise: Tensor, precision: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
        """Return unscaled actions, with shape (n, action size), and their log-probabilities, with shape (n,).

        `inputs` are standardised, and may have the critic's further columns. `noise` is standard normal, or zero for
        the greedy action. The hidden layers compute in `precision`.
        """
        x = inputs[:, : self._inputs].to(precision)
        for layer in self._hidden:
            x = functional.linear(x, layer.weight.to(precision), layer.bias.to(precision)).relu_()
        means, raw = functional.linear(x.float(), self._last.weight, self._last.bias).chunk(2, 1)
        least, most = LOG_STD_RANGE
        log_std = torch.sigmoid(raw + 1) * (most - least) + least
        drawn = torch.addcmul(means, log_std.exp(), noise)
        log_slope = -2 * (drawn + functional.softplus(-2 * drawn))  # of tanh, less log 4, and exact where it saturates
        constant = means.shape[1] * (HALF_LOG_TWO_PI + math.log(4))
        return drawn.tanh(), -(log_slope + log_std + 0.5 * noise * noise).sum(1) - constant


class TwinCritics(nn.Module):
    """Two independent MLPs, whose weights are stacked so that one product serves both."""

    def __init__(self, inputs: int, hidden: Sequence[int]) -> None:
        super().__init__()
        shapes = list(pairwise([inputs, *hidden, ATOMS]))
        self.weights = nn.ParameterList([torch.empty(2, *x).uniform_(-1, 1) / math.sqrt(x[0]) for x in shapes])
        self.biases = nn.ParameterList([torch.empty(2, 1, x[1]).uniform_(-1, 1) / math.sqrt(x[0]) for x in shapes])
        self.weights[-1].detach().mul_(0.1)
        self.biases[-1].detach().zero_()

    def forward(self, inputs: Tensor, actions: Tensor, precision: torch.dtype) -> Tensor:
        """Return the logits of each critic's histogram of returns, with shape (2, n, `ATOMS`)."""
        x = torch.cat([inputs, ACTION_GAIN * actions], 1).to(precision).expand(2, -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = functional.layer_norm(x, x.shape[2:]).relu_() if layer else x
            x = torch.baddbmm(bias.to(precision), x, weight.to(precision))
        return x.float()


def project(probabilities: Tensor, values: Tensor) -> Tensor:
    """Return the histograms over the atoms that put `probabilities` at `values`. All have shape (n, `ATOMS`).

    A value's probability is split between the two atoms around it, so that the mean is kept.
    """
    places = ((values + LARGEST_VALUE) * ((ATOMS - 1) / (2 * LARGEST_VALUE))).clamp_(0, ATOMS - 1)
    below = places.long().clamp_(0, ATOMS - 2)  # even for a NaN, which then shows in the weights
    upper = probabilities * (places - below)
    atoms, shares = torch.cat([below, below + 1], 1), torch.cat([probabilities - upper, upper], 1)
    result = torch.zeros_like(probabilities)
    if result.is_cpu:  # on each kind of device, only one of these two adds in a fixed order
        return result.scatter_add_(1, atoms, shares)
    return result.index_put_((torch.arange(len(atoms), device=atoms.device)[:, None], atoms), shares, accumulate=True)


def shrink_inputs(weights: Tensor, amount: float) -> None:
    """Lower the root mean square of each input's `weights` by `amount`, or to 0. Their shape is (..., inputs, units).

    This is a step of the group lasso (Yuan and Lin, 2006). Adam moves a weight by about the learning rate even where
    its gradient is noise. Under the lasso, only an input whose gradient keeps its direction keeps its weights.
    """
    sizes = weights.square().mean(-1, keepdim=True).sqrt_()
    weights.mul_((1 - amount / sizes.clamp_(min=1e-12)).clamp_(min=0))


@torch.no_grad()
def _follow(slow: nn.Module, fast: nn.Module, rate: float) -> None:
    for behind, ahead in zip(slow.parameters(), fast.parameters(), strict=True):
        behind.lerp_(ahead, rate)


class Networks:
    """The policy, the critics, a slow copy of each, and the temperature, with the optimisers that train them."""

    def __init__(self, config: SacConfig, spaces: Spaces, actions: int, device: torch.device) -> None:
        self.precision = fastest_precision(device)
        self.policy = SquashedPolicy(spaces.inputs, config.hidden, actions).to(device)
        self.averaged = copy.deepcopy(self.policy).requires_grad_(False)
        """The policy with its weights averaged over the last updates, which is the one to evaluate and export."""
        self.critics = TwinCritics(spaces.critic_inputs + actions, config.critic_hidden).to(device)
        self.target = copy.deepcopy(self.critics).requires_grad_(False)
        self.temperature = nn.ParameterDict({"log": torch.tensor(math.log(FIRST_TEMPERATURE))}).to(device)
        self.critic_optimiser = torch.optim.Adam(self.critics.parameters(), betas=ADAM_BETAS, fused=True)
        self.policy_optimiser = torch.optim.Adam(self.policy.parameters(), betas=ADAM_BETAS, fused=True)
        self.policy_optimiser.add_param_group({"params": [self.temperature["log"]], "lr": TEMPERATURE_RATE})
        self._lower_share = (1 + config.pessimism) / 2
        self._atoms = torch.linspace(-LARGEST_VALUE, LARGEST_VALUE, ATOMS, device=device)
        self._critic_inputs = spaces.critic_inputs  # the actions come after these, and are never shrunk
        self._shrinkage = INPUT_SHRINKAGE * math.log2(max(spaces.critic_inputs / FEW_FEATURES, 1))

    def critic_loss(self, batch: Sequence[Tensor], noise: Tensor) -> Tensor:
        """Return both critics' cross-entropy to their target. `batch` has the fields of `Windows`, standardised."""
        inputs, actions, returns, discounts, reached = batch
        with torch.no_grad():
            following, log_probabilities = self.policy(reached, noise, self.precision)
            histograms = self.target(reached, following, self.precision).softmax(2)
            mixed = histograms[1].lerp(histograms[0], self._share_of_first(histograms @ self._atoms)[:, None])
            soft_returns = returns - discounts * self.temperature["log"].exp() * log_probabilities
            targets = project(mixed, torch.addcmul(soft_returns[:, None], discounts[:, None], self._atoms))
        return -(self.critics(inputs, actions, self.precision).log_softmax(2) * targets).sum() / len(inputs)

    def policy_loss(self, inputs: Tensor, noise: Tensor, entropy_per_action: float) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sum of the policy's and the temperature's losses, the mean value, and the policy's entropy."""
        actions, log_probabilities = self.policy(inputs, noise, self.precision)
        values = self.critics(inputs, actions, self.precision).softmax(2) @ self._atoms
        value = values[1].lerp(values[0], self._share_of_first(values)).mean()
        entropy, log_temperature = -log_probabilities.mean(), self.temperature["log"]
        excess = entropy.detach() - entropy_per_action * actions.shape[1]
        return log_temperature * excess - log_temperature.detach().exp() * entropy - value, value, entropy

    def update(self, batch: Sequence[Tensor], noise: Tensor, number: int, annealed: Annealed) -> dict[str, float]:
        """Take the gradient step `number`, and return its statistics. `noise` has shape (2, n, action size)."""
        critic_rate, policy_rate = annealed.learning_rate, POLICY_RATE_SHARE * annealed.learning_rate
        self.critic_optimiser.param_groups[0]["lr"] = critic_rate
        self.policy_optimiser.param_groups[0]["lr"] = policy_rate
        statistics = {"critic_loss": descend(self.critic_optimiser, self.critic_loss(batch, noise[0]))}
        self._select_inputs(self.critics.weights[0].detach()[:, : self._critic_inputs], critic_rate)
        if number % POLICY_DELAY:
            return statistics
        self.critics.requires_grad_(False)
        loss, value, entropy = self.policy_loss(batch[0], noise[1], annealed.entropy_per_action)
        descend(self.policy_optimiser, loss)
        self._select_inputs(self.policy.input_weights(), policy_rate)
        _follow(self.target, self.critics, annealed.target_rate)
        _follow(self.averaged, self.policy, 1 / min(max(AVERAGED_SHARE * number / POLICY_DELAY, 1), MOST_AVERAGED))
        self.critics.requires_grad_(True)
        return statistics | {"value": value.item(), "entropy": entropy.item()}

    def _share_of_first(self, values: Tensor) -> Tensor:
        """Return how much the first critic counts, with shape (n,), given both critics' `values` of shape (2, n)."""
        return torch.where(values[0] < values[1], self._lower_share, 1 - self._lower_share)

    def _select_inputs(self, weights: Tensor, learning_rate: float) -> None:
        if self._shrinkage:
            shrink_inputs(weights, self._shrinkage * learning_rate)

    def parts(self) -> dict[str, nn.Module | torch.optim.Optimizer]:
        """Return everything that has state, by its prefix in a checkpoint."""
        return {
            "policy": self.averaged,
            "actor": self.policy,
            "critic": self.critics,
            "target": self.target,
            "temperature": self.temperature,
            "policy_optimiser": self.policy_optimiser,
            "critic_optimiser": self.critic_optimiser,
        }
