"""Stable-Baselines3's algorithms as an rlcore learner. Their state is saved as arrays, never as pickles."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium.spaces import Box
from pydantic import Field

from rlcore.errors import InputError, describe
from rlcore.learners import torch_tools
from rlcore.learners.base import Budget, Learner, LearnerConfig, refuse_informed_critic
from rlcore.policies.actors import ActionFunction
from rlcore.policies.network import Dense, PolicyNetwork
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.rollout.collector import Collector
from rlcore.support.plugins import import_extra
from rlcore.support.search_space import Axis, by_factors, one_of
from rlcore.support.settings import Fixed, Initial, Operational, Role
from rlcore.support.tensor_file import Arrays, under_prefix
from rlcore.support.torch_steps import find_device, seeded_torch

_CONTINUOUS_ONLY = ("sac", "td3", "ddpg")
_REPLAY = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_OURS = ("policy", "env", "seed", "device", "tensorboard_log", "optimize_memory_usage", "_init_setup_model")


class Sb3Config(LearnerConfig):
    """The options of `learner.kind: sb3`."""

    algorithm: Annotated[Literal["sac", "td3", "ddpg", "ppo", "a2c"], Fixed] = "sac"
    """The Stable-Baselines3 algorithm to train with."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for the algorithm's constructor. `buffer_size` defaults to 200,000, as checkpoints hold the buffer."""
    action_noise: float = Field(0.0, ge=0)
    """The standard deviation of Gaussian exploration noise, which TD3 and DDPG need. Actions span -1 to 1."""
    device: Annotated[str, Operational] = "cpu"
    """The torch device of the networks, such as `cuda`."""

    def keys_with(self, role: Role) -> list[str]:
        return super().keys_with(role) + ["kwargs.policy_kwargs", "kwargs.use_sde"] * (role == Initial)

    def search_space(self) -> dict[str, Axis]:
        return {"kwargs.learning_rate": by_factors(5e-5, 5e-3), "kwargs.gamma": one_of(0.9, 0.95, 0.98, 0.99, 0.995)}


@contextmanager
def _seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generators, from which Stable-Baselines3 draws, and restore them when the context ends."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with seeded_torch(rng):
            random.seed(int(rng.integers(2**32)))
            np.random.seed(rng.integers(2**32))  # noqa: NPY002
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


