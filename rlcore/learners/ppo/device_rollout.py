"""Collecting a rollout from a tensor simulator and estimating its advantages, all on one device."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rlcore.envs.tensors.batch import TensorBatch
from rlcore.learners.ppo import tensor_maths
from rlcore.learners.ppo.config import HiddenStates, Samples
from rlcore.learners.ppo.torch_path import TorchPath
from rlcore.rollout.collector import Collector, OutOfSteps
from rlcore.rollout.device_loop import DeviceLoop
from rlcore.support.graphs import Graphed

if TYPE_CHECKING:
    from rlcore.learners.ppo.learner import Ppo


class DeviceRollouts:
    """Has `HostRollouts`' methods. The learner's statistics live on the device until `close`."""

    @staticmethod
    def suits(path: TorchPath, collector: Collector) -> bool:
        batch = collector.batch
        return isinstance(batch, TensorBatch) and batch.device == path.device and collector.can_be_bypassed

    def __init__(
        self, learner: "Ppo", path: TorchPath, collector: Collector, longest: int, rng: np.random.Generator
    ) -> None:
        assert isinstance(collector.batch, TensorBatch)
        self._learner, self._config, self._collector, self._model = learner, learner.config, collector, path.model
        device, rows, layout = path.device, collector.size, learner.actions
        self._loop, self._choices = DeviceLoop(collector, longest), layout.choices.tolist()
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        self._moments, self._return_moments, self._history_columns = (
            torch.tensor(array, device=device)
            for array in (learner.input_moments, learner.return_moments, learner.scaler.history_columns)
        )
        self._state = torch.zeros(rows, path.state_size, device=device)  # no episode is carried in
        self._return = torch.zeros(rows, dtype=torch.float64, device=device)
        self._first = collector.view.first

        def storage(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(longest, rows, *shape, dtype=dtype, device=device)

        width, state = learner.spaces.critic_inputs, path.state_size
        self._noise = storage(layout.outputs)
        self._stored = (
            *(storage(width), storage(layout.size), storage(), storage(width), storage(state), storage(state)),
            *(storage(dtype=dtype) for dtype in (torch.float64, torch.float64, torch.bool, torch.bool)),
        )
        self._graphed = Graphed(self._step, device, collector.batch.simulator.capturable and not self._config.network)

    def orders(self, samples: int) -> Tensor:
        options = {"generator": self._generator, "device": self._noise.device}
        return torch.stack([torch.randperm(samples, **options) for _ in range(self._config.epochs)])  # type: ignore[call-overload]

    def _step(self) -> None:
        loop, config = self._loop, self._config
        features = tensor_maths.history_differences(loop.inputs, self._history_columns)
        if config.normalise_observations:
            tensor_maths.update_moments(self._moments, features)
        seen = tensor_maths.normalise(self._moments, features, config.normalise_epsilon)
        before = self._state.masked_fill(loop.first[:, None], 0)
        outputs, after = self._model.advance(seen, before)
        self._state.copy_(after)
        noise = self._noise.index_select(0, loop.time)[0]
        chosen, log_probability = tensor_maths.choose(outputs, self._model.policy.log_std, self._choices, noise)
        rewards, terminated, truncated, reached = loop.step(chosen)
        returns = config.gamma * self._return + rewards
        self._return.copy_(returns.masked_fill(loop.first, 0))
        step = seen, chosen, log_probability, reached, before, after, rewards, returns, terminated, truncated
        for stored, tensor in zip(self._stored, step, strict=True):
            stored.index_copy_(0, loop.time, tensor[None])
        loop.time += 1

    def collect(self, count: int) -> tuple[Samples, HiddenStates | None]:
        affordable = self._collector.affordable(count)
        if self._choices:
            self._noise.exponential_(generator=self._generator).clamp_(min=1e-30).log_().neg_()  # Gumbel's
        else:
            self._noise.normal_(generator=self._generator)
        self._loop.begin_rollout()
        with TensorBatch.blaming("training"):
            for _ in range(affordable):
                self._graphed()
        times, rows = self._loop.end_rollout(affordable).T
        if affordable < count:
            raise OutOfSteps
        with torch.no_grad():
            samples, states = self._estimate(count)
        if not self._config.memory:
            return samples, None
        first = np.zeros((count + 1, len(self._first)), bool)
        first[0], first[times + 1, rows] = self._first, True
        self._first = first[-1]
        return samples, HiddenStates(states, first[:-1])

    def _estimate(self, count: int) -> tuple[Samples, Tensor]:
        config, epsilon = self._config, self._config.normalise_epsilon
        inputs, actions, log_probabilities, reached, before, after = (x[:count].flatten(0, 1) for x in self._stored[:6])
        rewards, returns, terminated, truncated = (x[:count] for x in self._stored[6:])
        if config.normalise_rewards:
            tensor_maths.update_moments(self._return_moments, returns.reshape(-1, 1))
            rewards = tensor_maths.normalise_rewards(self._return_moments, rewards, epsilon)
        values = self._model.value(inputs, before).reshape(rewards.shape)
        # Picking out the few that are needed would make the host wait for the device.
        reached = tensor_maths.history_differences(reached, self._history_columns)
        finals = self._model.value(tensor_maths.normalise(self._moments, reached, epsilon), after).reshape(values.shape)
        next_values = torch.where(truncated, finals, torch.cat([values[1:], finals[-1:]]))
        gains = tensor_maths.advantages(
            rewards, values, next_values, terminated, truncated, config.gamma, config.gae_lambda
        )
        standardised = (gains - gains.mean()) / (gains.std(correction=0) + 1e-8)
        targets = (gains + values).float().flatten()
        return Samples(inputs, actions, log_probabilities, standardised.float().flatten(), targets), before  # type: ignore[arg-type]

    def close(self) -> None:
        learner = self._learner
        learner.input_moments[:], learner.return_moments[:] = (
            x.cpu().numpy() for x in (self._moments, self._return_moments)
        )
        if self._config.memory:
            learner.states = self._state.cpu().numpy()
        self._loop.close()
