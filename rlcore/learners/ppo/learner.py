"""The PPO learner, which alternates between collecting a rollout and updating the policy and the critic on it."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from rlcore.envs.mirror import Mirror, Reflection, joined
from rlcore.envs.spaces import ActionMap
from rlcore.learners import sampling
from rlcore.learners.base import Budget, Learner, rewired_columns, scheduled
from rlcore.learners.images import fix_pixel_scales
from rlcore.learners.ppo import symmetry
from rlcore.learners.ppo.actor import CompiledPpoActor, PpoActor
from rlcore.learners.ppo.compiled_path import CompiledPath
from rlcore.learners.ppo.config import STATISTICS, PpoConfig, UpdateSettings
from rlcore.learners.ppo.estimator import Estimator
from rlcore.learners.ppo.ranks import pool_moments
from rlcore.policies.actors import ActionFunction, Actor
from rlcore.policies.history import cleared
from rlcore.policies.network import PolicyNetwork, saved_mlp
from rlcore.policies.normalise import Scaler, new_moments, scaled
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.rollout.collector import Collector
from rlcore.rollout.rollouts import Rollout
from rlcore.support.team import ALONE, Team
from rlcore.support.tensor_file import Arrays, copy_into

if TYPE_CHECKING:
    from rlcore.learners.ppo.torch_path import TorchPath

SHORTEST_ROLLOUT = 16  # the fewest steps per environment in a rollout of the default length
RATE_CHANGE = (2 / 3, 1.2)  # the most by which one update lowers and raises the rate under `adaptive_kl`
LEAST_RATE_SHARE = 0.01
_STATES, _RATE_SHARE = "memory.states", "schedule.rate_share"


def initial_weights(
    config: PpoConfig, actions: ActionMap, rng: np.random.Generator, policy_inputs: int, critic_inputs: int
) -> Arrays:
    """Return the initial weights of the policy's and the critic's MLPs, named as in a checkpoint.

    The layers are orthogonal. The policy's last layer is small, so that its first actions hardly depend on the
    observation (Engstrom et al., 2020).
    """
    weights = {"policy.log_std": np.full(actions.size * actions.continuous, config.initial_log_std)}
    nets = ("policy.net", policy_inputs, actions.outputs, 0.01), ("critic", critic_inputs, 1, 1.0)
    for net, first, last, last_gain in nets:
        for layer, (inputs, outputs) in enumerate(pairwise([first, *config.hidden, last])):
            q, r = np.linalg.qr(rng.standard_normal((max(inputs, outputs), min(inputs, outputs))))
            q *= np.sign(r.diagonal()) * (last_gain if layer == len(config.hidden) else math.sqrt(2))
            q *= 1 if layer else config.input_gain
            weights[f"{net}.{2 * layer}.weight"] = q if outputs > inputs else q.T
            weights[f"{net}.{2 * layer}.bias"] = np.zeros(outputs)
    return {name: array.astype(np.float32) for name, array in weights.items()}


class Ppo(Learner):
    """PPO with a clipped objective, generalised advantage estimation, and separate policy and critic networks.

    `path` holds the networks and their optimiser. It is a `CompiledPath` for plain MLPs on a CPU, and otherwise a
    `TorchPath`. This class holds the running statistics of the inputs and the returns.
    """

    Config = PpoConfig
    critic_can_see_parameters = trains_on_ranks = True
    arrays_by_env = (_STATES,)

    def __init__(self, config: PpoConfig, spaces: Spaces, rng: np.random.Generator) -> None:
        self.config, self.spaces = config, spaces
        self.actions = ActionMap(spaces.action)
        self.input_moments, self.return_moments = new_moments(spaces.critic_inputs), new_moments(1)
        if config.encoder == "conv":
            fix_pixel_scales(self.input_moments, spaces)
        columns = spaces.observation_columns()[: None if config.history_differences else 1]
        self.scaler = Scaler(self.input_moments, config.normalise_epsilon, columns)
        self.states = np.zeros((0, 0), np.float32)
        """The recurrent layers' hidden states in the training episodes under way, with shape (envs, state size)."""
        self.rate_share = 1.0
        """The share of the scheduled learning rate that `adaptive_kl` now allows."""
        first_weights = partial(initial_weights, config, self.actions, rng)
        self.path: CompiledPath | TorchPath
        if config.compiled and config.device == "cpu" and not (config.network or config.has_trunk):
            weights = first_weights(spaces.inputs, spaces.critic_inputs)
            if len(estimated := config.estimated_columns(spaces)):
                weights["estimates.weight"] = np.zeros((len(estimated), config.hidden[-1]), np.float32)
            relu = config.activation == "relu"
            self.path = CompiledPath(weights, relu, self.actions.choices, config.moved_by_muon(), estimated)
        else:
            from rlcore.learners.ppo import torch_path  # importing torch takes seconds

            self.path = torch_path.TorchPath(config, spaces, first_weights, rng)

    @staticmethod
    def derived_settings(max_episode_steps: int | None, actions: ActionMap, envs: int | None) -> dict[str, Any]:
        settings: dict[str, Any] = {"activation": "relu" if actions.continuous else "tanh"}
        if actions.continuous and actions.size > 2:
            # A step's KL and the entropy are sums over the actions, and noise on all of them at once topples a robot.
            pairs, own = actions.size / 2, PpoConfig(kind="ppo")
            adjusted = {
                "learning_rate": own.learning_rate / math.sqrt(pairs),
                "entropy_weight": own.entropy_weight / pairs,
                "initial_log_std": own.initial_log_std - math.log(pairs) / 4,
            }
            settings |= {name: float(f"{value:.2g}") for name, value in adjusted.items()}
        return settings | ({"envs": envs, "rollout_steps": max(SHORTEST_ROLLOUT * envs, 2048)} if envs else {})

    @staticmethod
    def rewire_critic(arrays: Arrays, spaces: Spaces, sources: Sequence[int | None]) -> Arrays:
        """Reorder the critic's input weights and statistics to match `sources`. New parameters get weights of zero."""
        if "critic.0.weight" not in arrays or any(name.startswith("critic.trunk.") for name in arrays):
            return Learner.rewire_critic(arrays, spaces, sources)
        columns = rewired_columns(spaces, sources)
        index = sum(name.startswith("policy.") for name in arrays) - 1  # that layer's index in the optimiser
        blanks = dict.fromkeys(
            ("critic.0.weight", f"optimiser.{index}.exp_avg", f"optimiser.{index}.exp_avg_sq"), np.float32(0)
        )
        rewired = dict(arrays)
        for name, blank in (blanks | {"policy.input_moments": new_moments(1)}).items():
            rewired[name] = np.hstack([arrays[name], np.broadcast_to(blank, (len(arrays[name]), 1))])[:, columns]
        return rewired

    def train(self, collector: Collector, budget: Budget, rng: np.random.Generator) -> dict[str, float]:
        config, team = self.config, collector.team
        envs = config.envs if team.size > 1 else collector.size
        steps = max(budget.steps // envs, 1)
        rollouts = max(round(steps * envs / config.rollout_steps), 1)
        totals, gradient_steps = np.zeros(len(STATISTICS)), 0
        collector.carry_on()
        path: Any = self.path
        if not isinstance(path, CompiledPath):
            path.discard_graph()
        if config.memory and len(self.states) != collector.size:
            self.states = np.zeros((collector.size, path.state_size), np.float32)
        mirrored_inputs = self._tie_weights(collector.find_mirror() if config.symmetric else None)
        actor, estimator = self.training_actor(math.ceil(steps / rollouts)), None
        for start, end in pairwise(steps * index // rollouts for index in range(rollouts + 1)):
            settings, moments = self.update_settings(budget.progress(start * envs)), self.input_moments.copy()
            rollout = collector.collect(actor, end - start, rng)
            with team.together():
                pool_moments(self.input_moments, moments, team)
                if mirrored_inputs:
                    symmetry.pool_with_mirror_image(self.input_moments, mirrored_inputs)
                estimator = estimator or self.estimator(actor, rollout, rng, team)
                samples = estimator.samples(rollout)
                if config.memory:
                    states = rollout.extras["states"]
                    summed, taken = path.update_in_sequences(samples, states, rollout.first, rng, settings, team)
                else:
                    summed, taken = path.update(samples, estimator.orders(len(samples.inputs)), settings, team)
            if config.weight_decay:
                path.shrink_policy(math.exp(-config.weight_decay * settings.learning_rate * taken))
            totals += summed
            gradient_steps += taken
            self._adapt_rate(summed[STATISTICS.index("approx_kl")] / max(taken, 1))
        statistics = dict(zip(STATISTICS, totals / gradient_steps, strict=True))
        return statistics | {"gradient_steps": gradient_steps, "learning_rate": settings.learning_rate}

    def _tie_weights(self, mirror: Mirror | None) -> Reflection | None:
        """Keep the policy symmetric under `mirror` if it can be, and then return the reflection of its inputs.

        A policy that has learned without the symmetry, as a warm start may have, is left as it is.
        """
        config, self.path.ties = self.config, None
        if mirror is None or config.network or config.has_trunk:
            return None
        inputs = symmetry.input_reflection(mirror, self.spaces.history)
        if len(inputs.order) != self.spaces.inputs:
            return None
        reflections, arrays = symmetry.weight_reflections(inputs, config.hidden, mirror.action), self.path.save()
        if not arrays.get("optimiser.0.step", 0):
            self.path.load(symmetry.made_symmetric(arrays, reflections))
        elif not symmetry.is_symmetric(arrays, reflections):
            return None
        self.path.ties = joined(reflections.values())
        return inputs

    def _adapt_rate(self, kl: float) -> None:
        """Change the learning rate so that the next update's KL comes nearer to `adaptive_kl` than the last `kl`."""
        if self.config.adaptive_kl and kl > 0:
            change = np.clip(math.sqrt(self.config.adaptive_kl / kl), *RATE_CHANGE)  # KL grows as the rate's square
            self.rate_share = float(np.clip(self.rate_share * change, LEAST_RATE_SHARE, 1))

    def training_actor(self, longest: int) -> PpoActor:
        """Return the exploring actor for `Collector.collect`, for rollouts of at most `longest` steps."""
        if isinstance(self.path, CompiledPath):
            return CompiledPpoActor(self)
        from rlcore.learners.ppo.on_device import TorchPpoActor

        return TorchPpoActor(self, longest)

    def estimator(self, actor: PpoActor, rollout: Rollout, rng: np.random.Generator, team: Team = ALONE) -> Estimator:
        """Return an advantage estimator for rollouts like `rollout`, which holds either NumPy arrays or tensors."""
        envs = rollout.rewards.shape[1]
        if isinstance(rollout.rewards, np.ndarray):
            return Estimator(self, envs, rng, team)
        from rlcore.learners.ppo.on_device import DeviceEstimator, TorchPpoActor

        assert isinstance(actor, TorchPpoActor)
        return DeviceEstimator(actor, envs, rng, team)

    def update_settings(self, progress: float) -> UpdateSettings:
        """Return the settings of an update that is made when the share `progress` of the run is done."""
        config = self.config
        share = self.rate_share if config.adaptive_kl else 1.0
        return UpdateSettings(
            learning_rate=share * scheduled(config.learning_rate, config.learning_rate_schedule, progress),
            clip=scheduled(config.clip, config.clip_schedule, progress),
            value_weight=config.value_weight,
            entropy_weight=scheduled(config.entropy_weight, config.entropy_schedule, progress),
            saturation_weight=config.saturation_weight * self.actions.bounded,
            max_gradient_norm=config.max_gradient_norm or math.inf,
            target_kl=config.target_kl or math.inf,
            minibatch=config.minibatch,
        )

    def policy(self) -> Actor | ActionFunction:
        if self.config.memory:
            assert not isinstance(self.path, CompiledPath)
            return _RecurrentActor(self, self.path)
        return lambda view, rng: self.decide(self.path.policy_outputs(scaled(self.scaler, view.inputs, False)), rng)

    def policy_under_way(self) -> Actor | ActionFunction:
        return _ContinuingActor(self, self.path) if self.states.size else self.policy()  # type: ignore[arg-type]

    def decide(self, outputs: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Return actions in the environment's space for the policy network's `outputs`, of shape (n, outputs).

        They are sampled with `rng`, or greedy if it is None.
        """
        noise = sampling.noise(self.actions, (len(outputs),), rng)
        return self.actions(sampling.choose(outputs, self.path.log_std, self.actions.choices, noise)[0])

    def export_network(self) -> PolicyNetwork:
        config, path, columns = self.config, self.path, self.scaler.history_columns
        custom = config.network and not isinstance(path, CompiledPath) and path.model.policy.net
        layers = custom or saved_mlp(self.save(), len(config.hidden), config.activation)
        network = PolicyNetwork(
            layers, self.input_moments, config.normalise_epsilon, columns if len(columns) > 1 else None
        )
        if isinstance(path, CompiledPath):
            return network
        return network._replace(encoder=path.model.policy_trunk.encoder, memory=path.model.policy_trunk.plain_memory())

    def _moments(self) -> Arrays:
        return {"policy.input_moments": self.input_moments, "critic.return_moments": self.return_moments}

    def can_stay_in_memory(self) -> bool:
        """Return True, unless the network is the user's own, which may have state that is not saved."""
        return not self.config.network

    def save(self) -> Arrays:
        own = self._moments() | ({_STATES: self.states} if self.states.size else {})
        own |= {_RATE_SHARE: np.array([self.rate_share])} if self.config.adaptive_kl else {}
        return self.path.save() | {name: array.copy() for name, array in own.items()}

    def load(self, arrays: Arrays) -> None:
        self.path.load(arrays)
        copy_into(self._moments(), arrays)
        self.states = np.array(arrays.get(_STATES, self.states))
        (self.rate_share,) = map(float, arrays.get(_RATE_SHARE, [1.0]))


class _RecurrentActor(Actor):
    """The trained recurrent policy. Its state is the hidden state of the policy's recurrent layer."""

    def __init__(self, learner: Ppo, path: "TorchPath") -> None:
        self._learner, self._path = learner, path

    def initial_state(self, envs: int) -> np.ndarray:
        return np.zeros((envs, self._path.model.policy_state), np.float32)

    def act(self, view: PolicyInput, state: np.ndarray, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        outputs, state = self._path.act(scaled(self._learner.scaler, view.inputs, False), cleared(state, view.first))
        return self._learner.decide(outputs, rng), state


class _ContinuingActor(_RecurrentActor):
    """The trained recurrent policy, starting from the hidden states of the training episodes under way."""

    def initial_state(self, envs: int) -> np.ndarray:
        return self._learner.states[:, : self._path.model.policy_state]
