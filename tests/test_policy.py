import itertools
import subprocess
import sys

import numpy as np
import pytest
from helpers import PROBE, SLIDER, train

import rlcore
from rlcore import InputError
from rlcore.jobs.export import export_run


def test_a_loaded_policy_remembers_and_forgets_by_row():
    train(observation={"history": 2, "parameters": "both"})
    policy, batch, known = rlcore.load_policy("run"), np.full((2, 2), 0.1), {"parameters": {"mass": 1.2}}
    first = policy.act(batch, **known)
    policy.reset([True, False])
    assert (policy.act(batch, **known) == first).ravel().tolist() == [True, False]
    policy.reset()
    assert (policy.act(batch, parameters={"mass": [1.2, 0.5]}) == first).ravel().tolist() == [True, False]
    with pytest.raises(InputError, match="parameters="):
        policy.act(batch)


@pytest.mark.slow
def test_loading_a_policy_imports_no_framework():
    train()
    script = "import rlcore, sys; rlcore.load_policy('run').act([[0, 0]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"prefect", "mlflow", "torch", "toys"} & set(modules)


def test_a_policy_samples_by_seed_and_refuses_bad_batches():
    train()
    batch = np.zeros((4, 2))
    first, second = (rlcore.load_policy("run", seed=1) for _ in range(2))
    assert np.array_equal(first.act(batch, greedy=False), second.act(batch, greedy=False))
    assert np.ptp(first.act(batch, greedy=False)) > 0 == np.ptp(first.act(batch))
    for bad in (np.zeros(2), np.zeros((4, 3)), np.full((1, 2), np.nan)):
        with pytest.raises(InputError):
            first.act(bad)


@pytest.mark.parametrize("learner", ["zero-order", {"kind": "dqn", "memory": 10}])
def test_a_loaded_policy_takes_only_the_choices_that_each_environments_mask_allows(learner):
    train(**PROBE, env={"id": "toys:Vault", "kwargs": {"text": False}}, learner=learner)
    policy, allowed = rlcore.load_policy("run", seed=0), list(itertools.product(range(2), range(3)))
    masks, batch = [[*np.eye(2)[verb], *np.eye(3)[thing]] for verb, thing in allowed], [[1, 0]] * len(allowed)
    assert len(np.unique(policy.act(batch), axis=0)) == 1
    for greedy in (True, False):
        assert policy.act(batch, greedy, action_mask=masks).tolist() == list(map(list, allowed))


def test_an_export_loads_without_a_config_and_acts_as_its_run():
    parameters = {"mass": {"range": [0.5, 2]}, "paint": {"values": ["red", "blue"], "check": False}}
    train(parameters=parameters, curriculum="target", observation={"history": 2, "parameters": "both"}, iterations=1)
    export_run("run", "onnx")
    run, exported = rlcore.load_policy("run"), rlcore.load_policy("run/policy.onnx")
    assert exported.remembers and (exported.observation_space, exported.action_space) == (
        run.observation_space,
        run.action_space,
    )
    known = {"parameters": {"mass": [0.6, 1.9], "paint": ["blue", "red"]}}
    for step, batch in enumerate(np.random.default_rng(0).normal(size=(5, 2, 2))):
        for policy in (run, exported):
            policy.reset([step == 3, False])
        assert exported.act(batch, **known) == pytest.approx(run.act(batch, **known), abs=1e-6)
    with pytest.raises(InputError, match="parameters="):
        exported.act(batch)
    with pytest.raises(InputError, match="not sampled"):
        exported.act(batch, greedy=False, **known)


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        (lambda seen: seen, None, "environment's config too"),
        ("planted:idle", None, "environment's config too"),
        ("missing", None, "does not exist"),
        (".", None, "holds no run"),
        (3, SLIDER, "not int"),
    ],
)
def test_what_cannot_be_loaded_is_refused(source, config, message):
    with pytest.raises(InputError, match=message):
        rlcore.load_policy(source, config)
