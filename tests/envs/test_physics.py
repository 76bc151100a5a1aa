"""Parameters are shown to work by comparing trajectories, never by reading values back."""

import gymnasium
import numpy as np
import pytest
from batches import batch_of, play, play_plain, start


def test_cartpole_derives_its_totals():
    batch = batch_of({"id": "CartPole-v1", "compiled": False}, {"masspole": [0.1, 2]})
    start(batch, [1.5])
    batch.envs[0].env.unwrapped.state = np.zeros(4)
    spin = batch.step(np.array([1])).seen.observations[0, 3]
    assert spin / 0.02 == pytest.approx(-(10 / 2.5) / (0.5 * (4 / 3 - 1.5 / 2.5)), rel=1e-5)


def test_a_stronger_motor_widens_the_actions():
    batch = batch_of({"id": "Pendulum-v1"}, {"max_torque": [1, 4]}, 2)
    weak, strong = play(batch, [2, 4], [batch.action_space.high])[0, :, 2]
    assert strong - weak == pytest.approx(2 * 3 * 0.05, abs=1e-6)
    assert batch_of({"id": "MountainCar-v0"}, {"max_speed": [0.05, 0.2]}).observation_space.high[1] == np.float32(0.2)


def test_acrobots_centres_and_inertia_follow_its_links():
    env, actions = gymnasium.make("Acrobot-v1"), [0, 2, 2] * 10
    vars(env.unwrapped).update(LINK_MASS_1=2.0, LINK_LENGTH_2=2.0, LINK_COM_POS_2=1.0, LINK_MOI=3.0)
    batch = batch_of({"id": "Acrobot-v1"}, {"LINK_MASS_1": [1, 3], "LINK_LENGTH_2": [1, 3]})
    assert np.array_equal(play(batch, [2, 2], actions)[:, 0], play_plain(env, actions))


def test_a_list_on_the_class_is_not_shared():
    traces = play(batch_of({"id": "Acrobot-v1"}, {"AVAIL_TORQUE[2]": [1, 3]}, 2), [1, 3], [2] * 5)
    assert np.array_equal(traces[:, 0], play_plain(gymnasium.make("Acrobot-v1"), [2] * 5))
    assert not np.allclose(traces[:, 0], traces[:, 1])


def test_lunar_landers_each_have_their_own_physics(monkeypatch):
    from gymnasium.envs.box2d import lunar_lander

    actions, ranges = [2] * 20, {"gravity": [-11, -3], "main_engine_power": [10, 30], "density": [2, 12]}
    values = [[-10, 13, 5], [-4, 13, 5], [-10, 26, 5], [-10, 13, 10]]
    plain, light, strong, dense = play(batch_of({"id": "LunarLander-v3"}, ranges, 4), values, actions).swapaxes(0, 1)
    assert np.array_equal(plain, play_plain(gymnasium.make("LunarLander-v3"), actions))
    assert np.array_equal(light, play_plain(gymnasium.make("LunarLander-v3", gravity=-4.0), actions))
    assert dense[-1, 3] < plain[-1, 3] - 0.1
    monkeypatch.setattr(lunar_lander, "MAIN_ENGINE_POWER", 26.0)
    assert np.array_equal(strong, play_plain(gymnasium.make("LunarLander-v3"), actions))


def test_attributes_setters_multiples_and_wrappers_agree():
    actions, wrappers = [[1.0]] * 5, ["gymnasium.wrappers:ClipAction", "gymnasium.wrappers:RecordEpisodeStatistics"]
    env = {"id": "toys:Slider", "wrappers": wrappers}
    forms = [
        ({"mass": [1, 3]}, 2),
        ({"weight": {"range": [1, 3], "path": "mass", "relative": True}}, 2),
        ({"half": {"range": [0.5, 2], "setter": "toys:set_half_mass"}}, 1),
    ]
    for ranges, value in forms:
        assert play(batch_of(env, ranges), [value], actions)[0, 0, 1] == pytest.approx(0.1)


def test_a_wrappers_own_attribute_can_be_a_parameter():
    env = {"id": "toys:Echo", "wrappers": [{"id": "gymnasium.wrappers:DelayObservation", "kwargs": {"delay": 1}}]}
    assert play(batch_of(env, {"delay": [0, 3]}), [2], [[1], [2], [3]]).ravel().tolist() == [0, 0, 1]


def test_a_registering_module_and_a_time_limit():
    batch = batch_of({"id": "rlcore.envs:rlcore/PointMassGate-v0", "max_episode_steps": 2}, {"friction": [0, 1]})
    start(batch, [1])
    assert [batch.step(np.zeros((1, 2), np.float32)).truncated[0] for _ in range(3)] == [False, True, False]
