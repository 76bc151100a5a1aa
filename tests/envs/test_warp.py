"""MuJoCo Warp, on the CPU, against `mujoco.batch`."""

from contextlib import closing

import numpy as np
import pytest
from helpers import ROOT, config, train
from test_geometry_paths import CASES, motions

import rlcore
from rlcore.envs.build import make_batch
from rlcore.envs.spaces import ActionMap, flatten

pytestmark = pytest.mark.slow

HOPPER = {
    "body.torso.mass": {"range": [0.5, 2], "relative": True},
    "friction": {"range": [0.2, 1.5]},
    "gravity": {"range": [0.6, 1.4], "relative": True},
}


def played(settings, backend, steps, shuffled=False):
    env, rng = settings.env.model_copy(update={"backend": backend}), np.random.default_rng(0)
    settings = settings.with_each_expanded()
    values = rng.uniform(
        *np.transpose([p.reach() for p in settings.parameters.values()]), (3, len(settings.parameters))
    )
    values = values[[1, 2, 0]] if shuffled else values
    with closing(make_batch(env, settings.parameters, 3)) as batch:
        layout, trace = ActionMap(batch.action_space), []
        batch.reset(np.ones(3, bool), values, np.arange(3))
        for step in range(steps):
            outcome = batch.step(layout(rng.uniform(-0.2, 0.2, (3, layout.size))))
            trace.append(np.column_stack([flatten(batch.observation_space, outcome.seen.observations), *outcome[1:4]]))
            if step == 3:
                batch.reset(np.arange(3) == 1, values[::-1].copy(), np.arange(3) + 9)
    return np.array(trace)


@pytest.mark.parametrize("task", ["hopper", "quadruped"])
def test_each_world_steps_as_mujoco_does_with_its_parameters(task):
    if task == "hopper":
        settings, steps = config(env="Hopper-v5", parameters=HOPPER), 25
    else:
        settings, steps = rlcore.load_config(ROOT / "examples/quadruped/quadruped.yaml"), 8
        quiet = {name: x for name, x in settings.parameters.items() if x.path != "sensor_noise"}
        settings = settings.with_parameters(quiet)  # a device draws other noise than the host
    expected = played(settings, "mujoco", steps)
    assert np.abs(played(settings, "warp", steps) - expected).max() < 0.01
    assert np.abs(played(settings, "mujoco", steps, shuffled=True) - expected).max() > 0.2


@pytest.mark.parametrize("case", [CASES[1], CASES[6]], ids=["a size", "a place that is fixed to the world"])
def test_sizes_and_places_reach_the_worlds(case):
    ours, compiled, untouched = (x[:, 7] for x in motions({"id": "robots:Any", "backend": "warp"}, *case))
    assert np.abs(ours - compiled).max() < 0.02 < 0.1 < np.abs(ours - untouched).max()


def test_a_policy_that_is_trained_on_warp_learns_to_move_forward():
    """Without the survival bonus, the return is the forward speed alone, which is near 0 for a policy that idles."""
    env = {"id": "Hopper-v5", "kwargs": {"healthy_reward": 0}, "max_episode_steps": 10}
    changes = {"evaluation.maps": False, "iterations": 1, "steps_per_iteration": 1600}
    learner = {"envs": 16, "rollout_steps": 160, "hidden": [16], "learning_rate": 0.01}
    sections = {"parameters": dict([*HOPPER.items()][:1]), "curriculum": "target"}
    trained = train(changes, env=env | {"backend": "warp"}, learner=learner, **sections)
    untrained = train(changes, "untrained", env=env, learner=learner | {"learning_rate": 1e-9}, **sections)
    assert abs(untrained["target_return"]) < 0.2
    assert trained["target_return"] > 0.5
