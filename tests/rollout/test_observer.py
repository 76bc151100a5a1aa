import numpy as np
import pytest
from helpers import collector_for, config


@pytest.mark.parametrize(("visible", "widths"), [("hidden", (5, 5)), ("critic", (5, 6)), ("both", (6, 6))])
def test_what_policy_and_critic_see(visible, widths):
    settings = config(
        env={"id": "toys:Echo", "max_episode_steps": 3},
        parameters={"actuator_gain": {"range": [1, 3]}},
        observation={"history": 2, "parameters": visible},
    )
    with collector_for(settings, 1, [2.5]) as collector:
        collector.start()
        for action in (1, 2, 3):
            reached = collector.step(np.float32([[action]])).reached
        for view, expected in [(reached, [7.5, 5, 3, 2.5, 2, 0.5]), (collector.view, [0, 0, 0, 0, 0, 0.5])]:
            assert (view.inputs[0].tolist(), view.critic_inputs[0].tolist()) == tuple(expected[:n] for n in widths)
