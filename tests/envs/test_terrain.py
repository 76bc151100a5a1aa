"""Ground with slopes, roughness and steps."""

import mujoco
import numpy as np
import pytest
from helpers import config

from rlcore import InputError
from rlcore.envs.physics.randomized import RandomizedEnv

NAMES = "terrain.slope", "terrain.roughness", "terrain.step_height"


def on_terrain(values, seed=0, env="walkers:Walker"):
    given = config(env=env, parameters={name: {"range": [0, 0.5]} for name in NAMES})
    member = RandomizedEnv(given.env, given.parameters)
    member.reset(values, seed)
    return member.adapter.env


def ground_under(env, points):
    """The ground's height as a ray from above finds it among the tiles."""
    tiles = [geom for geom in range(env.model.ngeom) if env.model.body_mocapid[env.model.geom_bodyid[geom]] >= 0]
    data, sizes, box = env.data, env.model.geom_size, mujoco.mjtGeom.mjGEOM_BOX
    mujoco.mj_forward(env.model, data)
    heights = []
    for x, y, _ in points:
        start, down = np.array([x, y, 50.0]), np.array([0, 0, -1.0])
        hits = [mujoco.mju_rayGeom(data.geom_xpos[i], data.geom_xmat[i], sizes[i], start, down, box) for i in tiles]
        heights.append(50 - min(hit for hit in hits if hit >= 0))
    return np.array(heights)


def carry(env, x, y):
    env.data.qpos[:2] = x, y
    env.data.qpos[2] = env.robot.terrain.height_at(env.data.qpos[None, None, :3]).item() + 0.3
    env.robot.terrain.follow()


@pytest.mark.parametrize("values", [(0.3, 0, 0), (0, 0.05, 0), (0, 0.03, 0.1)])
def test_the_tiles_are_where_the_terms_take_the_ground_to_be_however_far_the_robot_goes(values):
    env, rng = on_terrain(values), np.random.default_rng(0)
    for place in rng.uniform(-20, 20, (10, 2)):
        carry(env, *place)
        points = env.data.qpos[:3] + rng.uniform(-0.3, 0.3, (10, 3))
        assert env.robot.terrain.height_at(points[None])[0] == pytest.approx(ground_under(env, points))


def test_the_parameters_have_their_stated_sizes():
    def profile(values, direction=(1, 0)):
        env, heights = on_terrain(values), []
        for distance in np.arange(0.01, 3, 0.05):
            carry(env, *distance * np.array(direction) + 0.01)
            heights.append(ground_under(env, [env.data.qpos[:3]])[0])
        return np.array(heights)

    assert set(profile((0, 0, 0.1)).round(9)) == {0, 0.1, 0.2, 0.3, 0.4}
    assert set(np.abs(np.diff(profile((0, 0, 0.1), (0, -1)))).round(9)) == {0, 0.1}
    assert 0.02 < np.ptp(profile((0, 0.05, 0))) <= 0.05
    rises = [np.diff(profile((0.2, 0, 0), direction)).mean() / 0.05 for direction in ((1, 0), (0, 1))]
    assert np.hypot(*rises) == pytest.approx(np.tan(0.2))


@pytest.mark.parametrize("values", [(0, 0, 0), (0.08, 0, 0), (0, 0.03, 0.1)])
def test_a_robot_begins_on_the_ground_and_can_stand_there(values):
    for seed in range(3):
        env = on_terrain(values, seed)
        assert not any(env.step(env.robot.joints.home)[2] for _ in range(50))
        assert env.robot.base.height == pytest.approx(0.28, abs=0.05)


def test_terrain_needs_feet():
    with pytest.raises(InputError, match="stands on its feet"):
        on_terrain((0, 0, 0), env="walkers:Pusher")
