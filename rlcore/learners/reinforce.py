"""REINFORCE (Williams, 1992), which minimises -Σ_t A_t log π(a_t | s_t) over whole episodes."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from scipy.signal import lfilter

from rlcore.envs.spaces import ActionMap
from rlcore.learners import sampling, torch_tools
from rlcore.learners.base import Budget, Learner, refuse_informed_critic, scheduled
from rlcore.learners.episodic import EpisodicConfig, Played, play
from rlcore.policies.actors import ActionFunction
from rlcore.policies.network import PolicyNetwork, saved_mlp
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.rollout.collector import Collector
from rlcore.support.search_space import Axis, by_factors, one_of
from rlcore.support.settings import Fixed, Initial
from rlcore.support.tensor_file import Arrays
from rlcore.support.torch_steps import descend, find_device, seeded_torch, set_learning_rate


class ReinforceConfig(EpisodicConfig):
    """The options of `learner.kind: reinforce`."""

    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor of the returns."""
    episodes_per_update: int = Field(1, ge=1, le=10_000)
    """The number of episodes whose losses are averaged in one update. More gives steadier, rarer updates."""
    episodes: int | None = Field(None, ge=1)
    """If set, each attempt at an iteration plays this many episodes, and `steps_per_iteration` is ignored."""
    step_cap: int | None = Field(None, ge=1)
    """Training episodes are cut off after this many steps."""
    mode: Literal["batch", "sequential"] = "batch"
    """`batch` takes one optimiser step for each update. `sequential` takes one for each time step, in order."""
    baseline: Literal["none", "constant", "mean", "standardise"] = "none"
    """What is subtracted from the returns. `mean` and `standardise` use each episode's own statistics."""
    constant: float = 0.0
    """The value that `baseline: constant` subtracts from the returns."""
    eps: float = Field(1e-8, gt=0)
    """This is added to the standard deviation that `baseline: standardise` divides by."""
    normalise: bool = False
    """After subtracting the baseline, divide each episode's returns by their largest magnitude."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The dropout probability in the default network's hidden layers, during training."""
    initial_log_std: Annotated[float, Initial] = Field(0.0, ge=-20, le=5)
    """The initial log standard deviation of continuous actions, in units where their bounds are -1 and 1."""
    network: Annotated[str | None, Fixed] = None
    """Your own network, as `module:function`. `function(inputs, outputs)` returns a torch module."""

    def search_space(self) -> dict[str, Axis]:
        return {
            "learning_rate": by_factors(1e-4, 0.05),
            "gamma": one_of(0.9, 0.95, 0.98, 0.99, 0.995),
            "episodes_per_update": by_factors(1, 32),
        }


def episode_weights(rewards: np.ndarray, config: ReinforceConfig) -> np.ndarray:
    """Return the weight A_t of each step's log-probability in one episode. Both arrays have shape (steps,).

    A_t is the return G_t = Σ_{k≥t} gamma^(k-t) r_k, after the config's baseline and normalisation.
    """
    weights = lfilter([1.0], [1.0, -config.gamma], rewards[::-1])[::-1]
    if config.baseline != "none":
        weights = weights - (config.constant if config.baseline == "constant" else weights.mean())
    if config.baseline == "standardise":
        weights = weights / (weights.std() + config.eps)
    if config.normalise and weights.any():
        weights = weights / np.abs(weights).max()
    return weights


class Reinforce(Learner):
    """The REINFORCE learner, with a Gaussian or categorical torch policy and no critic."""

    Config = ReinforceConfig

    def __init__(self, config: ReinforceConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        refuse_informed_critic(config.kind, spaces)
        self.config, self._actions = config, ActionMap(spaces.action)
        self._device = find_device(config.device)
        with seeded_torch(rng):
            net = torch_tools.network(config, spaces.inputs, self._actions.outputs)
        self.model = torch_tools.PolicyNet(net, self._actions, config.initial_log_std).to(self._device)
        self._optimiser = config.make_optimiser(self.model.parameters())
        self._dropped_units = sum(config.hidden) if config.dropout and not config.network else 0

    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> dict[str, float]:
        config, losses, played_episodes = self.config, [], 0

        def act(view: PolicyInput) -> tuple[np.ndarray, ...]:
            # The dropout masks are kept, so that the gradient is that of the network that acted.
            shape = len(view.inputs), self._dropped_units
            masks = ((rng.random(shape) >= config.dropout) / (1 - config.dropout)).astype(np.float32)
            chosen = self._choose(view.inputs, masks, rng)
            return self._actions(chosen), view.inputs, masks, chosen

        while played_episodes < config.episodes if config.episodes else collector.steps < budget.steps:
            count = min(config.episodes_per_update, (config.episodes or 10**9) - played_episodes)
            progress = budget.progress(collector.steps)
            rate = scheduled(config.learning_rate, config.learning_rate_schedule, progress)
            set_learning_rate(self._optimiser, rate)
            losses.append(self.update(play(collector, count, act, step_cap=config.step_cap)))
            played_episodes += count
        return {"loss": float(np.mean(losses)), "updates": len(losses), "learning_rate": rate}

    def update(self, played: Played) -> float:
        """Update the policy on `played`, and return the loss, summed over steps and averaged over episodes."""
        weights = np.concatenate([episode_weights(rewards, self.config) for rewards in played.rewards])
        arrays = *played.columns, (weights / len(played.rewards)).astype(np.float32)
        tensors = [torch.as_tensor(array, device=self._device) for array in arrays]
        total, terms = 0.0, 1 if self.config.mode == "sequential" else len(weights)
        for inputs, masks, actions, part in zip(*(tensor.split(terms) for tensor in tensors), strict=True):
            log_probabilities, _ = self.model.log_prob_and_entropy(self._outputs(inputs, masks), actions)
            total += descend(self._optimiser, -(part * log_probabilities).sum())
        return total

    def _outputs(self, inputs: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        if not masks.shape[1]:
            return self.model.net(inputs)
        *hidden, last = self.model.net.children()
        for linear, activation, mask in zip(
            hidden[::2], hidden[1::2], masks.split([*self.config.hidden], 1), strict=True
        ):
            inputs = activation(linear(inputs) * mask)
        return last(inputs)

    def _choose(self, inputs: np.ndarray, masks: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        with torch.no_grad():
            outputs = self._outputs(*(torch.as_tensor(x, device=self._device) for x in (inputs, masks))).cpu().numpy()
        noise = sampling.noise(self._actions, (len(inputs),), rng)
        return sampling.choose(outputs, self.model.log_std.detach().cpu().numpy(), self._actions.choices, noise)[0]

    def policy(self) -> ActionFunction:
        return lambda view, rng: self._actions(self._choose(view.inputs, np.zeros((0, 0), np.float32), rng))

    def export_network(self) -> PolicyNetwork:
        config = self.config
        return PolicyNetwork(
            self.model.net if config.network else saved_mlp(self.save(), len(config.hidden), config.activation)
        )

    def can_stay_in_memory(self) -> bool:
        """Return True, unless the network or the optimiser is the user's own, which may have unsaved state."""
        return not self.config.network and ":" not in self.config.optimiser

    def save(self) -> Arrays:
        return torch_tools.save_parts(policy=self.model, optimiser=self._optimiser)

    def load(self, arrays: Arrays) -> None:
        torch_tools.load_parts(arrays, policy=self.model, optimiser=self._optimiser)
