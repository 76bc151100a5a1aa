from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from batches import batch_of, play, start
from helpers import bits, collector_for, config, train

from rlcore import RunError


@pytest.mark.slow
def test_workers_give_the_same_bits():
    settings = {"parameters": {"mass": {"range": [0.5, 2]}, "sensor_noise": {"range": [0, 0.1]}}, "iterations": 2}
    train({"observation.parameters": "critic"}, **settings)
    train({"observation.parameters": "critic", "env.workers": 2}, "shared", **settings)
    assert bits("run") == bits("shared")


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, "licence server"),
        ("hang", 0, "hung"),
        ("raise", 2, "licence server"),
        ("hang", 2, "hung"),
        ("die", 2, r"died \(exit code 7\)"),
    ],
)
@pytest.mark.parametrize("row", [0, 3])
def test_a_fault_names_the_context_that_did_it(fault, workers, message, row):

    settings = config({"env.kwargs": {"fault": fault, "above": 1.5}, "env.workers": workers, "env.timeout": 2})
    Path("trigger").touch()
    with (
        pytest.raises(RunError, match=f"{message}.*context mass=1.75"),
        collector_for(settings, 4, np.insert([1.0, 1.1, 1.2], row, 1.75)[:, None]) as collector,
    ):
        collector.start()
        collector.step(np.zeros((4, 1), np.float32))


def test_a_batch_goes_on_after_a_divergence_in_its_first_worker():
    env = {"id": "InvertedPendulum-v5", "workers": 2}
    with closing(batch_of(env, {"actuator.*.gear": {"range": [1, 1e12], "relative": True}}, 2)) as batch:
        start(batch, [1e12, 1])
        assert batch.step(np.ones((2, 1), np.float32)).diverged.tolist() == [True, False]
        batch.halt()
        first, second = play(batch, [1, 1], [[0.1]] * 3).swapaxes(0, 1)
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_first_reset_that_hangs_is_ended(workers):
    with pytest.raises(RunError, match=r"hung.* for 0\.5 s"):
        batch_of({"id": "toys:Stuck", "workers": workers, "timeout": 0.5}, {"mass": [1, 2]})
