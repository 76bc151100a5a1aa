"""Simulators that reset inside `step`, and the device on which a tensor simulator is made."""

import importlib

import numpy as np
import pytest
import torch
from batches import batch_of, start
from gymnasium.spaces import Box
from helpers import config, table, train

import rlcore
from rlcore.envs import SelfResetting


class Clocks:
    """As Genesis's examples: four results, a `reset` without a seed, no `close`, and resets that restore the pay."""

    def __init__(self, size, tells_time_outs):
        self.count, self.pay, self.tells_time_outs = torch.zeros(size, 1), torch.ones(size), tells_time_outs

    def reset_idx(self, rows):
        self.count[rows], self.pay[rows] = 0, 1

    def reset(self):
        self.reset_idx(slice(None))
        return self.count, None

    def step(self, actions):
        self.count += 1
        rewards, timed_out = self.pay.clone(), self.count[:, 0] == 3
        dones = timed_out | (actions[:, 0] > 0.99)
        self.reset_idx(dones)
        return self.count, rewards, dones.int(), {"time_outs": timed_out.float()} if self.tells_time_outs else {}


class AdaptedClocks(SelfResetting):
    observation_space, action_space = Box(0, 3, (1,)), Box(-1, 1, (1,))
    nominal, max_episode_steps = {"pay": 1.0}, 3

    def make(self, size, device, tells_time_outs=True):
        return Clocks(size, tells_time_outs)

    def set_parameters(self, mask):
        self.env.pay[mask] = self.parameters["pay"][mask]

    def reset_rows(self, rows):
        self.env.reset_idx(rows)
        return self.env.count


CLOCKS = f"{__name__}:AdaptedClocks"


def test_parameters_outlast_the_simulators_own_resets_and_time_outs_are_no_terminations():
    batch = batch_of({"id": CLOCKS}, {"pay": [1, 9]}, 2)
    start(batch, [2, 3])
    first = batch.step(np.array([[1.0], [0.0]]))
    assert (first.rewards.tolist(), first.terminated.tolist(), first.truncated.any()) == ([2, 3], [True, False], False)
    batch.reset(np.array([True, False]), np.full((2, 1), 5.0), np.zeros(2, int))
    _, last = (batch.step(np.zeros((2, 1))) for _ in range(2))
    assert (last.rewards.tolist(), last.terminated.any(), last.truncated.tolist()) == ([5, 3], False, [False, True])


def test_every_step_of_training_has_the_constant():
    train({"iterations": 1}, env=CLOCKS, parameters={"pay": {"value": 4}}, curriculum="target")
    (row,) = table("run/metrics.csv")
    assert float(row["train/return"]) == pytest.approx(4 * float(row["train/episode_length"]))


def test_four_results_without_time_outs_are_refused():
    start(batch := batch_of({"id": CLOCKS, "kwargs": {"tells_time_outs": False}}, {}), [])
    with pytest.raises(rlcore.InputError, match=r"extras\['time_outs'\]"):
        batch.step(np.zeros((1, 1)))


def test_a_simulator_is_told_what_the_policy_chose():
    start(batch := batch_of({"id": CLOCKS}, {"actuator_gain": {"value": 0.5}}), [])
    batch.step(np.full((1, 1), 0.5))
    assert batch.simulator.policy_actions.tolist() == [[0.5]]
    start(batch, [])
    assert batch.simulator.policy_actions.tolist() == [[0]]


def test_the_simulator_is_always_made_on_the_learners_device(monkeypatch, caplog):
    """`cpu:0` stands for a GPU: it is present, and has another name than the one that loading a policy uses."""
    asked = []
    importlib.import_module("rlcore.learners.ppo.torch_path")  # or it would import the patch, and keep it
    monkeypatch.setattr(
        "rlcore.support.torch_steps.find_device", lambda name, *key: asked.append((name, *key)) or torch.device("cpu")
    )
    train({"iterations": 1, "learner.device": "cpu:0"}, env="fast_carts:TensorCarts", curriculum="target")
    rlcore.evaluate("run", track=False, points=0, episodes=2)
    assert {name for name, *key in asked if key == ["env.device"]} == {"cpu:0"}
    monkeypatch.undo()
    missing = config({"learner.device": "cuda:99"}, env="fast_carts:TensorCarts")
    assert missing.env.device_in_use() == "cpu"
    assert "no device 'cuda:99'" in caplog.text
