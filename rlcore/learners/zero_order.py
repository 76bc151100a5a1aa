"""Zero-order backpropagation (Usunier et al., 2016), a learner for discrete actions.

The policy picks the candidate action with the highest score Ψ · w, where Ψ are the candidate's features. It explores by
adding noise to the weights w, which stays the same for a whole episode.
"""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import nn

from rlcore.envs.spaces import ActionMap, choices
from rlcore.errors import InputError, describe
from rlcore.learners import torch_tools
from rlcore.learners.base import Budget, Learner, refuse_informed_critic, scheduled
from rlcore.learners.episodic import EpisodicConfig, Played, play
from rlcore.policies.actors import ActionFunction
from rlcore.policies.network import PolicyNetwork
from rlcore.policies.normalise import new_moments, normalise, update_moments
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.rollout.collector import Collector
from rlcore.support.plugins import import_object
from rlcore.support.search_space import Axis, by_factors, one_of
from rlcore.support.settings import Fixed
from rlcore.support.tensor_file import Arrays, copy_into
from rlcore.support.torch_steps import descend, find_device, seeded_torch, set_learning_rate


class Decision(NamedTuple):
    """The output of a zero-order model for one part of the action. Each candidate's score is `features @ weights`."""

    features: torch.Tensor
    """The features Ψ of each candidate, with shape (n, candidates, embedding size)."""
    weights: torch.Tensor
    """The scoring weights w, with shape (embedding size,). Exploration noise is added to these."""
    noise_index: int
    """Decisions with the same index share their noise. Give the same index to those that share their weights."""
    value: torch.Tensor | None = None
    """The critic's value of each state, with shape (n,). It is needed if `value_weight` is above zero."""
    mask: torch.Tensor | None = None
    """True for the candidates that the model allows, with shape (n, candidates). The environment's mask applies too."""


class ZeroOrderConfig(EpisodicConfig):
    """The options of `learner.kind: zero-order`."""

    delta: float = Field(0.001, gt=0)
    """The length of the noise on the scoring weights. Raise it to explore more."""
    learning_rate: float = Field(5e-5, gt=0)
    """The learning rate at the start of the run. With Adam, a twentieth of `delta` is a good first guess."""
    episodes_per_update: int = Field(10, ge=1, le=10_000)
    """The number of complete episodes that are played for each optimiser step."""
    antithetic: bool = False
    """Play episodes in pairs with opposite noise, the same context and the same seed."""
    value_weight: float = Field(0.0, ge=0)
    """The weight of the critic's squared error. Above zero, the critic's value is also subtracted from the returns."""
    returns: Literal["average", "sum"] = "average"
    """Whether a return is the average or the sum of later rewards. Use `sum` if all steps pay alike, as in CartPole."""
    normalise_observations: Annotated[bool, Fixed] = True
    """Standardise inputs by running statistics. Without it, small inputs drown in the model's biases."""
    normalise_epsilon: float = Field(0.0, ge=0)
    """This is added to the running variances. At 0 any scale works, and an input that has never varied is ignored."""
    embedding: Annotated[int, Fixed] = Field(16, ge=1, le=4096)
    """The number of features that the default model gives each candidate action."""
    model: Annotated[str | None, Fixed] = None
    """Your own model, as `module:name`. `name(inputs, choices)` gives a torch module that returns `Decision`s in a
    list.
    """

    @model_validator(mode="after")
    def _pairs_are_whole(self) -> Self:
        if self.antithetic and self.episodes_per_update % 2:
            raise ValueError("`antithetic` needs an even `episodes_per_update`")
        return self

    def search_space(self) -> dict[str, Axis]:
        return {
            "learning_rate": by_factors(1e-5, 0.1),
            "delta": by_factors(1e-3, 0.3),
            "episodes_per_update": one_of(4, 10, 16, 32),
        }


