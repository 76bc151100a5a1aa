import numpy as np
import pytest
from batches import batch_of, play, start
from gymnasium.spaces import Box
from toys import Echo

from rlcore import InputError
from rlcore.envs import noise


@pytest.mark.parametrize(("padding", "early"), [("first", 0.5), ("zero", 0)])
def test_delay_and_gain(padding, early):
    batch = batch_of(
        {"id": "toys:Echo", "delay_padding": padding}, {"action_delay": [0, 3], "actuator_gain": [0.5, 3]}, 2
    )
    for _ in range(2):  # the second episode must not see the first one's commands
        traces = play(batch, [[0, 3], [1.8, 0.5]], [[1], [2], [3], [4]])[:, :, 0].T
        assert traces.tolist() == [[3, 6, 9, 10], [early, early, 0.5, 1]]
    discrete = batch_of({"id": "toys:Echo", "kwargs": {"discrete": True}}, {"action_delay": [0, 3]})
    assert play(discrete, [1], [3, 1, 2]).ravel().tolist() == [3, 3, 1]


@pytest.mark.parametrize(("effect", "std"), [("action_noise", 1.0), ("sensor_noise", 0.1)])
def test_noise_has_its_size_and_follows_the_seed(effect, std):
    traces = play(batch_of({"id": "toys:Echo"}, {effect: [0, 1]}, 3), [0.1, 0.1, 0], [[2]] * 3000)[:, :, 0].T
    assert (traces[0].mean(), traces[0].std()) == pytest.approx((2, std), rel=0.05)
    assert np.array_equal(traces[0], traces[1])
    assert (traces[2] == 2).all()


class PreciseEcho(Echo):
    def __init__(self):
        self.observation_space = self.action_space = Box(-30, 30, (5,), np.float64)

    def reset(self, *, seed=None, options=None):
        return np.zeros(5), {}

    def step(self, action):
        return action, 0.0, False, False, {}


def test_the_kernels_round_as_numpy_does():
    """Stored runs were made with NumPy's arithmetic, so a fused multiply-add would change their results."""
    effects = {"actuator_gain": [0, 2], "action_noise": [0, 1], "sensor_bias": [0, 1], "sensor_noise": [0, 1]}
    actions = np.random.default_rng(0).normal(size=(50, 5))
    trace = play(batch_of({"id": f"{__name__}:PreciseEcho"}, effects), [1.3, 0.07, 0.1, 0.3], actions)[:, 0]
    draws = noise.normals(np.array([1 << 62], np.uint64), np.ones(1, bool), 5 + 50 * 10)[0, 5:].reshape(50, 2, 5)
    assert np.array_equal(trace, actions * 1.3 + 0.07 * 30 * draws[:, 0] + 0.1 + 0.3 * draws[:, 1])


def test_discrete_action_noise_is_a_probability():
    trace = play(
        batch_of({"id": "toys:Echo", "kwargs": {"discrete": True}}, {"action_noise": [0, 1]}), [0.4], [3] * 4000
    )
    assert np.bincount(trace.ravel().astype(int)) / 4000 == pytest.approx([0.1, 0.1, 0.1, 0.7], abs=0.025)


RAMP = [[step, 10 * step, 100 * step] for step in range(1, 5)]


@pytest.mark.parametrize("effect", ["action_delay", "observation_delay"])
@pytest.mark.parametrize(
    ("settings", "value", "lag"),
    [({}, 1.25, 1), ({"unit": "fractional_steps"}, 1.25, 1.25), ({"unit": "seconds"}, 0.03, 1.5)],
)
def test_a_delay_is_the_signal_at_an_earlier_time(effect, settings, value, lag):
    batch = batch_of({"id": "toys:Mirror"}, {effect: {"range": [0, 2], "channels": ["1:"]} | settings})
    first = 0 if effect == "observation_delay" else 1  # the step of the first value
    late = np.maximum(np.arange(1, 5) - lag, first)
    for _ in range(2):
        assert pytest.approx(np.array([[1, 2, 3, 4], 10 * late, 100 * late])) == play(batch, [value], RAMP)[:, 0].T


def test_effects_act_on_their_channels_and_add_up():
    parameters = {
        "sensor_bias": [-1, 1],
        "last": {"path": "sensor_bias", "range": [-1, 1], "channels": -1},
        "actuator_gain": {"range": [0, 2], "channels": [0, 2]},
        "sensor_noise": {"range": [0, 1], "channels": [1]},
    }
    trace = play(batch_of({"id": "toys:Mirror"}, parameters), [0.5, -0.25, 2, 0.1], [[1, 2, 3]] * 2000)[:, 0]
    assert trace.mean(0) == pytest.approx([2.5, 2.5, 6.25], abs=0.01)
    assert trace.std(0) == pytest.approx([0, 0.1, 0], abs=0.005)


def test_channels_may_be_keys_and_choices_are_delayed_too():
    parameters = {
        "sensor_bias": {"range": [0, 1], "channels": "echo"},
        "observation_delay": {"range": [0, 2], "channels": "count"},
    }
    batch = batch_of({"id": "toys:Mirror", "kwargs": {"split": True}}, parameters)
    start(batch, [0.5, 2])
    seen = [batch.step(np.array([action], np.float32)).seen.observations for action in RAMP]
    assert [x["count"][0] for x in seen] == [0, 0, 1, 2]
    assert (seen[-1]["echo"].tolist(), seen[-1]["twice"].tolist()) == ([[4.5, 40.5, 400.5]], [[8, 80, 800]])


def test_an_environments_own_attribute_comes_before_a_newer_effect():
    batch = batch_of({"id": "toys:Mirror", "kwargs": {"sensor_bias": 0.25}}, {"sensor_bias": [0, 1]})
    assert batch.nominal == {"sensor_bias": 0.25}
    assert play(batch, [1], RAMP[:1]).ravel().tolist() == [2, 10, 100]


@pytest.mark.parametrize(
    ("env", "name", "settings", "message"),
    [
        ("toys:Mirror", "sensor_bias", {"channels": [3]}, "no channel 3; they are numbered from 0 to 2"),
        ("toys:Mirror", "action_noise", {"channels": ["2:9"]}, "no channel 2:9"),
        ("toys:Mirror", "sensor_noise", {"channels": ["knee"]}, "no channel 'knee'"),
        ("toys:Mirror", "sensor_noise", {"unit": "seconds"}, "`unit` is for delays"),
        ("toys:Mirror", "action_delay", {"unit": "seconds", "range": [0, 3]}, "3 is impossible.*at most 2"),
        ("toys:Echo", "action_delay", {"unit": "seconds"}, "Set env.dt"),
        ("toys:Slider", "drag", {"channels": [0]}, "`channels` and `unit` are for"),
        ("toys:Slider", "drag", {"period": 1}, "for a MuJoCo body's push"),
    ],
)
def test_settings_that_do_not_fit_are_refused(env, name, settings, message):
    with pytest.raises(InputError, match=f"parameters.{name}: .*{message}"):
        batch_of({"id": env}, {name: {"range": [0, 1]} | settings})
