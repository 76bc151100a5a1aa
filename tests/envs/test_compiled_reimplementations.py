"""The compiled reimplementations of CartPole and Pendulum, and the point mass, against independent answers."""

import gymnasium
import numpy as np
import pytest
from batches import batch_of, start
from gymnasium.utils.env_checker import check_env

from rlcore.envs.backends.compiled_batch import CompiledBatch
from rlcore.envs.backends.gym_batch import GymBatch


def reference_point_mass(state, action, gate, width, friction):
    position, velocity = state[[0, 2]], state[[1, 3]]
    for _ in range(10):
        moved = np.clip(position + 0.01 * velocity, -4, 4)
        if position[1] * moved[1] < 0:
            x = np.interp(0, *np.array(sorted([position[::-1].tolist(), moved[::-1].tolist()])).T)
            if abs(x - gate) > width / 2:
                return np.array([x, 0, 0, 0]), True
        position, velocity = moved, velocity + 0.01 * (1.5 * np.clip(action, -10, 10) - friction * velocity)
    return np.array([position[0], velocity[0], position[1], velocity[1]]), False


def test_point_mass_follows_its_rules():
    rng, endings = np.random.default_rng(0), set()
    for _ in range(20):
        context = rng.uniform([-4, 0.5, 0], [4, 8, 4])
        env = gymnasium.make("rlcore/PointMassGate-v0", noise=0.0)
        env.unwrapped.gate_position, env.unwrapped.gate_width, env.unwrapped.friction = context
        assert env.reset()[0] == pytest.approx([0, 0, 3, 0, *context])
        state, steps, over = np.array([0, 0, 3.0, 0]), 0, False
        while not over:
            action = rng.normal([0, -3], 6).astype(np.float32)
            observation, reward, terminated, truncated, _ = env.step(action)
            state, crashed = reference_point_mass(state, action.astype(float), *context)
            assert observation[:4] == pytest.approx(state, abs=1e-4)
            assert (reward, terminated) == (pytest.approx(np.exp(-0.6 * np.hypot(state[0], state[2] + 3))), crashed)
            steps, over = steps + 1, terminated or truncated
        endings.add("crash" if terminated else steps)
    assert endings == {"crash", 100}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_point_mass_noise_and_interface():
    check_env(gymnasium.make("rlcore/PointMassGate-v0").unwrapped)
    batch = batch_of({"id": "rlcore/PointMassGate-v0"}, {"friction": [0, 1]}, 4000)
    batch.reset(np.ones(4000, bool), np.zeros((4000, 1)), np.arange(4000))
    velocities = batch.step(np.zeros((4000, 2), np.float32)).seen.observations[:, [1, 3]]
    assert np.cov(velocities.T) / (10 * (0.01 * 0.05) ** 2) == pytest.approx(np.eye(2), abs=0.08)


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("CartPole-v1", {x: [0.3, 2] for x in ("masscart", "masspole", "length", "gravity", "force_mag")}),
        ("Pendulum-v1", {"m": [0.5, 2], "l": [0.5, 2], "g": [5, 15], "max_torque": [1, 4], "max_speed": [3, 9]}),
    ],
)
def test_compiled_reimplementations_match_gymnasium_step_for_step(name, ranges):
    rng = np.random.default_rng(0)
    fast, slow = (batch_of({"id": name, "compiled": flag}, ranges, 8) for flag in (True, False))
    assert (type(fast), type(slow), fast.action_space) == (CompiledBatch, GymBatch, slow.action_space)
    values = rng.uniform(*np.array(list(ranges.values())).T, (8, len(ranges)))
    for batch in (fast, slow):
        start(batch, values)
    ended = np.zeros(8, int)
    for _ in range(520):
        fast.arrays.states[:] = [member.env.unwrapped.state for member in slow.envs]
        actions = rng.integers(2, size=8) if "Cart" in name else rng.uniform(-4, 4, (8, 1)).astype(np.float32)
        ours, theirs = fast.step(actions), slow.step(actions)
        assert ours.seen.observations == pytest.approx(theirs.seen.observations, abs=1e-5)
        assert np.stack(ours[1:4]) == pytest.approx(np.stack(theirs[1:4]), abs=1e-6)
        ended += ours.terminated | ours.truncated
    assert ended.tolist() == [1] * 8


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_compiled_reimplementations_start_as_gymnasium_does(name):
    batch, env = batch_of({"id": name}, {"g" if "Pend" in name else "length": [1, 2]}, 3000), gymnasium.make(name)
    ours = batch.reset(np.ones(3000, bool), np.ones((3000, 1)), np.arange(3000)).observations
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(3000)])
    quantiles = [np.quantile(x, [0, 0.25, 0.75, 1], axis=0) / theirs.std(0) for x in (ours, theirs)]
    assert quantiles[0] == pytest.approx(quantiles[1], abs=0.15)
