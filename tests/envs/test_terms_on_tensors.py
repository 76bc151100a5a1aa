"""Tasks made of terms on torch tensors: the same values as with NumPy, and on Warp no transfer in any step."""

from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
import warp
from helpers import collector_for, config, train
from torch.utils._python_dispatch import TorchDispatchMode
from transfers import Transfers
from walkers import Walker

import rlcore
from rlcore.envs.backends.choice import make_backend
from rlcore.envs.build import make_batch
from rlcore.envs.spaces import ActionMap, flatten
from rlcore.envs.tensors.pushes import add_pushes
from rlcore.envs.terms.on_tensors import TensorFields, need_of_numpy, on_tensors
from rlcore.learners.ppo.learner import Ppo
from rlcore.training.checks.check import check
from rlcore.training.checks.warp import check_warp

ROUGH = {"terrain.roughness": [0.01, 0.03], "terrain.slope": [0, 0.2], "terrain.step_height": [0, 0.03]}
PHYSICS = {"body.trunk.added_mass": [0, 4], "friction": [0.3, 1], "penalties": [0, 2], "action_delay": [0, 2]}
TASKS = {"level": ("EveryTerm", {}), "rough": ("EveryTerm", ROUGH), "arm": ("Pusher", {"geom.cube.size": [0.02, 0.04]})}
PUSH = {"body.trunk.push": {"range": [100, 200], "period": 0.05, "duration": 0.03}}


def settings(task, ranges, backend="mujoco", more=None, env=None, **sections):
    parameters = {name: {"range": ends} for name, ends in ranges.items()} | (more or {})
    return config(env={"id": f"walkers:{task}", "backend": backend} | (env or {}), parameters=parameters, **sections)


def spread(given, rows=3):
    return np.linspace(*np.reshape([p.reach() for p in given.parameters.values()], (-1, 2)).T, rows)


@pytest.mark.parametrize("task", TASKS)
def test_every_shipped_term_gives_on_tensors_what_it_gives_with_numpy(task):
    given, rng = settings(*TASKS[task], env={"max_episode_steps": 100}), np.random.default_rng(0)
    with closing(make_backend(given.env, given.parameters, 3)) as batch:
        batch.reset(np.ones(3, bool), spread(given), np.arange(3))
        robot, actions = batch.robot, ActionMap(batch.action_space)
        for _ in range(12):
            batch.step(actions(rng.normal(0, 0.1, (3, actions.size))))
        batch.sim.step(None, 2, batch.stage)
        assert need_of_numpy(robot) is None
        twin = on_tensors(robot, TensorFields(robot.sim, torch.device("cpu")))
        for ours, theirs in zip(twin.episode_arrays, robot.episode_arrays, strict=True):
            ours.copy_(torch.from_numpy(theirs))
        for term in robot.terms():
            assert term(twin).numpy() == pytest.approx(term(robot), rel=1e-3, abs=1e-4), term.__name__
        for each in (robot, twin):
            each.terminated(), each.reward(each.policy_actions)
        for ours, theirs in zip(twin.episode_arrays, robot.episode_arrays, strict=True):
            assert ours.numpy() == pytest.approx(theirs, abs=1e-5)


def test_pushes_on_tensors_are_the_hosts():
    given, seeds = settings("Walker", {}, more=PUSH), np.arange(3) + 2**30
    with closing(make_backend(given.env, given.parameters, 3)) as batch:
        pushes, values, applied = batch.pushes, spread(given), torch.zeros(20, *batch.sim.xfrc_applied.shape)
    expected = np.array([pushes.forces(values, seeds, np.full(3, step)) for step in range(20)])
    for step in range(20):
        add_pushes(pushes, applied[step], torch.tensor(values), torch.tensor(seeds), torch.full((3,), step))
    assert applied[:, :, pushes.bodies, :3].numpy() == pytest.approx(expected, abs=1e-3)
    assert np.abs(expected).max() > 100


class OwnReward(Walker):
    def reward(self, actions):
        return np.zeros(self.size)


class OwnReset(Walker):
    def reset(self, row, rng):
        super().reset(row, rng)
        self.wanted_height = rng.random()


@pytest.mark.parametrize(
    ("env", "ranges", "cause"),
    [
        ({"id": "walkers:Variant", "kwargs": {"pays": ["knee_height_in_numpy"]}}, {}, "`knee_height_in_numpy` needs"),
        ({"id": f"{__name__}:OwnReward"}, {}, "its own `reward`"),
        ({"id": f"{__name__}:OwnReset"}, {}, "its own `reset`"),
        ({}, {"actuator.*.backlash": [0, 0.01]}, "backlash"),
    ],
)
def test_a_task_that_needs_numpy_stays_on_the_host_and_the_check_says_why(env, ranges, cause, caplog):
    given = settings("Walker", ranges, "warp", env=env)
    check_warp(given)
    assert cause in caplog.text
    with closing(make_batch(given.env, given.parameters, 1)) as batch:
        assert not batch.on_device


