from pathlib import Path

import numpy as np
import pytest
from helpers import bits, collector_for, config, train

from rlcore import RunError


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
def test_a_fault_names_the_context_that_did_it(fault, workers, message):

    settings = config({"env.kwargs": {"fault": fault, "above": 1.5}, "env.workers": workers, "env.timeout": 2})
    Path("trigger").touch()
    with (
        pytest.raises(RunError, match=f"{message}.*context mass=1.75"),
        collector_for(settings, 4, [[1.0], [1.1], [1.2], [1.75]]) as collector,
    ):
        collector.start()
        collector.step(np.zeros((4, 1), np.float32))