class DefaultModel(nn.Module):
    """The default zero-order model. One MLP gives all candidates' features, and each action part has its weights."""

    def __init__(self, inputs: int, counts: list[int], config: ZeroOrderConfig) -> None:
        super().__init__()
        self._counts = counts
        self.embed = torch_tools.mlp([inputs, *config.hidden, sum(counts) * config.embedding], config.activation)
        # Zero, so that the first episodes are all noise and `delta` alone sets the weights' scale.
        self.weights = nn.Parameter(torch.zeros(len(counts), config.embedding))
        self.critic = torch_tools.mlp([inputs, *config.hidden, 1], config.activation) if config.value_weight else None

    def forward(self, inputs: torch.Tensor) -> list[Decision]:
        features = (
            self.embed(inputs).tanh().reshape(-1, sum(self._counts), self.weights.shape[1]).split(self._counts, 1)
        )
        value = self.critic(inputs)[:, 0] if self.critic and torch.is_grad_enabled() else None
        return [Decision(part, self.weights[index], index, value) for index, part in enumerate(features)]


def decide(
    decision: Decision, shift: torch.Tensor | float, allowed: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the index of the best allowed candidate, with shape (n,), and all scores, with shape (n, candidates).

    The scores are Ψ · (w + shift). They are minus infinity where `allowed` or the decision's own mask is False.
    """
    scores = (decision.features @ (decision.weights + shift).unsqueeze(-1))[..., 0]
    for mask in (allowed, decision.mask):
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
    return scores.argmax(1), scores


def returns_to_come(rewards: np.ndarray, kind: str) -> np.ndarray:
    """Return, for each step of an episode, the `sum` or `average` of its reward and all later ones.

    `rewards` and the result have shape (steps,).
    """
    sums = rewards[::-1].cumsum()[::-1]
    return sums / np.arange(len(rewards), 0, -1) if kind == "average" else sums


class ZeroOrder(Learner):
    """The zero-order learner, which perturbs its scoring weights for each episode and follows what did well."""

    Config = ZeroOrderConfig

    def __init__(self, config: ZeroOrderConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        refuse_informed_critic(config.kind, spaces)
        self.config, self._actions = config, ActionMap(spaces.action)
        self._device, self._counts = find_device(config.device), self._actions.choices.tolist()
        try:
            with seeded_torch(rng):
                arguments = spaces.inputs, self._counts
                model = import_object(config.model)(*arguments) if config.model else DefaultModel(*arguments, config)
            self.model = model.to(self._device).eval()
            self._noise_sizes = self._inspect(self.model(torch.zeros(2, spaces.inputs, device=self._device)))
        except Exception as error:
            raise InputError(f"learner.model: {config.model} does not work: {describe(error)}") from error
        self._moments = new_moments(spaces.inputs)
        self._optimiser = config.make_optimiser(self.model.parameters())

    def _inspect(self, decisions: Sequence[Decision]) -> dict[int, int]:
        """Check the shapes of a model's decisions, and return the length of the noise vector of each noise index."""
        shapes = [tuple(decision.features.shape) for decision in decisions]
        expected = [(2, count, len(x.weights)) for count, x in zip(self._counts, decisions, strict=False)]
        if len(decisions) != len(self._counts) or shapes != expected:
            raise ValueError(f"expected features (2, candidates, E) for candidates {self._counts}, got {shapes}")
        if self.config.value_weight and any(decision.value is None for decision in decisions):
            raise ValueError("`value_weight` needs every decision to have a value")
        sizes = {decision.noise_index: len(decision.weights) for decision in decisions}
        if any(sizes[decision.noise_index] != len(decision.weights) for decision in decisions):
            raise ValueError("decisions that share a noise index need weights of one length")
        return sizes

    @staticmethod
    def misfit(spaces: Spaces) -> str | None:
        fits = len(choices(spaces.action)) and not spaces.text
        return None if fits else "needs numeric observations and Discrete or MultiDiscrete actions"

    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> dict[str, float]:
        config, losses, rewards = self.config, [], []
        while collector.steps < budget.steps:
            rate = scheduled(config.learning_rate, config.learning_rate_schedule, budget.progress(collector.steps))
            set_learning_rate(self._optimiser, rate)
            noise = self.draw_noise(rng)
            played = self._explore(collector, noise)
            losses.append(self.update(played, noise))
            if config.normalise_observations:  # after the episodes, so that both of a pair face the same policy
                update_moments(self._moments, played.columns[0])
            rewards += [episode.sum() for episode in played.rewards]
        means = {"loss": float(np.mean(losses)), "episode_reward": float(np.mean(rewards))}
        return means | {"updates": len(losses), "learning_rate": rate}

    def draw_noise(self, rng: np.random.Generator) -> dict[int, torch.Tensor]:
        """Return random unit vectors for each noise index, with shape (episodes per update, embedding size)."""
        noise = {}
        for index, size in self._noise_sizes.items():
            draws = rng.standard_normal((self.config.episodes_per_update, size))
            if self.config.antithetic:
                draws[1::2] = -draws[::2]
            draws /= np.linalg.norm(draws, axis=1, keepdims=True)
            noise[index] = torch.as_tensor(draws, dtype=torch.float32, device=self._device)
        return noise

    def _explore(self, collector: Collector, noise: dict[int, torch.Tensor]) -> Played:
        def act(view: PolicyInput) -> tuple[np.ndarray, ...]:
            numbers = torch.as_tensor(collector.episode_numbers * collector.running)
            chosen = self._choose(view, {index: self.config.delta * u[numbers] for index, u in noise.items()})
            return self._actions(chosen), view.inputs, chosen

        return play(collector, self.config.episodes_per_update, act, paired=self.config.antithetic)

    def update(self, played: Played, noise: dict[int, torch.Tensor]) -> float:
        """Take one optimiser step on episodes that were played with `noise`, and return the surrogate loss.

        Let g = (R - v) u, where R is a step's return, v the critic's value and u the episode's noise. The weights w
        ascend along g, and the chosen candidate's features Ψ_a ascend along g ⊙ sign(w ⊙ Ψ_a).
        """
        config, lengths = self.config, [len(rewards) for rewards in played.rewards]
        to_come = np.concatenate([returns_to_come(rewards, config.returns) for rewards in played.rewards])
        arrays = (
            normalise(self._moments, played.columns[0], config.normalise_epsilon),
            played.columns[1],
            to_come.astype(np.float32),
            np.repeat(np.arange(len(lengths)), lengths),
        )
        inputs, chosen, returns, episode = (torch.as_tensor(array, device=self._device) for array in arrays)
        loss = returns.new_zeros(())
        for part, decision in enumerate(self.model(inputs)):
            surprise = returns - decision.value if config.value_weight else returns
            g = surprise.detach()[:, None] * noise[decision.noise_index][episode]
            row = decision.features[torch.arange(len(inputs)), chosen[:, part]]
            loss = loss - (g * (decision.weights + row * (decision.weights * row).detach().sign())).sum()
            loss = loss + config.value_weight * surprise.square().sum()
        return descend(self._optimiser, loss / len(lengths))

    def _choose(self, view: PolicyInput, shifts: dict[int, torch.Tensor]) -> np.ndarray:
        masks: Sequence[torch.Tensor | None] = [None] * len(self._counts)
        if view.action_mask is not None:
            masks = torch.as_tensor(view.action_mask, device=self._device).split(self._counts, 1)
        with torch.no_grad():
            decisions = self.model(
                torch.as_tensor(
                    normalise(self._moments, view.inputs, self.config.normalise_epsilon), device=self._device
                )
            )
            picks = [
                decide(x, shifts.get(x.noise_index, 0.0), mask)[0] for x, mask in zip(decisions, masks, strict=True)
            ]
        return torch.stack(picks, 1).cpu().numpy()

    def policy(self) -> ActionFunction:
        """Return the greedy policy. It ignores `rng`, because the noise on the weights is only for training."""
        return lambda view, _: self._actions(self._choose(view, {}))

    def export_network(self) -> PolicyNetwork:
        def scores(inputs: torch.Tensor) -> torch.Tensor:
            return torch.cat([decide(decision, 0.0, None)[1] for decision in self.model(inputs)], dim=1)

        layers = torch_tools.Through(self.model, scores)
        return PolicyNetwork(layers, self._moments, self.config.normalise_epsilon, obeys_masks=True)

    def can_stay_in_memory(self) -> bool:
        """Return True, unless the model or the optimiser is the user's own, which may have unsaved state."""
        return not self.config.model and ":" not in self.config.optimiser

    def save(self) -> Arrays:
        arrays = torch_tools.save_parts(policy=self.model, optimiser=self._optimiser)
        return arrays | {"policy.input_moments": self._moments.copy()}

    def load(self, arrays: Arrays) -> None:
        torch_tools.load_parts(arrays, policy=self.model, optimiser=self._optimiser)
        copy_into({"policy.input_moments": self._moments}, arrays)