class Sb3(Learner):
    """A learner that trains Stable-Baselines3's SAC, TD3, DDPG, PPO or A2C, with its `MlpPolicy`."""

    Config = Sb3Config

    def __init__(self, config: Sb3Config, spaces: Spaces, rng: np.random.Generator) -> None:
        sb3 = import_extra("stable_baselines3", "sb3")
        from stable_baselines3.common.logger import Logger
        from stable_baselines3.common.noise import NormalActionNoise

        from rlcore.learners.sb3_env import CollectorVecEnv

        # Stable-Baselines3 writes into `policy_kwargs`, which must not change the run's config.
        off_policy, kwargs = config.algorithm in _CONTINUOUS_ONLY, copy.deepcopy(config.kwargs)
        if off_policy and not isinstance(spaces.action, Box):
            raise InputError(f"learner.algorithm: {config.algorithm} needs continuous actions. These fit: ppo, a2c.")
        if isinstance(spaces.action, Box) and (spaces.action.low == spaces.action.high).any():
            raise InputError("learner: Stable-Baselines3 cannot scale an action whose bounds are equal. Use ppo.")
        refuse_informed_critic(config.kind, spaces)
        if taken := kwargs.keys() & _OURS:
            raise InputError(f"learner.kwargs.{min(taken)}: rlcore sets this itself. Remove it.")
        if off_policy:
            kwargs.setdefault("buffer_size", 200_000)
        if config.action_noise:
            zeros = np.zeros(spaces.action.shape or ())
            kwargs["action_noise"] = NormalActionNoise(zeros, zeros + config.action_noise)
        self._env = CollectorVecEnv(config.envs, spaces)
        algorithm, device = getattr(sb3, config.algorithm.upper()), find_device(config.device)
        try:
            with _seeded_globals(rng):
                self.model = algorithm("MlpPolicy", self._env, device=device, **kwargs)
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(f"learner: {config.algorithm} refuses these settings ({describe(error)}).") from error
        self.model.set_logger(Logger(None, []))

    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> dict[str, float]:
        self._env.collector = collector
        self.model.logger.name_to_value.clear()  # drop the statistics of an earlier iteration
        self.model._last_obs = None  # makes `learn` begin with a reset
        if (buffer := getattr(self.model, "replay_buffer", None)) and buffer.size():
            abandoned = buffer.dones[buffer.pos - 1] == 0  # n-step returns must not run on past the reset
            buffer.dones[buffer.pos - 1, abandoned] = buffer.timeouts[buffer.pos - 1, abandoned] = 1
        self.model.action_space.seed(int(rng.integers(2**32)))
        with _seeded_globals(rng):
            self.model.learn(budget.steps, reset_num_timesteps=False, log_interval=None)
        logged = self.model.logger.name_to_value
        return {name.removeprefix("train/"): float(x) for name, x in logged.items() if name.startswith("train/")}

    def policy(self) -> ActionFunction:
        def act(view: PolicyInput, rng: np.random.Generator | None) -> np.ndarray:
            if rng is None:
                return self._env.from_sb3(self.model.predict(view.inputs, deterministic=True)[0])
            with seeded_torch(rng):
                return self._env.from_sb3(self.model.predict(view.inputs)[0])

        return act

    def export_network(self) -> PolicyNetwork:
        policy, layout = self.model.policy, self._env.layout

        if layers := self._plain_layers():
            return PolicyNetwork(layers)

        def outputs(inputs: Any) -> Any:
            if policy.squash_output:
                return policy._predict(inputs, deterministic=True)
            raw = policy.action_net(policy.mlp_extractor.forward_actor(inputs))
            return (raw - raw.new_tensor(layout.centre)) / raw.new_tensor(layout.scale) if layout.continuous else raw

        return PolicyNetwork(torch_tools.Through(policy, outputs))

    def _plain_layers(self) -> tuple[Dense, ...]:
        """Return the greedy policy as dense layers, or no layers if it has more than linear layers, tanh and ReLU."""
        from torch import nn

        policy, layout, algorithm = self.model.policy, self._env.layout, type(self.model).__name__.lower()
        if self.model.use_sde or "features_extractor_class" in (self.model.policy_kwargs or {}):
            return ()
        if algorithm in _CONTINUOUS_ONLY:
            modules = [*policy.actor.latent_pi, policy.actor.mu, nn.Tanh()] if algorithm == "sac" else policy.actor.mu
        else:
            modules = [*policy.mlp_extractor.policy_net, policy.action_net]
        layers: list[Dense] = []
        for module in modules:
            if type(module) is nn.Linear:
                layers.append(Dense(module.weight.detach().numpy(), module.bias.detach().numpy(), None))
            elif type(module) in (nn.Tanh, nn.ReLU):
                layers[-1] = layers[-1]._replace(activation="tanh" if type(module) is nn.Tanh else "relu")
            else:
                return ()
        if layout.continuous and not policy.squash_output:
            weight, bias, _ = layers.pop()
            layers.append(Dense(weight / layout.scale[:, None], (bias - layout.centre) / layout.scale, None))
        return tuple(layers)

    def _parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the optimisers and the loose tensors that Stable-Baselines3 itself would save."""
        stateful, tensors = (
            {name.replace(".", "_"): reduce(getattr, name.split("."), self.model) for name in names}
            for names in self.model._get_torch_save_params()
        )
        return {name: part for name, part in stateful.items() if name != "policy"}, tensors

    def can_stay_in_memory(self) -> bool:
        """Return True, except with state-dependent exploration, whose noise matrices are not saved."""
        return not self.model.use_sde

    def save(self) -> Arrays:
        model, (optimisers, tensors) = self.model, self._parts()
        arrays = {"counters": np.array([model.num_timesteps, model._n_updates])}
        for name, array in torch_tools.module_arrays(model.policy).items():
            is_critic = any(word in name for word in ("critic", "value_net"))
            arrays[f"{'critic' if is_critic else 'policy'}.{name}"] = array
        arrays |= torch_tools.save_parts(**optimisers)
        arrays |= {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}
        if buffer := getattr(model, "replay_buffer", None):
            arrays |= {f"replay.{name}": getattr(buffer, name)[: buffer.size()].copy() for name in _REPLAY}
            arrays["replay.position"] = np.array(buffer.pos)
        return arrays

    def load(self, arrays: Arrays) -> None:
        model, (optimisers, tensors) = self.model, self._parts()
        model.num_timesteps, model._n_updates = arrays["counters"].tolist()
        torch_tools.load_module(model.policy, under_prefix("policy", arrays) | under_prefix("critic", arrays))
        torch_tools.load_parts(arrays, **optimisers)
        for name, tensor in tensors.items():
            if tensor.requires_grad:  # the others are settings, such as a fixed ent_coef
                tensor.data.copy_(tensor.new_tensor(arrays[name]))
        if buffer := getattr(model, "replay_buffer", None):
            size = len(arrays["replay.rewards"])
            for name in _REPLAY:
                getattr(buffer, name)[:size] = arrays[f"replay.{name}"]
            buffer.full = size == buffer.buffer_size
            buffer.pos = int(arrays["replay.position"]) % size if buffer.full else size