@pytest.mark.slow
def test_an_iteration_on_warp_must_hold_whole_episodes():
    with pytest.raises(rlcore.InputError, match="at least 160"):
        check(settings("Walker", {}, "warp", learner={"envs": 4}, steps_per_iteration=100))


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_on_warp_the_episodes_are_mujocos(task):
    name, ranges = TASKS[task]
    ranges, push = (ranges, {}) if task == "arm" else (ranges | PHYSICS, PUSH)
    traces = []
    for backend in ("warp", "mujoco"):
        given, rng = settings(name, ranges, backend, push), np.random.default_rng(0)
        with closing(make_batch(given.env, given.parameters, 3)) as batch:
            assert batch.on_device == (backend == "warp")
            values, actions, trace = spread(given), ActionMap(batch.action_space), []
            batch.reset(np.ones(3, bool), values, np.arange(3))
            for step in range(8):
                result = batch.step(actions(rng.uniform(-0.1, 0.1, (3, actions.size))))
                trace.append(
                    np.column_stack([flatten(batch.observation_space, result.seen.observations), *result[1:4]])
                )
                if step == 3:
                    batch.reset(np.arange(3) == 0, values[::-1].copy(), np.arange(3) + 9)
        traces.append(np.array(trace))
    assert traces[0] == pytest.approx(traces[1], abs=0.02)


class ArraysFromTheHost(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += operation is torch.ops.aten.lift_fresh.default and args[0].ndim > 0
        return operation(*args, **(kwargs or {}))


@pytest.mark.slow
def test_a_step_on_warp_makes_no_transfer_even_where_episodes_end(monkeypatch):
    warps = Counter()
    for name in ("numpy", "assign"):
        own = getattr(warp.array, name)
        monkeypatch.setattr(warp.array, name, lambda *x, name=name, own=own: warps.update([name]) or own(*x))
    learner = {"envs": 3, "hidden": [8], "compiled": False}
    given = settings("EveryTerm", ROUGH | PHYSICS | {"sensor_noise": [0, 0.1]}, "warp", PUSH, learner=learner)
    monkeypatch.setattr("rlcore.rollout.device_loop.LEAST_POOL", 1)
    with collector_for(given, 3) as collector:
        collector.start()
        rng = np.random.default_rng(0)
        actor = Ppo(given.learner, collector.spaces, rng).training_actor(2)
        collector.collect(actor, 2, rng)
        loop, transfers, uploads = collector._device_loop, Transfers(), ArraysFromTheHost()
        step = loop._graphed

        def watched():
            with transfers, uploads:
                step()

        loop._graphed = watched
        warps.clear()
        for _ in range(6):
            collector.collect(actor, 2, rng)
        assert (transfers.counts, uploads.count, warps) == ({}, 0, {})
        episodes = collector.episodes()
    assert len(episodes) >= 6 and np.isfinite(episodes.returns).all()


@pytest.mark.slow
def test_each_episode_of_the_device_loop_has_its_own_parameters_and_a_divergence_ends_one(monkeypatch):
    monkeypatch.setattr("rlcore.rollout.device_loop.LEAST_POOL", 1)
    env = {"id": f"{__name__}:Taxed", "max_episode_steps": 2}
    given = settings("Walker", {"penalties": [0, 1]}, "warp", env=env, learner={"hidden": [8], "compiled": False})
    with collector_for(given, 3) as collector:
        collector.start()
        rng = np.random.default_rng(0)
        actor = Ppo(given.learner, collector.spaces, rng).training_actor(3)
        for _ in range(4):
            collector.collect(actor, 3, rng)
        episodes = collector.episodes()
        assert len(episodes) == 18 and episodes.returns == pytest.approx(2 * (1 - episodes.contexts[:, 0]), abs=1e-5)
        collector.batch.simulator._sim.qvel[1] = torch.nan
        collector.collect(actor, 3, rng)
        assert collector.episodes().diverged.sum() == 1 and "diverged" in str(collector.divergence)


def wage(robot):
    return 1.0 * ~robot.ended


def tax(robot):
    return 1.0 * ~robot.ended


class Taxed(Walker):
    reward_weights = {wage: 1, tax: -1}


@pytest.mark.slow
def test_a_run_on_warp_trains_on_the_device_and_is_evaluated(monkeypatch):
    monkeypatch.setattr("rlcore.rollout.device_loop.LEAST_POOL", 1)
    env = {"id": "walkers:Walker", "backend": "warp", "max_episode_steps": 5}
    learner = {"envs": 4, "rollout_steps": 20, "hidden": [8], "compiled": False}
    changes = {"evaluation.maps": False, "iterations": 2, "steps_per_iteration": 40}
    sections = {"env": env, "learner": learner, "parameters": {"friction": {"range": [0.3, 1]}}, "curriculum": "target"}
    on_warp = train(changes, **sections)
    on_mujoco = train(changes, "host", **sections | {"env": env | {"backend": "mujoco"}})
    assert on_warp["train_steps"] == 80 and on_warp["target_return"] == pytest.approx(
        on_mujoco["target_return"], rel=0.1
    )
