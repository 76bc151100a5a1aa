from contextlib import suppress

import numpy as np
import pytest
from helpers import PROBE, collector_for, config, train
from toys import Steady

from rlcore import RunError
from rlcore.policies.actors import Actor
from rlcore.rollout.scoring import LearnedReward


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


def test_an_episode_without_an_end_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("rlcore.rollout.collector.MAX_EPISODE_STEPS", 50)
    settings = config(env={"id": "toys:Steady"}, parameters={"length": {"range": [1, 10_000]}})
    with collector_for(settings, 2, values=[[51], [9000]]) as collector:
        collector.start(2)
        with pytest.raises(RunError, match=r"not ended after 50 steps.*length=9000.*Set env.max_episode_steps"):
            collector.finish(lambda view, rng: np.zeros(2, int), None)
        assert collector.episodes().lengths.tolist() == [51]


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


class Flagged(Steady):
    """Reports `flag` on its second step, and failure on the others."""

    def __init__(self, flag):
        super().__init__()
        self._flag = flag

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        info = {"success": self._flag if self._t == 2 else False}
        return observation, np.array([reward]), np.array([terminated]), truncated, info


@pytest.mark.parametrize(("meaning", "rate", "told"), [(None, 0, True), ("last", 0, False), ("any", 1, False)])
@pytest.mark.parametrize("flag", [True, np.array([1.0])])
def test_both_meanings_of_success(flag, meaning, rate, told):
    result = train(env={"id": f"{__name__}:Flagged", "kwargs": {"flag": flag}, "success": meaning}, **PROBE)
    assert result["target_success_rate"] == rate
    assert any("100% of the episodes reported success on some step" in x for x in result["diagnosis"]) == told


def test_a_flag_that_is_no_number_is_named():
    with pytest.raises(RunError, match=r"success flag must be one number, but is \[1, 0\]"):
        train(env={"id": f"{__name__}:Flagged", "kwargs": {"flag": [1, 0]}}, **PROBE)


def test_a_diverged_learner_is_not_blamed_on_the_parameters():
    with pytest.raises(RunError, match=r"learner diverged.*Lower its learning rate") as caught:
        train({"learner.learning_rate": 1e38, "learner.rollout_steps": 100})
    assert "bounds" not in str(caught.value)
    with pytest.raises(RunError, match="learner diverged"), collector_for(config()) as collector:
        collector.start()
        collector.step(np.float32([[np.nan]]))  # from a plug-in that has no ActionMap


def test_rows_that_are_idle_or_cut_off_earn_nothing():
    asked = []
    reward = LearnedReward(lambda *step: asked.append(len(step[1])) or np.full(len(step[1]), 10.0), 0.5)
    settings = config(env="toys:Steady", parameters={"length": {"range": [1, 9]}})
    with collector_for(settings, 3, [[1], [5], [9]], learned_reward=reward) as collector:
        collector.start(4, step_cap=3)
        steps = [collector.step(np.zeros(3, int)) for _ in range(5)]
    assert [step.rewards.tolist() for step in steps] == [[5.5] * 3] * 2 + [[0, 5.5, 5.5]] + [[0] * 3] * 2
    assert [int((step.terminated | step.truncated).sum()) for step in steps] == [1, 1, 2, 0, 0]
    assert asked == [3, 3, 2]
