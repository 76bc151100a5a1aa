import numpy as np
import pytest
from batches import batch_of, play


def test_delay_and_gain():
    batch = batch_of({"id": "toys:Echo"}, {"action_delay": [0, 3], "actuator_gain": [0.5, 3]}, 2)
    for _ in range(2):  # the second episode must not see the first one's commands
        traces = play(batch, [[0, 3], [1.8, 0.5]], [[1], [2], [3], [4]])[:, :, 0].T
        assert traces.tolist() == [[3, 6, 9, 10], [0, 0, 0.5, 1]]
    discrete = batch_of({"id": "toys:Echo", "kwargs": {"discrete": True}}, {"action_delay": [0, 3]})
    assert play(discrete, [1], [3, 1, 2]).ravel().tolist() == [3, 3, 1]


@pytest.mark.parametrize(("effect", "std"), [("action_noise", 1.0), ("sensor_noise", 0.1)])
def test_noise_has_its_size_and_follows_the_seed(effect, std):
    traces = play(batch_of({"id": "toys:Echo"}, {effect: [0, 1]}, 3), [0.1, 0.1, 0], [[2]] * 3000)[:, :, 0].T
    assert (traces[0].mean(), traces[0].std()) == pytest.approx((2, std), rel=0.05)
    assert np.array_equal(traces[0], traces[1])
    assert (traces[2] == 2).all()


def test_discrete_action_noise_is_a_probability():
    trace = play(
        batch_of({"id": "toys:Echo", "kwargs": {"discrete": True}}, {"action_noise": [0, 1]}), [0.4], [3] * 4000
    )
    assert np.bincount(trace.ravel().astype(int)) / 4000 == pytest.approx([0.1, 0.1, 0.1, 0.7], abs=0.025)
