import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import cli, evaluate, train
from toys import Match

import rlcore
from rlcore.envs.spaces import stack
from rlcore.learners.ppo.learner import Ppo


def match(observations, actions):
    env = {"id": "toys:Match", "kwargs": {"observations": observations, "actions": actions}}
    return {"env": env, "parameters": {"pay": {"range": [1, 2]}}, "curriculum": "nominal", "iterations": 1}


@pytest.mark.parametrize(
    "settings",
    [
        match("box", "box") | {"learner": {"network": "toys:narrow_net"}},
        match("discrete", "discrete") | {"observation": {"history": 2}},
        match("dict", "multi") | {"learner": "reinforce", "observation": {"parameters": "both"}},
        match("multi", "multi") | {"learner": "zero-order"},
        match("box", "box") | {"learner": {"kind": "sb3", "kwargs": {"learning_starts": 999}}},
        match("box", "box") | {"learner": {"kind": "sb3", "algorithm": "a2c"}},
        match("count", "whole"),
        match("dict", "box") | {"learner": {"kind": "sac", "random_steps": 360}, "observation": {"parameters": "both"}},
        match("count", "whole") | {"learner": {"kind": "sb3", "kwargs": {"learning_starts": 999}}},
    ],
)
def test_exports_verify(settings):
    train(**settings)
    result = cli("export", "run")
    assert result.exit_code == 0, result.output
    session = onnxruntime.InferenceSession("run/policy.onnx")
    assert (session.get_inputs()[0].name, session.get_outputs()[0].name) == ("observations", "actions")
    assert cli("export", "run").exit_code == 2

    policy, cues = rlcore.load_policy("run"), [Match(**settings["env"]["kwargs"]).reset(seed=n)[0] for n in range(6)]
    raw = [[x["cue"], *x["filler"].ravel()] for x in cues] if isinstance(cues[0], dict) else cues
    feed = {"observations": raw, "history": np.zeros((6, 8)), "parameters": np.full((6, 1), 1.5)}
    actions = session.run(None, {x.name: np.float32(feed[x.name]) for x in session.get_inputs()})[0]
    assert actions == pytest.approx(
        policy.act(stack(policy.observation_space, cues), parameters={"pay": 1.5}), abs=1e-5
    )


@pytest.mark.parametrize("actions", ["box", "discrete"])
def test_a_graph_that_acts_otherwise_is_not_written(actions, monkeypatch):
    train({"learner.learning_rate": 0.01}, **match("box", actions))
    right = Ppo.export_network

    def wrong(learner):
        *hidden, last = (network := right(learner)).layers
        return network._replace(layers=(*hidden, last._replace(weight=-last.weight)))

    monkeypatch.setattr(Ppo, "export_network", wrong)
    result = cli("export", "run")
    assert (result.exit_code, "differ from the policy's" in result.output) == (1, True)
    assert not Path("run/policy.onnx").exists()


def test_an_export_acts_as_the_policy_at_any_batch_size():
    train({"learner.learning_rate": 0.01}, observation={"history": 2, "parameters": "critic"})
    evaluate()
    assert cli("export", "run", "--out", "policy.onnx").exit_code == 0
    session, policy = onnxruntime.InferenceSession("policy.onnx"), rlcore.load_policy("run")
    for rows in (1, 7):
        history = np.zeros((rows, 6), np.float32)
        for observations in np.random.default_rng(0).normal(0, 3, (4, rows, 2)).astype(np.float32):
            actions, history = session.run(None, {"observations": observations, "history": history})
            assert actions == pytest.approx(policy.act(observations), abs=1e-5)
    ranges = json.loads(session.get_modelmeta().custom_metadata_map["rlcore.parameter_ranges"])["mass"]
    assert (ranges["range"], ranges["tested"]) == ([0.5, 2], [0.25, 2.375])


def test_a_learner_that_cannot_be_exported_says_so():
    train(**match("box", "discrete") | {"learner": {"kind": "dqn", "memory": 10}})
    result = cli("export", "run")
    assert (result.exit_code, "dqn learner cannot be exported" in result.output) == (2, True)


def test_a_policy_that_was_trained_under_masks_takes_them():
    vault = {"id": "toys:Vault", "kwargs": {"text": False}}
    train(**match("box", "multi") | {"env": vault, "learner": "zero-order"})
    assert cli("export", "run").exit_code == 0
    session = onnxruntime.InferenceSession("run/policy.onnx")
    for allowed in range(3):
        masks = np.float32([[1, 0, *np.eye(3)[allowed]]])
        (actions,) = session.run(None, {"observations": np.float32([[1, 0]]), "action_masks": masks})
        assert actions.tolist() == [[0, allowed]]
