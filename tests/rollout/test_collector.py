from contextlib import suppress

import numpy as np
import pytest
from helpers import collector_for, config

from rlcore.rollout.actors import Actor


def test_training_episodes_are_not_biased_toward_short_ones():
    settings = config(env={"id": "toys:Steady"}, parameters={"length": {"range": [1, 41]}})
    push = lambda view, rng: np.zeros(300, int)  # noqa: E731
    with collector_for(settings, 300) as collector:
        collector.start()
        for _ in range(25):
            collector.step(push(None, None))
        cut_off = collector.episodes().lengths.mean()
        collector.finish(push, None)
        assert cut_off < 15
        assert collector.episodes().lengths.mean() == pytest.approx(21, abs=1.2)


def test_a_simulator_keeps_its_batches_until_it_is_closed_or_one_fails():
    def batch_of(simulator, rows, error=None):
        with suppress(OSError), simulator.collector(rows, simulator.context_space.draw_target, None) as collector:
            if error:
                raise error
        return collector.batch

    with config().simulator() as ours, config().simulator() as other:
        first = batch_of(ours, 2)
        assert batch_of(ours, 2) is first
        assert first not in (batch_of(ours, 3), batch_of(other, 2))
        other.close()
        assert batch_of(ours, 2, OSError()) is first
        assert (second := batch_of(ours, 2)) is not first
    assert batch_of(ours, 2) is not second


def test_an_actors_state_is_handed_from_step_to_step():
    class Counter(Actor):
        def initial_state(self, rows):
            return np.zeros((rows, 1), np.float32)

        def act(self, view, state, rng):
            state = np.where(view.first[:, None], 0, state) + 1
            return state, state

    settings = config(env={"id": "toys:Echo", "max_episode_steps": 3}, parameters={"sensor_noise": {"range": [0, 1]}})
    with collector_for(settings, 2) as collector:
        collector.start(4)
        collector.finish(Counter(), None)
    assert collector.episodes().returns.tolist() == [1 + 2 + 3] * 4
