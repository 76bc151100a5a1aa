"""Tasks that are made of terms: what the terms measure, and how a config reaches them."""

from contextlib import closing

import mujoco
import numpy as np
import pytest
from helpers import ROOT, cli, config, config_file
from walkers import Pusher, Variant, Walker, shipped, standing

from rlcore import InputError
from rlcore.envs.build import make_batch
from rlcore.envs.spaces import ActionMap, flatten
from rlcore.envs.terms import endings, observations, rewards


def moving(steps=25):
    env, robot = standing(0)
    robot.steer(np.array([0.5, -0.5, 0.25]))
    actions = robot.joints.home + np.random.default_rng(0).normal(0, 0.15, (steps, 12))
    for action in actions:
        env.step(action)
    return env, robot, actions


def test_the_bases_terms_agree_with_mujocos_own_functions():
    env, robot, _ = moving()
    trunk, motion, down = env.model.body("trunk").id, np.zeros(6), np.zeros(3)
    mujoco.mj_objectVelocity(env.model, env.data, mujoco.mjtObj.mjOBJ_XBODY, trunk, motion, True)
    mujoco.mju_rotVecQuat(down, np.array([0, 0, -1.0]), env.data.qpos[3:7] * [1, -1, -1, -1])
    assert np.abs(motion).min() > 1e-3
    assert np.hstack([observations.gyro(robot), observations.base_velocity(robot)])[0] == pytest.approx(motion)
    assert observations.gravity(robot)[0] == pytest.approx(down)
    assert robot.command.errors()[0] == pytest.approx(motion[[3, 4, 2]] - [0.5, -0.3, 0.25])
    soles = [env.data.geom(name.replace("shin", "foot")).xpos[2] - 0.022 for name in robot.gait.feet]
    assert observations.foot_height(robot)[0] == pytest.approx(np.maximum(soles, 0))
    watts = np.abs(env.data.actuator_force * env.data.qvel[6:]).sum()
    length, mass = 0.31, env.model.body_mass.sum()
    assert rewards.power(robot)[0] == pytest.approx(watts / (mass * 9.81 * (9.81 * length) ** 0.5), rel=0.02)


def test_a_standing_robots_feet_bear_its_weight_and_a_push_is_no_contact():
    env, robot = standing(150)
    assert robot.feet.force[0, :, 2].sum() == pytest.approx(9.81 * env.model.body_mass.sum(), rel=0.01)
    env.data.body("trunk").xfrc_applied[0] = 5
    env.step(robot.joints.home)
    assert observations.foot_contact(robot).tolist() == [[1] * 4] and not rewards.collisions(robot)
    env.data.qpos[2] += 0.2
    env.step(robot.joints.home)
    assert not observations.foot_contact(robot).any()


def test_the_smoothness_terms_are_differences_of_what_the_policy_chose():
    env, robot, actions = moving()
    *_, info = standing(0, weights={"action_rate": -1})[0].step(robot.joints.home + 0.3)
    assert info["reward.action_rate"] == pytest.approx(-0.25)
    env, _ = standing(0, weights={"action_rate": -1, "jitter": -2})
    *_, info = [env.step(action) for action in actions][-1]
    expected = [-order * np.square(np.diff(actions, order, axis=0)[-1] / 0.6).mean() for order in (1, 2)]
    assert [info["reward.action_rate"], info["reward.jitter"]] == pytest.approx(expected)


def test_every_shipped_term_gives_finite_rows_and_no_reward_is_negative():
    walker, pusher = moving()[1], standing(3, Pusher)[1]
    for module, dimensions in ((observations, 2), (rewards, 1), (endings, 1)):
        for name, term in shipped(module).items():
            value = term(pusher if "object" in name else walker)
            assert (value.ndim, len(value)) == (dimensions, 1) and np.isfinite(value).all(), name
            assert module is observations or value >= 0, name


def test_the_clock_runs_at_the_gaits_rate_and_is_hidden_at_rest():
    _, robot, actions = moving()
    angle = 2 * np.pi * 2.2 * 0.02 * len(actions)
    assert observations.clock(robot)[0] == pytest.approx([np.sin(angle), np.cos(angle)])
    assert robot.feet.wanted_height[0] == pytest.approx(0.07 * np.sin(angle) * np.array([0, 1, 1, 0]))
    robot.steer(np.zeros(3))
    assert not observations.clock(robot).any() and not robot.feet.wanted_height.any()


def test_standing_still_succeeds_only_when_it_is_asked_for():
    env, robot = standing()
    assert env.step(robot.joints.home)[4]["is_success"]
    robot.steer(np.array([0.7, 0, 0]))
    assert not [env.step(robot.joints.home) for _ in range(200)][-1][4]["is_success"]


