"""Training that stays on a device, here the CPU: it is the host's training, without a transfer at any step."""

from contextlib import contextmanager
from dataclasses import astuple
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import bits, collector_for, config, table, train, train_until
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transfers import Transfers

import rlcore
from rlcore.learners import Budget, sampling
from rlcore.learners.ppo.actor import PpoActor
from rlcore.learners.ppo.learner import Ppo
from rlcore.rollout import device_loop
from rlcore.rollout.collector import Collector
from rlcore.support import graphs

EFFECTS = {name: {"range": [0, 0.2]} for name in ("action_noise", "sensor_noise", "sensor_bias")}
EFFECTS |= {name: {"range": [0, 2]} for name in ("action_delay", "observation_delay")}
CASES = {
    "pendulum": ({"id": "Pendulum-v1", "max_episode_steps": 9}, {"m": {"range": [0.5, 2]}} | EFFECTS, {}),
    "cartpole": ({"id": "CartPole-v1", "max_episode_steps": 15}, {"length": {"range": [0.1, 0.7]}} | EFFECTS, {}),
    "gate": ({"id": "rlcore/PointMassGate-v0", "max_episode_steps": 7}, {"friction": {"range": [0, 1]}}, {}),
    "memory": ({"id": "CartPole-v1", "max_episode_steps": 15}, {"length": {"range": [0.1, 0.7]}}, {"memory": "lstm"}),
}
CARTS = {"env": "fast_carts:TensorCarts", "curriculum": "auto"}


@contextmanager
def learning(case, envs=6):
    env, parameters, options = CASES[case]
    learner = {"envs": envs, "hidden": [8], "compiled": False, "rollout_steps": 20 * envs} | options
    settings = config(
        env=env | {"backend": "torch"}, parameters=parameters, learner=learner, observation={"history": 2}
    )
    with collector_for(settings, envs, discount=0.9) as collector:
        yield Ppo(settings.learner, collector.spaces, np.random.default_rng(0)), collector


@pytest.mark.parametrize("case", CASES)
def test_a_rollout_on_the_device_is_the_hosts(case):
    noises, results = [], []
    for on_device in (True, False):
        with learning(case) as (ppo, collector):
            ppo.states, rng, rollouts = np.zeros((6, ppo.path.state_size), "f"), np.random.default_rng(0), []
            collector.start()
            actor, estimator = ppo.training_actor(20) if on_device else PpoActor(ppo), None
            with mock.patch.object(sampling, "noise", side_effect=list(noises)):
                for _ in range(2):
                    rollout = collector.collect(actor, 20, rng)
                    assert torch.is_tensor(rollout.rewards) == on_device
                    estimator = estimator or ppo.estimator(actor, rollout, rng)
                    rollouts.append([np.asarray(array).copy() for array in estimator.samples(rollout)])
                    noises.extend(actor.noise.double().numpy() if on_device else [])
            collector.finish(ppo.policy_under_way(), None)
            results.append([*rollouts[0], *rollouts[1], *astuple(collector.episodes()), ppo.input_moments])
            assert len(collector.episodes()) >= 18
    for ours, theirs in zip(*results, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("case", CASES)
def test_transfers_do_not_grow_with_the_steps(case):
    counts = []
    for steps in (20, 60):
        with learning(case) as (ppo, collector):
            ppo.states, rng = np.zeros((6, ppo.path.state_size), "f"), np.random.default_rng(0)
            collector.start()
            actor = ppo.training_actor(steps)
            estimator = ppo.estimator(actor, collector.collect(actor, steps, rng), rng)
            with Transfers() as transfers:
                estimator.samples(collector.collect(actor, steps, rng))
        counts.append(transfers.counts)
    copies = 4 if case == "memory" else 3  # the ended episodes, the inputs' and returns' moments, any hidden states
    assert counts[0] == counts[1] == {"nonzero": 1, "cpu": copies, "numpy": copies}


class Recording(TorchDispatchMode):
    """What a CUDA graph does: it repeats the same operations on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags) or (
            operation is torch.ops.aten.index.Tensor and all(x is None or x.dtype == torch.int64 for x in args[1])
        ), f"{operation} needs the host"
        assert operation is not torch.ops.aten.lift_fresh.default or not args[0].ndim, "an array came from the host"
        result = operation(*args, **(kwargs or {}))
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.operations:
            if not operation.is_view:
                for held, fresh in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                    held.data.copy_(fresh)


@pytest.mark.parametrize("case", ["pendulum", "cartpole", "gate"])
def test_a_step_can_be_replayed_as_a_graph(case, monkeypatch):
    recordings = []

    def capture(function, device):
        with Recording() as recording:
            function()
        recordings.append(recording)
        return recording.replay

    def trained():
        with learning(case) as (ppo, collector):
            ppo.train(collector, Budget(360), np.random.default_rng(0))
            return ppo.save()

    eager = trained()
    monkeypatch.setattr(graphs, "has_graphs", lambda device: True)
    monkeypatch.setattr(graphs, "capture", capture)
    assert all(np.array_equal(eager[name], array) for name, array in trained().items())
    assert len(recordings) == 1


def test_an_exhausted_pool_is_used_again_with_other_seeds(monkeypatch):
    monkeypatch.setattr(device_loop, "LEAST_POOL", 1)
    with learning("gate", envs=2) as (ppo, collector):
        collector.start()
        collector.collect(ppo.training_actor(70), 70, np.random.default_rng(0))
        episodes = collector.episodes()
    assert (len(episodes), len(np.unique(episodes.contexts))) == (20, 2 + 8)
    assert collector.tracker.seeds.min() >= 2 * 2**31


def test_it_learns_and_resumes_exactly_up_to_a_step_limit():
    learner = {"envs": 32, "rollout_steps": 800, "hidden": [16], "learning_rate": 0.01, "compiled": False}
    settings = CARTS | {"learner": learner, "max_steps": 19_000, "steps_per_iteration": 6400}
    with mock.patch.object(Collector, "_collect_in_python", side_effect=AssertionError):
        result = train(out="whole", **settings)
        train_until(1, **settings)
        rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    assert result["train_steps"] <= 19_000
    assert result["target_return"] > -10  # standing still gives -25


def test_an_iteration_holds_whole_episodes_by_default():
    base = {key: value for key, value in config(**CARTS).given().items() if key != "steps_per_iteration"}
    train({"learner.envs": 512, "learner.rollout_steps": 12_800, "iterations": 1}, base=base)
    assert table("run/metrics.csv")[0]["train/episodes"] in ("512", "512.0")


def test_each_episode_of_a_self_resetting_simulator_has_its_own_parameters():
    settings = config(
        {"learner.compiled": False}, env="fast_toys:AdaptedCounters", parameters={"pay": {"range": [1, 2]}}
    )
    with collector_for(settings, 4) as collector:
        ppo = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
        ppo.train(collector, Budget(800), np.random.default_rng(0))
        collector.finish(ppo.policy(), None)
        episodes = collector.episodes()
    assert set(episodes.lengths) == {2, 3, 4, 5}
    assert episodes.returns == pytest.approx(episodes.lengths * episodes.contexts[:, 0])


def test_a_non_finite_reward_names_its_context():
    settings = config({"learner.compiled": False}, env="fast_toys:FragileCarts")
    with collector_for(settings, 2, [[1.0], [1.1], [1.2], [1.95]]) as collector:
        ppo = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
        with pytest.raises(rlcore.RunError, match=r"non-finite reward appeared, in the context mass=1\.95"):
            ppo.train(collector, Budget(400), np.random.default_rng(0))
