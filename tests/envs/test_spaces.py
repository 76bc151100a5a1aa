from contextlib import closing

import gymnasium
import numpy as np
import pytest
from batches import batch_of

from rlcore.envs.spaces import ActionMap, space_from_json, space_to_json


@pytest.mark.parametrize("observations", ["box", "discrete", "multi", "dict"])
def test_spaces_survive_json(observations):
    with closing(batch_of({"id": "toys:Match", "kwargs": {"observations": observations}}, {"pay": [1, 2]})) as batch:
        assert space_from_json(space_to_json(batch.observation_space)) == batch.observation_space


def test_integer_actions_are_rounded():
    layout = ActionMap(gymnasium.spaces.Box(-1, 1, (1,), np.int32))
    assert layout(np.array([[-0.6], [-0.4], [0.4], [0.6], [9]])).tolist() == [[-1], [0], [0], [1], [1]]


@pytest.mark.parametrize(("low", "high", "dtype"), [(-np.inf, np.inf, np.int64), (0, 2**64 - 1, np.uint64)])
def test_the_widest_integer_bounds_survive_json(low, high, dtype):
    space = gymnasium.spaces.Box(low, high, (2,), dtype)
    restored = space_from_json(space_to_json(space))
    assert restored.contains(np.array([0, 10**18], dtype))
    assert restored.contains(restored.sample())
