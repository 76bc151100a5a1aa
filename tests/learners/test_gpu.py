"""`device: cuda`, for every learner that has it. Skipped without a GPU."""

import os
import subprocess
import sys

import pytest
import torch
from helpers import TESTS, bits, train
from test_learner_contract import LEARNERS, Stop, stop_after_one

import rlcore

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

BUILT_IN = {name: case for name, case in LEARNERS.items() if ":" not in case[0]["kind"]}
WITHOUT_A_GPU = """
import rlcore, torch
assert not torch.cuda.is_available()
policy = rlcore.load_policy("run")
assert policy.action_space.contains(policy.act([policy.observation_space.sample()])[0])
print(rlcore.resume("run", ["learner.device=cpu", "iterations=4"], track=False)["target_return"])
"""


@pytest.mark.parametrize(("learner", "task", "best"), BUILT_IN.values(), ids=BUILT_IN)
def test_it_learns_resumes_exactly_and_goes_on_without_the_gpu(learner, task, best):
    settings = task | {"curriculum": {"performance_bound": 0.3 * best}, "steps_per_iteration": 600}
    settings["learner"] = learner | {"device": "cuda"}

    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)

    before = allocations()
    assert train(out="whole", **settings)["target_return"] == pytest.approx(best, rel=0.02)
    assert allocations() > before + 1000
    with pytest.raises(Stop):
        train(watch=stop_after_one, **settings)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")

    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path])}
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_A_GPU], env=hidden, text=True)
    assert float(output) == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("memory", [None, "gru"])
def test_tensor_simulators_train_on_the_gpu_and_resume_exactly(memory):
    settings = {"env": "fast_carts:TensorCarts", "curriculum": "auto", "steps_per_iteration": 25_600}
    settings["learner"] = {"device": "cuda", "envs": 128, "rollout_steps": 3200, "minibatch": 640, "memory": memory}
    assert train(out="whole", **settings)["target_return"] > -12  # standing still gives -25
    with pytest.raises(Stop):
        train(watch=stop_after_one, **settings)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
