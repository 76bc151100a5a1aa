"""Finding a robot's mirror symmetry, and PPO's policy under it."""

from pathlib import Path

import numpy as np
import pytest
from helpers import bits, config, train, train_until
from walkers import QUADRUPED

import rlcore
from rlcore.envs.mirror import Reflection
from rlcore.envs.terms.symmetry import Asymmetric, find_mirror
from rlcore.learners.ppo.symmetry import pool_with_mirror_image

LEGS = Reflection(np.array([3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8]), np.tile([-1.0, 1, 1], 4))
BY_HAND = {
    "gyro": lambda x: x * [-1, 1, -1],
    "gravity": lambda x: x * [1, -1, 1],
    "joint_position": LEGS,
    "joint_velocity": LEGS,
    "command": lambda x: x * [1, -1, -1],
    "clock": lambda x: -x,
}
WIDTHS = dict(zip(BY_HAND, (3, 3, 12, 12, 3, 2), strict=True))
RUN = {
    "env": "walkers:Walker",
    "parameters": {"friction": {"range": [0.5, 1]}},
    "curriculum": "uniform",
    "observation": {"history": 1},
    "learner": {"envs": 8, "rollout_steps": 128, "minibatch": 64, "hidden": [16, 9]},
    "steps_per_iteration": 256,
    "iterations": 2,
}


def mirror_of(parameters=None, **kwargs):
    return find_mirror(config(env={"id": "walkers:Variant", "kwargs": kwargs}, parameters=parameters or {}).env)


def test_the_mirror_is_the_one_worked_out_by_hand_also_for_a_term_of_the_users():
    mirror, rng = mirror_of(sees=["front_feet"]), np.random.default_rng(0)
    parts, feet = {name: rng.random(width) for name, width in WIDTHS.items()}, rng.random(2)
    expected = np.hstack([*(BY_HAND[name](x) for name, x in parts.items()), feet[::-1]])
    assert mirror.observation(np.hstack([*parts.values(), feet])).tolist() == expected.tolist()
    assert mirror.action(parts["joint_position"]).tolist() == LEGS(parts["joint_position"]).tolist()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"sees": ["left_foot"]}, "left_foot has no mirror image"),
        ({"pays": ["left_speed"]}, "reward differs"),
        ({"parameters": {"actuator.front_left_knee.strength": {"value": 0.6}}}, "mirrored motion"),
    ],
)
def test_what_breaks_the_symmetry_is_found_by_simulation(options, reason):
    with pytest.raises(Asymmetric, match=reason):
        mirror_of(**options)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('pos="0.19 0.06 0"', 'pos="0.12 0.06 0"', "no joint mirrors front"),
        ('name="front_left_foot"', 'name="front_left_foot" mass="0.5"', "mirrored motion"),
        ('joint="front_left_hip"/>', 'joint="front_left_hip" inheritrange="0.5"/>', "other ranges"),
    ],
)
def test_an_uneven_model_has_no_mirror(old, new, reason):
    Path("uneven.xml").write_text(QUADRUPED.read_text().replace(old, new))
    with pytest.raises(Asymmetric, match=reason):
        mirror_of(xml=str(Path("uneven.xml").resolve()))


def test_pooled_moments_are_those_of_the_data_with_its_mirror_image():
    data = np.random.default_rng(0).normal(np.arange(12), 1 + np.arange(12), (50, 12))
    moments, both = np.array([np.full(12, 50), data.mean(0), data.var(0)]), np.vstack([data, LEGS(data)])
    pool_with_mirror_image(moments, LEGS)
    assert moments[1:] == pytest.approx(np.array([both.mean(0), both.var(0)]))


def asymmetry(run):
    """The largest difference between the actions for mirrored readings, and the mirror image of the actions."""
    ours, theirs, rng, gaps = rlcore.load_policy(run), rlcore.load_policy(run), np.random.default_rng(0), []
    for _ in range(3):
        seen = {name: rng.normal(0, 0.3, (5, width)) for name, width in WIDTHS.items()}
        gaps.append(LEGS(ours.act(seen)) - theirs.act({name: BY_HAND[name](x) for name, x in seen.items()}))
    return np.abs(gaps).max()


@pytest.mark.parametrize("compiled", [True, False])
def test_the_trained_policy_is_symmetric_unless_that_is_switched_off(compiled):
    train({"learner.compiled": compiled}, "tied", **RUN)
    train({"learner.compiled": compiled, "learner.symmetric": False}, "free", **RUN)
    assert asymmetry("tied") < 1e-5 < 1e-2 < asymmetry("free")


def test_a_symmetric_run_resumes_exactly():
    train(out="whole", **RUN)
    train_until(1, **RUN)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")


def test_a_warm_start_that_learned_without_the_symmetry_keeps_what_it_learned():
    train({"learner.symmetric": False}, "free", **RUN)
    train({"warm_start": "free", "learner.learning_rate": 1e-9}, "later", **RUN)
    assert asymmetry("later") == pytest.approx(asymmetry("free"), rel=0.3)
