import subprocess
import sys

import numpy as np
import pytest
from helpers import train

import rlcore
from rlcore import InputError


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
