"""The DQN learner, which acts epsilon-greedily, stores the transitions, and trains on replayed minibatches."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from rlcore.envs.spaces import ActionMap, choices
from rlcore.errors import InputError
from rlcore.learners import torch_tools
from rlcore.learners.base import Budget, Learner, refuse_informed_critic
from rlcore.learners.dqn.config import DqnConfig
from rlcore.learners.dqn.network import QNetwork, Recurrent
from rlcore.learners.dqn.replay import Replay, ReplayBatch
from rlcore.learners.dqn.states import Tokeniser, read_embeddings, stacked
from rlcore.learners.episodic import play
from rlcore.policies.actors import Actor
from rlcore.policies.history import cleared, pushed
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.rollout.collector import Collector
from rlcore.support.tensor_file import Arrays, under_prefix, with_prefix
from rlcore.support.torch_steps import descend, find_device, seeded_torch, set_learning_rate


def choose_commands(
    values: np.ndarray, available: np.ndarray, counts: np.ndarray, epsilon: float, rng: np.random.Generator | None
) -> np.ndarray:
    """Return epsilon-greedy actions as the index of each part's choice, with shape (n, parts).

    The Q-values `values` and the mask `available` have shape (n, choices), with the parts concatenated. `counts` has
    the number of choices of each part. With probability `epsilon`, a whole action is uniform over the available
    choices. `rng` also breaks ties. If it is None, the first best choice is taken.
    """
    if rng is not None:
        values = np.where(rng.random((len(values), 1)) < epsilon, 0, values)  # exploring is a tie between all
    picks = []
    for head in np.split(np.where(available, values, -np.inf), counts.cumsum()[:-1], axis=1):
        tied = head == head.max(1, keepdims=True)
        picks.append((tied if rng is None else tied * (1 + rng.random(head.shape))).argmax(1))
    return np.stack(picks, 1)


class Dqn(Learner):
    """A deep Q-network learner with a replay buffer, a target network and one Q head for each part of the action.

    `online` is the network that is trained, and `best` is a copy of the one that has scored best so far.
    """

    Config = DqnConfig

    def __init__(self, config: DqnConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        if config.encoder != "auto" and (config.encoder == "mlp") == spaces.text:
            fitting = "lstm, rnn, words or bigrams" if spaces.text else "mlp"
            raise InputError(f"learner.encoder: {config.encoder} does not fit these observations. Use {fitting}.")
        refuse_informed_critic(config.kind, spaces)
        self.config, self.actions = config, ActionMap(spaces.action)
        self._device = find_device(config.device)
        with seeded_torch(rng):
            self.online = QNetwork(config, spaces.inputs, self.actions.outputs).to(self._device)
        if config.pretrained_embeddings and not isinstance(self.online.encoder, Recurrent):
            raise InputError("learner.pretrained_embeddings: only the lstm and rnn encoders have embeddings.")
        self.target, self.best = copy.deepcopy(self.online), copy.deepcopy(self.online)
        self._optimiser = torch.optim.RMSprop(
            self.online.parameters(), lr=config.learning_rate, alpha=0.9, eps=1e-8, weight_decay=config.l2
        )
        self.tokeniser = Tokeniser(config) if spaces.text else None
        self._offsets = config.history_offsets()
        self._width, self._dtype = spaces.inputs or config.max_tokens, np.int16 if spaces.text else np.float32
        self.replay = Replay(config.memory, (config.history, self._width), self._dtype, self.actions.choices)
        self.steps, self.largest_reward = 0, 1.0
        self._validation: ReplayBatch | None = None
        self._has_best = False

    @staticmethod
    def misfit(spaces: Spaces) -> str | None:
        return None if len(choices(spaces.action)) else "needs Discrete or MultiDiscrete actions"

    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> dict[str, float]:
        config, history, losses = self.config, self.blank_history(collector.size), []
        if not self.steps and config.pretrained_embeddings:
            self._take_embeddings(config.pretrained_embeddings)
        collector.start()
        while collector.steps < budget.steps:
            view = collector.view
            states, history = self.observe(view, history, learn=True)
            commands = self.choose(self.online, states, view, config.epsilon_at(self.steps), rng)
            rewards, terminated, _, reached = collector.step(self.actions(commands))
            if config.reward_limits:
                rewards = rewards.clip(*config.reward_limits)
            self.largest_reward = max(self.largest_reward, float(rewards.max()))
            next_states, _ = self.observe(reached, history, learn=True)
            self.replay.add(ReplayBatch(states, commands, rewards, terminated, next_states, self._available(reached)))
            losses += self._catch_up(collector.size, rng)
        statistics = {"epsilon": config.epsilon_at(self.steps), "learning_rate": config.learning_rate_at(self.steps)}
        if losses:
            statistics |= {"loss": float(np.mean(losses)), **self._diagnostics()}
        return statistics | (self._keep_best(collector, rng) if config.best_episodes else {})

    def _catch_up(self, new_steps: int, rng: np.random.Generator) -> list[float]:
        """Make the updates and target copies that fall due in the `new_steps` just taken, and return the losses."""
        config, losses = self.config, []
        for _ in range(new_steps):
            self.steps += 1
            if self.steps > config.learn_start and self.steps % config.update_period == 0:
                if self._validation is None:
                    self._validation = self.replay.draw(config.validation_size, 0, 1, rng)
                set_learning_rate(self._optimiser, config.learning_rate_at(self.steps))
                for _ in range(config.replays):
                    batch = self.replay.draw(config.minibatch, config.priority, config.keep_non_terminal, rng)
                    losses.append(self.update(batch))
            if config.target_period and self.steps % config.target_period == 0:
                self.target.load_state_dict(self.online.state_dict())
        return losses

    def errors(self, batch: ReplayBatch) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each head's TD error Q(s, a) - y, with shape (n, heads), and V(s'), with shape (n,).

        All heads share the target y = r + gamma · V(s'). V(s') is the mean over the heads of the best available
        Q-value, and is left out of the target after a termination.
        """
        config, counts = self.config, self.actions.choices.tolist()
        states, actions, rewards, terminated, next_states, available = map(self._tensor, batch)
        with torch.no_grad():
            ahead = (self.target if config.target_period else self.online)(next_states)
            ahead = ahead.masked_fill(~(available | terminated[:, None]), -torch.inf)
            next_values = torch.stack([head.amax(1) for head in ahead.split(counts, 1)]).mean(0)
            rewards = rewards / (self.largest_reward if config.rescale_rewards else 1)
            targets = rewards + config.gamma * next_values * ~terminated
        starts = self._tensor(np.cumsum(counts) - counts)
        return self.online(states).gather(1, actions + starts) - targets[:, None], next_values

    def update(self, batch: ReplayBatch) -> float:
        """Take one gradient step on `batch`, and return the loss, summed over transitions and heads."""
        errors, _ = self.errors(batch)
        if clip := self.config.error_clip:
            loss = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="sum", delta=clip)
        else:
            loss = errors.square().sum() / 2
        return descend(self._optimiser, loss)

    def _diagnostics(self) -> dict[str, float]:
        assert self._validation
        with torch.no_grad():
            errors, next_values = self.errors(self._validation)
        statistics = {"validation_value": next_values.mean().item(), "validation_error": errors.abs().mean().item()}
        for name, weight in self.online.named_parameters():
            if weight.ndim > 1 and weight.grad is not None:
                statistics[f"weight_norm/{name}"] = weight.detach().norm().item()
                statistics[f"gradient_norm/{name}"] = weight.grad.norm().item()
        return statistics

    def _keep_best(self, collector: Collector, rng: np.random.Generator) -> dict[str, float]:
        """Compare the latest network with the best so far, keep the better one, and return their scores.

        The best network plays again each time, since its old score was earned in other contexts.
        """
        collector.finish(FrozenDqn(self, self.online), rng)

        def score(network: QNetwork) -> float:
            actor = FrozenDqn(self, network)
            history = actor.initial_state(collector.size)

            def act(view: PolicyInput) -> tuple[np.ndarray]:
                nonlocal history
                actions, history = actor.act(view, history, rng)
                return (actions,)

            played = play(collector, self.config.best_episodes, act, recorded=False)
            return float(np.mean([rewards.sum() for rewards in played.rewards]))

        latest, best = score(self.online), score(self.best)
        self._has_best = True
        if latest >= best:
            self.best.load_state_dict(self.online.state_dict())
        elif self.config.best == "restore":
            for network in (self.online, self.target):
                network.load_state_dict(self.best.state_dict())
        return {"evaluation_return": latest, "best_return": max(latest, best)}

    def policy(self) -> Actor:
        return FrozenDqn(self, self.best if self._has_best and self.config.best != "keep" else self.online)

    def blank_history(self, envs: int) -> np.ndarray:
        """Return an empty history of encoded observations, with shape (envs, steps remembered, width)."""
        return np.zeros((envs, self._offsets[-1], self._width), self._dtype)

    def observe(self, view: PolicyInput, history: np.ndarray, *, learn: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's states, with shape (envs, config.history, width), and `history` with `view` added.

        With `learn`, unknown words are added to the vocabulary.
        """
        encoded = self.tokeniser(view.inputs, learn=learn) if self.tokeniser else view.inputs
        history = cleared(history, view.first)
        return stacked(encoded, history, self._offsets), pushed(history, encoded)

    def choose(self, network: QNetwork, states: np.ndarray, view: PolicyInput, epsilon: float, rng: Any) -> np.ndarray:
        """Return the epsilon-greedy choices of `network` in `states`, with shape (envs, parts)."""
        with torch.no_grad():
            values = network(self._tensor(states)).cpu().numpy()
        return choose_commands(values, self._available(view), self.actions.choices, epsilon, rng)

    def _available(self, view: PolicyInput) -> np.ndarray:
        return np.ones((len(view.first), self.actions.outputs), bool) if view.action_mask is None else view.action_mask

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self._device)

    def _take_embeddings(self, path: str) -> None:
        assert self.tokeniser
        # Half of the vocabulary stays free for the environment's words that the file lacks.
        vectors = read_embeddings(path, self.config.embedding, max(self.config.vocabulary // 2, 1))
        self.tokeniser.learn(vectors)
        for network in (self.online, self.target, self.best):
            table = network.get_parameter("encoder.embedding.weight").data
            table[[self.tokeniser.ids[word] for word in vectors]] = table.new_tensor(list(vectors.values()))

    def _parts(self) -> dict[str, Any]:
        return {
            "policy.latest": self.online,
            "policy.best": self.best,
            "target": self.target,
            "optimiser": self._optimiser,
        }

    def can_stay_in_memory(self) -> bool:
        """Return True, since `save` holds all of the state."""
        return True

    def save(self) -> Arrays:
        arrays = torch_tools.save_parts(**self._parts()) | with_prefix("replay", self.replay.save())
        arrays |= {"steps": np.array(self.steps), "largest_reward": np.array(self.largest_reward)}
        arrays |= {"policy.has_best": np.array(self._has_best)}
        arrays |= with_prefix("validation", self._validation._asdict() if self._validation else {})
        return arrays | ({"policy.vocabulary": self.tokeniser.save()} if self.tokeniser else {})

    def load(self, arrays: Arrays) -> None:
        torch_tools.load_parts(arrays, **self._parts())
        self.replay.load(under_prefix("replay", arrays))
        self.steps, self.largest_reward = int(arrays["steps"]), float(arrays["largest_reward"])
        self._has_best = bool(arrays.get("policy.has_best", True))
        if validation := under_prefix("validation", arrays):
            self._validation = ReplayBatch(**validation)
        if self.tokeniser:
            self.tokeniser.load(arrays["policy.vocabulary"])


@dataclass(frozen=True)
class FrozenDqn(Actor):
    """An actor that plays one of a DQN's networks without learning. Its state is the history of observations."""

    learner: Dqn
    network: QNetwork

    def initial_state(self, envs: int) -> np.ndarray:
        return self.learner.blank_history(envs)

    def act(
        self, view: PolicyInput, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        learner = self.learner
        states, history = learner.observe(view, state, learn=False)
        return learner.actions(
            learner.choose(self.network, states, view, learner.config.evaluation_epsilon, rng)
        ), history
