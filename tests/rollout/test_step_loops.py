"""`Collector.collect` gives the same rollouts from its Python, compiled and device loops."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from fast_carts import CompiledCart, TensorCarts
from helpers import collector_for, config

from rlcore.envs import TensorStep
from rlcore.envs.spaces import ActionMap
from rlcore.learners import sampling
from rlcore.learners.ppo.actor import PpoActor
from rlcore.learners.ppo.learner import Ppo
from rlcore.policies.actors import Actor, RandomActor
from rlcore.rollout.collector import Collector, OutOfSteps
from rlcore.rollout.scoring import LearnedReward

ENVS, STEPS, LIMIT, FASTEST = 5, 12, 7, 0.1
LOOPS = ("device", "compiled", "python")


class ExactCart(CompiledCart):
    """A cart without randomness, which starts at its mass and fails if it gets too fast."""

    max_episode_steps = LIMIT

    @staticmethod
    def reset(state, p, random):
        state[0] = p.mass

    @staticmethod
    def step(state, action, p, random):
        state[1] += 0.1 * action[0] / p.mass
        state[0] += state[1]
        return -state[0], abs(state[1]) > FASTEST


class ExactCarts(TensorCarts):
    max_episode_steps = LIMIT

    def reset(self, mask, random):
        first = torch.nn.functional.pad(self.parameters["mass"][:, None], (0, 1))
        return self.state.copy_(torch.where(mask[:, None], first, self.state))

    def step(self, actions, random):
        place, speed = self.state.unbind(1)
        speed += 0.1 * actions[:, 0] / self.parameters["mass"]
        place += speed
        return TensorStep(self.state, -place, speed.abs() > FASTEST)


@contextmanager
def playing(loop, **options):
    """Yield a started collector, and a PPO actor for which it must choose `loop`."""
    settings = config(
        {"learner.compiled": loop != "device", "learner.envs": ENVS},
        env=f"{__name__}:{'ExactCarts' if loop == 'device' else 'ExactCart'}",
        observation={"history": 1},
    )
    with collector_for(settings, ENVS, discount=0.9, **options) as collector:
        ppo = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
        collector.start()
        yield collector, PpoActor(ppo) if loop == "python" else ppo.training_actor(STEPS)


def arrays_of(rollout):
    fields = rollout._asdict()
    return {name: np.asarray(array).copy() for name, array in (fields.pop("extras") | fields).items()}


def test_all_three_loops_give_the_same_rollouts_and_episodes():
    noise, results, rng = [], {}, np.random.default_rng(0)
    for loop in LOOPS:
        left = list(noise)  # The device draws its noise with torch, and the other loops are given the same.

        def draw(layout, shape, rng, left=left):
            return np.array([left.pop(0) for _ in range(shape[0])]) if len(shape) == 2 else left.pop(0)

        with playing(loop) as (collector, actor):
            rollouts = []
            with (
                mock.patch.object(sampling, "noise", draw),
                mock.patch.object(collector, "step", wraps=collector.step) as step,
            ):
                for steps in (STEPS - 1, STEPS):
                    rollouts.append(arrays_of(collector.collect(actor, steps, rng)))
                    noise.extend(actor.noise[:steps].double().numpy() if loop == "device" else [])
            assert step.called == (loop == "python")
            result = {name: np.concatenate([rollout[name] for rollout in rollouts]) for name in rollouts[0]}
            result |= {"view": collector.view.critic_inputs, "moments": actor.learner.input_moments}
            collector.finish(lambda view, rng: np.full((ENVS, 1), 0.2, np.float32), None)  # `step` takes over
            results[loop] = result | collector.episodes().arrays() | {"steps": np.array(collector.steps)}

    expected = results["python"]
    for loop, tolerance in (("compiled", 0), ("device", 1e-3)):
        assert results[loop].keys() == expected.keys()
        for name, array in results[loop].items():
            assert array.shape == expected[name].shape
            assert np.allclose(array, expected[name], rtol=0, atol=tolerance, equal_nan=True), (loop, name)

    ended = expected["terminated"] | expected["truncated"]
    assert min(expected["terminated"].sum(), expected["truncated"].sum()) >= 3
    assert np.array_equal(expected["first"], np.vstack([np.ones(ENVS, bool), ended[:-1]]))
    assert expected["rewards"] == pytest.approx(-expected["reached"][..., 0], abs=1e-6)
    assert np.array_equal(expected["terminated"], np.abs(expected["reached"][..., 1]) > FASTEST)


@pytest.mark.parametrize("played", [0, 3])
@pytest.mark.parametrize("loop", LOOPS)
def test_every_loop_plays_up_to_the_step_limit(loop, played):
    rng = np.random.default_rng(0)
    with playing(loop, step_limit=(STEPS + played) * ENVS + 2) as (collector, actor):
        collector.collect(actor, STEPS, rng)
        with pytest.raises(OutOfSteps):
            collector.collect(actor, STEPS, rng)
    assert collector.steps == (STEPS + played) * ENVS


@pytest.mark.parametrize("loop", LOOPS)
def test_a_learned_reward_reaches_the_rollout_of_every_actor(loop):
    reward = LearnedReward(lambda *step: np.full(len(step[1]), 10.0), 0.25)
    with playing(loop, learned_reward=reward) as (collector, actor):
        rollout = collector.collect(actor, STEPS, np.random.default_rng(0))
    assert rollout.rewards == pytest.approx(2.5 - 0.75 * rollout.reached[..., 0], abs=1e-6)


def test_a_plain_actor_keeps_its_state_between_rollouts_and_gives_whole_transitions():
    class Ramp(Actor):
        def initial_state(self, envs):
            return np.zeros((envs, 1), np.float32)

        def act(self, view, state, rng):
            state += 0.01
            return state, state

    actor = Ramp()
    with playing("python") as (collector, _):
        earlier, rollout = (collector.collect(actor, STEPS, None) for _ in range(2))
        collector.start()
        assert collector.collect(actor, 1, None).actions == pytest.approx(0.01)
    assert np.vstack([earlier.actions, rollout.actions])[:, 0, 0] == pytest.approx(np.arange(1, 2 * STEPS + 1) / 100)
    goes_on = ~rollout.first[1:]
    assert np.array_equal(rollout.inputs[1:][goes_on], rollout.reached[:-1][goes_on])
    assert rollout.reached[..., 0] == pytest.approx(rollout.inputs[..., 0] + rollout.reached[..., 1], abs=1e-5)


def test_text_is_collected_whole():
    with collector_for(config(env="toys:Vault", parameters={"pay": {"range": [1, 2]}}, learner="dqn"), 2) as collector:
        collector.start()
        rollout = collector.collect(RandomActor(ActionMap(collector.spaces.action)), 9, np.random.default_rng(0))
    assert rollout.inputs.shape == (9, 2)
    assert all(map(collector.spaces.observation.contains, rollout.inputs.ravel()))


@pytest.mark.parametrize(
    ("begin", "steps", "message"),
    [
        (lambda collector: None, 1, "needs endless episodes"),
        (lambda collector: collector.start(9), 1, "needs endless episodes"),
        (Collector.start, 0, "at least 1 step"),
    ],
)
def test_a_rollout_that_cannot_be_played_is_refused(begin, steps, message):
    with collector_for(config(), 2) as collector:
        begin(collector)
        with pytest.raises(ValueError, match=message):
            collector.collect(RandomActor(ActionMap(collector.spaces.action)), steps, np.random.default_rng(0))