def played(env, parameters, values, steps=30):
    given = config(env=env, parameters=parameters)
    with closing(make_batch(given.env, given.parameters, 3)) as batch:
        values, rng, trace = np.array(values, float), np.random.default_rng(0), []
        batch.reset(np.ones(3, bool), values, np.arange(3))
        actions = ActionMap(batch.action_space)
        for step in range(steps):
            trace.append(result := batch.step(actions(rng.normal(0, 0.3, (3, actions.size)))))
            if step == 9:
                batch.reset(np.arange(3) == 1, values[::-1].copy(), np.arange(3) + 5)
            trace[-1] = result, flatten(batch.observation_space, result.seen.observations)
    return trace


@pytest.mark.parametrize(
    ("task", "parameters"),
    [
        ("Walker", {"penalties": [0, 2], "terrain.roughness": [0, 0.05], "terrain.slope": [0, 0.2]}),
        ("Pusher", {"geom.cube.size": [0.02, 0.04]}),
    ],
)
def test_both_backends_give_the_same_episodes(task, parameters):
    values = np.linspace(*np.transpose(list(parameters.values())), 3)
    ranges = {name: {"range": ends} for name, ends in parameters.items()}
    fast, slow = (played({"id": f"walkers:{task}", "backend": x}, ranges, values) for x in ("mujoco", "gymnasium"))
    for (ours, seen), (theirs, expected) in zip(fast, slow, strict=True):
        assert np.column_stack([seen, ours.rewards]) == pytest.approx(np.column_stack([expected, theirs.rewards]))


def test_weights_come_from_the_config_and_penalties_scales_the_negative_ones():
    env = {"id": "walkers:Variant", "kwargs": {"weights": {"stepping": 0, "alive": 7, "tilt": -2}}}
    plain, scaled = (played(env, {"penalties": {"range": [0, 2]}}, x, 3)[-1][0] for x in ([[1]] * 3, [[0], [1], [2]]))
    shares = {name[7:]: x for name, x in scaled.info.items() if name.startswith("reward.")}
    assert set(shares) == {"speed_tracking", "alive", "power", "tilt"} and shares["alive"].tolist() == [7] * 3
    assert shares["power"] == pytest.approx(plain.info["reward.power"] * [0, 1, 2]) and shares["power"][1] < 0
    assert scaled.rewards == pytest.approx(sum(shares.values()))


def test_it_never_pays_to_fall():
    env, robot = standing(0, weights={"alive": -100})
    assert env.step(robot.joints.home)[1:3] == (0, False)
    env, robot = standing(0)
    env.data.qpos[2:7] = 1, 0, 1, 0, 0
    _, reward, terminated, _, info = env.step(robot.joints.home)
    assert (reward, terminated, info["ending.tipped_over"], info["is_success"]) == (0, True, True, False)


@pytest.mark.parametrize(
    ("weights", "message"),
    [({"powr": -1}, "Did you mean 'power'"), ({"power": "high"}, "must be a number"), ([1], "by its term's name")],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(InputError, match=message):
        Variant.as_env(weights=weights)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"actor_sees": [lambda robot: robot.base.spin]}, "with a name"),
        ({"actor_sees": [observations.gyro] * 2}, "'gyro' is taken"),
        ({"actor_sees": [rewards.tilt]}, r"tilt must give the shape \(1, entries\)"),
        ({"gait": None}, "must set `gait`"),
        ({"gait": Walker.gait._replace(feet={"front_left_shn": 0})}, "Did you mean 'front_left_shin'"),
        ({"gait": Walker.gait._replace(feet={"trunk": 0})}, "none of its geoms can touch"),
        ({"actor_sees": [observations.object_to_goal]}, "to be a ObjectGoal"),
    ],
)
def test_a_task_that_cannot_work_says_why(members, message):
    with pytest.raises(InputError, match=message):
        type("Task", (Walker,), members).as_env()


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ("walkers:Walker", "None of the policy's inputs needs"),
        ({"id": "walkers:Variant", "kwargs": {"sees": ["base_velocity"]}}, "gives base_velocity, which the policy"),
        ({"id": "walkers:Walker", "critic_only": None}, "gives critic.foot_height, which"),
        ("walkers:Pusher", "gives hand_to_object, which the policy sees: it changes with an object's place."),
    ],
)
def test_check_names_the_inputs_that_no_sensor_gives(env, words):
    output = " ".join(cli("check", config_file(env=env, parameters={}, curriculum="auto")).output.split())
    assert words in output and "gives gyro" not in output and "gives joint" not in output


def test_the_manual_lists_every_term():
    page = (ROOT / "docs" / "terms.md").read_text()
    names = [name for module in (observations, rewards, endings) for name in shipped(module) if name[0] != "_"]
    assert len(names) > 40 and [name for name in names if f"`{name}`" not in page] == []
