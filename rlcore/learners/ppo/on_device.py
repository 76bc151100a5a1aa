"""PPO's acting and advantage estimation on tensors, for rollouts that stay on a tensor simulator's device."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from rlcore.learners.ppo import tensor_maths
from rlcore.learners.ppo.actor import PpoActor
from rlcore.learners.ppo.config import Samples
from rlcore.learners.ppo.estimator import Estimator
from rlcore.learners.ppo.ranks import pool_moments
from rlcore.learners.ppo.torch_path import TorchPath
from rlcore.rollout.rollouts import Decision, DeviceActor, Rollout
from rlcore.support.team import Team

if TYPE_CHECKING:
    from rlcore.learners.ppo.learner import Ppo


class TorchPpoActor(PpoActor, DeviceActor):
    """The training actor of a PPO learner whose networks are torch modules."""

    def __init__(self, learner: "Ppo", longest: int) -> None:
        """`longest` is the number of steps of the longest rollout that the actor will play."""
        super().__init__(learner)
        assert isinstance(learner.path, TorchPath)
        self.model, self.device, self.capturable = learner.path.model, learner.path.device, not learner.config.network
        self._longest, self._choices = longest, learner.actions.choices.tolist()
        self.generator: torch.Generator | None = None

    def begin_rollout(self, envs: int, rng: np.random.Generator) -> None:
        """Draw the rollout's noise. The first call also copies the statistics and hidden states to the device."""
        learner = self.learner
        if self.generator is None:
            self.generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**63)))
            states = learner.states if learner.config.memory else np.zeros((envs, 0), np.float32)
            self._moments, self._history_columns, self._states = (
                torch.tensor(array, device=self.device)
                for array in (learner.input_moments, learner.scaler.history_columns, states)
            )
            self.noise = torch.zeros(self._longest, envs, learner.actions.outputs, device=self.device)
        if self._choices:
            self.noise.exponential_(generator=self.generator).clamp_(min=1e-30).log_().neg_()  # Gumbel noise
        else:
            self.noise.normal_(generator=self.generator)

    def scaled(self, inputs: Tensor, learn: bool) -> Tensor:
        """Normalise `inputs`, of shape (n, critic inputs). With `learn`, update the running statistics first."""
        features = tensor_maths.history_differences(inputs, self._history_columns)
        if learn:
            tensor_maths.update_moments(self._moments, features)
        return tensor_maths.normalise(self._moments, features, self.learner.config.normalise_epsilon)

    def act_on_device(self, inputs: Tensor, first: Tensor, time: Tensor) -> Decision:
        """Return the decision that `act` would make with the same noise."""
        config = self.learner.config
        inputs, states = self.scaled(inputs, config.normalise_observations), self._states.masked_fill(first[:, None], 0)
        outputs, next_states = self.model.advance(inputs, states)
        self._states.copy_(next_states)
        noise = self.noise.index_select(0, time)[0]
        chosen, log_probabilities = tensor_maths.choose(outputs, self.model.policy.log_std, self._choices, noise)
        extras = {"states": states, "next_states": next_states} if config.memory else {}
        return Decision(inputs, chosen, extras | {"log_probabilities": log_probabilities})

    def adopt_moments(self) -> None:
        """Copy the learner's running statistics to the device, after the host has changed them."""
        self._moments.copy_(torch.as_tensor(self.learner.input_moments))

    def end_rollout(self) -> None:
        """Copy the running statistics and the hidden states back to the learner."""
        self.learner.input_moments[:] = self._moments.cpu().numpy()
        if self.learner.config.memory:
            self.learner.states = self._states.cpu().numpy().copy()


class DeviceEstimator(Estimator):
    """An `Estimator` for rollouts of tensors, whose samples stay on the device."""

    def __init__(self, actor: TorchPpoActor, envs: int, rng: np.random.Generator, team: Team) -> None:
        super().__init__(actor.learner, envs, rng, team)
        self._actor = actor
        self._returns, self._moments = (
            torch.tensor(array, device=actor.device) for array in (self._returns, actor.learner.return_moments)
        )

    def samples(self, rollout: Rollout) -> Samples:
        if self._team.size > 1:
            self._actor.adopt_moments()
        return super().samples(rollout)

    def orders(self, samples: int) -> Tensor:
        """Return a random order of the samples for each epoch, with shape (epochs, samples)."""
        generator, device = self._actor.generator, self._actor.device
        return torch.stack(
            [torch.randperm(samples, generator=generator, device=device) for _ in range(self._config.epochs)]
        )

    def _normalised_rewards(self, rollout: Rollout) -> Tensor:
        ended = rollout.terminated | rollout.truncated
        returns = tensor_maths.running_returns(rollout.rewards, ended, self._config.gamma, self._returns)
        tensor_maths.update_moments(self._moments, returns.reshape(-1, 1))
        moments, before = self._learner.return_moments, self._learner.return_moments.copy()
        moments[:] = self._moments.cpu().numpy()
        if self._team.size > 1:
            pool_moments(moments, before, self._team)
            self._moments.copy_(torch.as_tensor(moments))
        return tensor_maths.normalise_rewards(self._moments, rollout.rewards, self._config.normalise_epsilon)

    @torch.no_grad()
    def _values(self, inputs: Tensor, states: Tensor | None) -> Tensor:
        return self._actor.model.value(inputs, inputs[:, :0] if states is None else states)

    def _next_values(self, rollout: Rollout, values: Tensor) -> Tensor:
        # Picking out the few reached states that are needed would make the host wait for the device.
        states = rollout.extras["next_states"].flatten(0, 1) if self._config.memory else None
        reached = self._values(self._actor.scaled(rollout.reached.flatten(0, 1), False), states).reshape(values.shape)
        return torch.where(rollout.truncated, reached, torch.cat([values[1:], reached[-1:]]))

    def _advantages(self, *arguments: Any) -> Tensor:
        return tensor_maths.advantages(*arguments)

    def _std(self, array: Tensor) -> Tensor:
        return array.std(correction=0)

    def _float32(self, array: Tensor) -> Tensor:
        return array.float()
