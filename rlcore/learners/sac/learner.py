"""The SAC learner, which alternates between one step of all environments and updates on replayed steps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from rlcore.envs.spaces import ActionMap
from rlcore.learners import sampling, torch_tools
from rlcore.learners.base import Budget, Learner, rewired_columns
from rlcore.learners.sac.annealing import Annealed
from rlcore.learners.sac.config import SacConfig, sac_misfit
from rlcore.learners.sac.networks import LARGEST_VALUE, Networks, SquashedPolicy
from rlcore.learners.sac.replay import Replay, Windows
from rlcore.policies.actors import ActionFunction
from rlcore.policies.network import Dense, PolicyNetwork, saved_mlp
from rlcore.policies.normalise import history_differences, new_moments, normalise, update_moments
from rlcore.policies.observer import Spaces
from rlcore.rollout.collector import Collector
from rlcore.support.tensor_file import Arrays, copy_into
from rlcore.support.torch_steps import find_device, seeded_torch

CONTEXT_SAMPLE = 1024  # the draws by which the curriculum's distribution is known
HEADROOM = 1.1  # a better policy may earn more than any return so far


class Sac(Learner):
    """SAC with two distributional critics, an automatic temperature and n-step returns."""

    Config = SacConfig
    critic_can_see_parameters = True

    def __init__(self, config: SacConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        self.config, self.actions, self._device = config, ActionMap(spaces.action), find_device(config.device)
        with seeded_torch(rng):
            self.networks = Networks(config, spaces, self.actions.size, self._device)
        self.replay = Replay(spaces.critic_inputs, self.actions.size)
        self._history_columns = spaces.observation_columns()
        self._parameter_columns = slice(spaces.inputs, spaces.critic_inputs - spaces.critic_width)
        self.input_moments, self.return_moments = new_moments(spaces.critic_inputs), new_moments(1)
        self._largest_return, self._updates_due, self._updates = np.zeros(()), np.zeros(()), np.zeros((), np.int64)
        self._returns = np.zeros(config.envs)
        """Each environment's discounted sum of past rewards, which tells how large the values are."""

    @staticmethod
    def misfit(spaces: Spaces) -> str | None:
        return sac_misfit(spaces)

    @staticmethod
    def rewire_critic(arrays: Arrays, spaces: Spaces, sources: Sequence[int | None]) -> Arrays:
        """Reorder the critics' input weights and statistics to match `sources`. New parameters get weights of zero."""
        moments, rewired = arrays["policy.input_moments"], dict(arrays)
        columns, width = rewired_columns(spaces, sources), moments.shape[1]
        rewired["policy.input_moments"] = np.hstack([moments, new_moments(1)])[:, columns]
        first_layer = (
            "critic.weights.0",
            "target.weights.0",
            "critic_optimiser.0.exp_avg",
            "critic_optimiser.0.exp_avg_sq",
        )
        for name in arrays.keys() & first_layer:
            of_inputs, of_actions = np.split(arrays[name], [width], axis=1)
            padded = np.pad(of_inputs, [(0, 0), (0, 1), (0, 0)])
            rewired[name] = np.concatenate([padded[:, columns], of_actions], axis=1)
        return rewired

    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> dict[str, float]:
        config, logged = self.config, defaultdict[str, list[float]](list)
        collector.carry_on()
        wanted = collector.sample_contexts(CONTEXT_SAMPLE, rng)
        effective_share = self.replay.begin_block(wanted, budget.steps, config.replay_steps)
        generator = torch.Generator(self._device).manual_seed(int(rng.integers(2**63)))
        try:
            for _ in range(max(budget.steps // collector.size, 1)):
                annealed = Annealed.at(budget.progress(collector.steps), config)
                self._step(collector, annealed.gamma, rng)
                for statistics in self._catch_up(collector.size, annealed, rng, generator):
                    for name, value in statistics.items():
                        logged[name].append(value)
        finally:  # at the run's step limit too
            self.replay.end_block()
        means = {name: float(np.mean(values)) for name, values in logged.items()}
        if "value" in means:
            means["value"] *= self._reward_scale()
        return means | {
            "temperature": self.networks.temperature["log"].exp().item(),
            "gradient_steps": len(logged["critic_loss"]),
            "learning_rate": annealed.learning_rate,
            "replay_steps": self.replay.steps,
            "effective_share": effective_share,
        }

    def _step(self, collector: Collector, gamma: float, rng: np.random.Generator) -> None:
        """Step all environments once, and store what happened."""
        view = collector.view
        features = self._features(view.critic_inputs)
        self.replay.begin_episodes(view.first, features, collector.tracker.contexts)
        if self._updates:
            actions = self._act(self.networks.policy, features, rng)
        else:
            actions = rng.uniform(-1, 1, (collector.size, self.actions.size))
        rewards, terminated, _, reached = collector.step(self.actions(actions))
        self.replay.add(actions, rewards, terminated, self._features(reached.critic_inputs))
        update_moments(self.input_moments, features)
        # Only a terminal state resets the sum, since values look past a time limit.
        returns = gamma * np.resize(self._returns, collector.size) + rewards
        update_moments(self.return_moments, returns[:, None])
        self._largest_return[...] = max(self._largest_return, np.abs(returns).max())
        self._returns = np.where(terminated, 0, returns)

    def _catch_up(
        self, steps: int, annealed: Annealed, rng: np.random.Generator, generator: torch.Generator
    ) -> Iterator[dict[str, float]]:
        """Make the updates that fall due with `steps` more environment steps, and yield the statistics of each."""
        config = self.config
        if self.replay.steps < min(config.random_steps, config.replay_steps // 2):
            return
        count, self._updates_due[...] = divmod(self._updates_due + steps * config.updates_per_step, 1)
        for _ in range(int(count)):
            drawn = self.replay.draw(config.minibatch, config.return_steps, annealed.gamma, rng)
            scaled = drawn._replace(
                inputs=normalise(self.input_moments, drawn.inputs, 0.0),
                returns=drawn.returns / self._reward_scale(),
                reached=normalise(self.input_moments, drawn.reached, 0.0),
            )
            self._blur_parameters(scaled, rng)
            noise = torch.randn((2, *drawn.actions.shape), generator=generator, device=self._device)
            self._updates += 1
            batch = [torch.as_tensor(x, device=self._device) for x in scaled]
            yield self.networks.update(batch, noise, int(self._updates), annealed)

    def _blur_parameters(self, windows: Windows, rng: np.random.Generator) -> None:
        """Add noise to the standardised parameters that only the critics see, the same at both ends of a window.

        Exact values name an episode, and the critics would learn its luck by heart. The noise's width is that of a
        kernel density estimate from the stored episodes, by Scott's rule.
        """
        first, last = windows.inputs[:, self._parameter_columns], windows.reached[:, self._parameter_columns]
        blur = rng.standard_normal(first.shape, np.float32) * self.replay.episodes ** (-1 / (first.shape[1] + 4))
        first += blur
        last += blur

    def _reward_scale(self) -> float:
        """Return the divisor of the rewards that keeps all values within the critics' histogram, as in SimbaV2."""
        return max(math.sqrt(self.return_moments[2, 0]), HEADROOM * float(self._largest_return) / LARGEST_VALUE) or 1.0

    def _features(self, inputs: np.ndarray) -> np.ndarray:
        return history_differences(inputs, self._history_columns) if len(self._history_columns) > 1 else inputs

    @torch.no_grad()
    def _act(self, policy: SquashedPolicy, features: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        given = normalise(self.input_moments, features, 0.0), sampling.noise(self.actions, (len(features),), rng)
        inputs, noise = (torch.as_tensor(x, dtype=torch.float32, device=self._device) for x in given)
        return policy(inputs, noise)[0].cpu().numpy()

    def policy(self) -> ActionFunction:
        return lambda view, rng: self.actions(self._act(self.networks.averaged, self._features(view.inputs), rng))

    def export_network(self) -> PolicyNetwork:
        arrays, size = torch_tools.save_parts(policy=self.networks.averaged), self.actions.size
        *hidden, last = saved_mlp(arrays, len(self.config.hidden), "relu")
        layers, columns = (*hidden, Dense(last.weight[:size], last.bias[:size], "tanh")), self._history_columns
        return PolicyNetwork(layers, self.input_moments, 0.0, columns if len(columns) > 1 else None)

    def _statistics(self) -> Arrays:
        return {
            "policy.input_moments": self.input_moments,
            "critic.return_moments": self.return_moments,
            "critic.largest_return": self._largest_return,
            "updates": self._updates,
            "updates_due": self._updates_due,
        }

    def replay_blocks(self) -> Replay:
        return self.replay

    def can_stay_in_memory(self) -> bool:
        """Return True, since `save` and the replay buffer's blocks hold all of the state."""
        return True

    def save(self) -> Arrays:
        own = self._statistics() | {"returns": self._returns}
        return torch_tools.save_parts(**self.networks.parts()) | {name: array.copy() for name, array in own.items()}

    def load(self, arrays: Arrays) -> None:
        torch_tools.load_parts(arrays, **self.networks.parts())
        copy_into(self._statistics(), arrays)
        self._returns = np.array(arrays["returns"])
