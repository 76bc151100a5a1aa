"""Tensor simulators through the batch's contract, against the compiled dynamics and the host's effects."""

from contextlib import closing

import numpy as np
import pytest
import torch
from helpers import config
from scipy.stats import kstest

import rlcore
from rlcore.envs.build import make_batch
from rlcore.envs.spaces import ActionMap
from rlcore.envs.tensors.random import Random

ROWS = 24
TASKS = {
    "Pendulum-v1": {"m": {"range": [0.5, 2], "relative": True}, "max_torque": {"range": [1, 4]}},
    "CartPole-v1": {"masspole": {"range": [0.05, 1]}, "length": {"range": [0.3, 1]}},
    "rlcore/PointMassGate-v0": {"gate_width": {"range": [0.5, 8]}, "gate_position": {"range": [-2, 2]}},
}
EFFECTS = {
    "action_delay": {"range": [0, 0.2], "unit": "seconds"},
    "observation_delay": {"range": [0, 3], "channels": [0, 2]},
    "sensor_bias": {"range": [-0.1, 0.1], "channels": [1]},
}


def played(env, parameters, backend, steps=40, actions=None):
    settings, rng = config(env=env | {"backend": backend}, parameters=parameters), np.random.default_rng(0)
    values = rng.uniform(*np.transpose([p["range"] for p in parameters.values()]), (ROWS, len(parameters)))
    with closing(make_batch(settings.env, settings.parameters, ROWS)) as batch:
        layout, trace = ActionMap(batch.action_space), []
        batch.reset(np.ones(ROWS, bool), values, np.arange(ROWS))
        for step in range(steps):
            drawn = rng.uniform(-1, 0.3, (ROWS, layout.size)) if layout.continuous else rng.integers(2, size=(ROWS, 1))
            outcome = batch.step(layout(drawn) if actions is None else actions)
            trace.append(np.column_stack([outcome.seen.observations, *outcome[1:5]]))
            if step == 15:
                batch.reset(np.arange(ROWS) % 3 == 0, values[::-1].copy(), np.arange(ROWS) + 50)
    return np.array(trace)


@pytest.mark.parametrize("effects", [{}, EFFECTS])
@pytest.mark.parametrize("name", TASKS)
def test_a_tensor_reimplementation_steps_as_the_compiled_one(name, effects):
    env = {"id": name, "max_episode_steps": 30, "dt": 0.05} | ({"kwargs": {"noise": 0}} if "Gate" in name else {})
    ours, theirs = (played(env, TASKS[name] | effects, backend) for backend in ("torch", "auto"))
    assert ours == pytest.approx(theirs, abs=2e-3, nan_ok=True)
    assert ours[..., -3:-1].any()
    rlcore.check_backend(config(env=env | {"backend": "torch"}, parameters=TASKS[name]))


def test_gains_and_padding_are_numpys():
    env, parameters = {"id": "Pendulum-v1", "delay_padding": "zero"}, {"actuator_gain": {"range": [0.5, 3]}}
    parameters |= {"action_delay": {"range": [0, 4]}}
    assert played(env, parameters, "torch") == pytest.approx(played(env, parameters, "auto"), abs=2e-3, nan_ok=True)


@pytest.mark.parametrize(
    ("name", "parameters", "actions", "column"),
    [
        ("Pendulum-v1", {"sensor_noise": {"range": [0.299, 0.3]}}, np.zeros((ROWS, 1), "f"), 2),
        ("Pendulum-v1", {"action_noise": {"range": [0.299, 0.3]}}, np.zeros((ROWS, 1), "f"), 2),
        ("CartPole-v1", {"action_noise": {"range": [0.599, 0.6]}}, np.zeros(ROWS, int), 1),
        ("rlcore/PointMassGate-v0", {"noise": {"range": [4.99, 5]}}, np.zeros((ROWS, 2), "f"), 1),
    ],
)
def test_noise_is_as_strong_as_numpys(name, parameters, actions, column):
    ours, theirs = (
        played({"id": name}, parameters, backend, 10, actions)[..., column] for backend in ("torch", "auto")
    )
    assert np.diff(ours, 3, axis=0).std() == pytest.approx(np.diff(theirs, 3, axis=0).std(), rel=0.25)


def test_draws_have_their_distributions_and_do_not_repeat():
    seeds = torch.arange(2000)
    first, later = Random(seeds), Random(seeds, torch.ones_like(seeds))
    draws = torch.cat([first.normal(2), first.normal(1), later.normal(2)], dim=1).numpy()
    assert kstest(draws.ravel(), "norm").pvalue > 0.01
    assert kstest(first.uniform(3, 2, 5).ravel(), "uniform", (2, 3)).pvalue > 0.01
    assert np.abs(np.corrcoef(draws.T) - np.eye(5)).max() < 0.08


def test_a_self_resetting_simulator_meets_the_contract():
    rlcore.check_backend(config(env="fast_toys:AdaptedCounters", parameters={"pay": {"range": [1, 2]}}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"env.id": "fast_toys:MisshapenCarts"}, r"rewards must be a tensor of \(\d+,\) on cpu, not \(\d+, 1\)"),
        ({"env.id": "fast_toys:TupleCarts"}, "TupleCarts.step must give an rlcore.envs.TensorStep"),
        ({"env.device": "cuda:99"}, r"env\.device: cannot use 'cuda:99'"),
        ({"parameters.mass.path": "mas"}, "Did you mean 'mass'"),
        ({"env.id": "toys:Slider", "env.backend": "torch"}, "needs a subclass of rlcore.envs.TensorSimulator"),
        ({"env.kwargs.colour": 1}, "cannot make fast_carts:TensorCarts.*colour"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(rlcore.InputError, match=message):
        rlcore.run(config(changes, env="fast_carts:TensorCarts"), "run", track=False)
