"""Recurrent PPO, and the image encoder."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from helpers import bits, cli, collector_for, config, train, train_until

import rlcore
from rlcore.jobs.export import export_run
from rlcore.learners import Budget
from rlcore.learners.images import images
from rlcore.learners.ppo.learner import Ppo
from rlcore.learners.ppo.sequences import minibatches
from rlcore.policies.observer import Spaces
from rlcore.runs.folder import RunFolder
from rlcore.training.checks.check import resolve

each_kind = pytest.mark.parametrize("kind", ["gru", "lstm"])
QUICK = {"episodes": 40, "interim_episodes": 2, "maps": False, "keep": "last"}
CUE = {"env": "fast_toys:Cue", "parameters": {"side": {"range": [-1, 1]}}, "curriculum": "target", "evaluation": QUICK}
SPOT = {"env": "fast_toys:Spot", "parameters": {"pay": {"range": [0.99, 1.01]}}, "curriculum": "nominal"}
CARTPOLE = {"env": "CartPole-v1", "parameters": {"length": {"range": [0.3, 0.7]}}}


def test_minibatches_hold_each_step_once_in_sequences_that_stay_within_an_episode():
    first = np.random.default_rng(0).random((23, 5)) < 0.1
    batches = list(minibatches(first, 6, 30, 1, np.random.default_rng(0)))
    assert sorted(np.concatenate([batch.picked for batch in batches])) == list(range(first.size))
    for picked, slots, places, starts in batches:
        assert len(picked) < 30 + 6
        assert np.array_equal(slots.ravel()[places], np.arange(len(picked)))
        ages, sequences = np.divmod(places, len(starts))
        assert np.array_equal(picked, starts[sequences] + 5 * ages)
        assert ages.max() < 6
        assert not first.ravel()[picked[ages > 0]].any()


@each_kind
@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_the_update_sees_what_the_rollout_saw(kind, backend):
    """With frozen weights every ratio is 1, and the critic's error is the advantages that it gave."""
    learner = {"memory": kind, "memory_steps": 7, "envs": 4, "learning_rate": 1e-30, "minibatch": 999, "epochs": 1}
    settings, rng = config({"env.backend": backend}, learner=learner, **CARTPOLE), np.random.default_rng(0)
    with collector_for(settings, 4) as collector:
        ppo = Ppo(settings.learner, collector.spaces, rng)
        with torch.no_grad():
            ppo.path.model.policy.net[-1].weight *= 300
        ppo.states = np.ones((4, ppo.path.state_size), np.float32)
        collector.start()
        actor = ppo.training_actor(50)
        collector.collect(actor, 50, rng)
        rollout = collector.collect(actor, 50, rng)
        samples = ppo.estimator(actor, rollout, rng).samples(rollout)
    sequences = rollout.extras["states"], rollout.first
    states, first = np.asarray(sequences[0]).reshape(200, -1), np.asarray(rollout.first).ravel()
    assert (first.sum() > 3, states[first].any(), states[~first].any(1).all()) == (True, False, True)
    (_, value_loss, _, kl, *_), _ = ppo.path.update_in_sequences(samples, *sequences, rng, ppo.update_settings(0))
    errors = np.asarray(samples.value_targets) - ppo.path.values(samples.inputs, states)
    assert (kl, value_loss) == pytest.approx((0, np.square(errors).mean()), rel=1e-4, abs=1e-7)


@each_kind
def test_it_remembers_what_a_history_cannot_and_ships(kind):
    learner = {"memory": kind, "memory_size": 16, "envs": 16, "rollout_steps": 448, "hidden": [16]}
    result = train({"learner.learning_rate": 0.01, "steps_per_iteration": 2240}, learner=learner, **CUE)
    assert result["target_return"] == 1
    export_run("run", "onnx", Path("policy.onnx"))
    policy, session = rlcore.load_policy("run"), onnxruntime.InferenceSession("policy.onnx")
    for sides in ([1, -1], [-1, 1]):
        policy.reset()
        feed = {x.name: np.zeros((2, x.shape[1]), np.float32) for x in session.get_inputs()}
        for step in range(7):
            feed["observations"] = np.float32([[side * (step == 0), step == 6] for side in sides])
            actions = policy.act(feed["observations"])
            exported, feed["history"], feed["memory"] = session.run(None, feed)
        assert actions.tolist() == exported.tolist() == [side > 0 for side in sides]
    assert RunFolder("run").learner(RunFolder("run").read_config(), None).path.model.critic_trunk.memory.input_size == 7


@pytest.mark.parametrize(
    "changes", [{"learner.memory": "gru"}, {"learner.memory": "lstm", "env.max_episode_steps": 37}]
)
def test_it_resumes_exactly_in_the_middle_of_episodes(changes):
    train(changes, out="whole", curriculum="auto")
    train_until(1, changes=changes, curriculum="auto")
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")


def test_the_memorys_options_have_their_effects():
    def first_gradient(**options):
        settings = config(learner={"memory": "gru", "envs": 4, "epochs": 1, "minibatch": 999} | options)
        with collector_for(settings, 4) as collector:
            ppo = Ppo(settings.learner, collector.spaces, np.random.default_rng(0))
            return ppo.train(collector, Budget(80), np.random.default_rng(0)), ppo.states.shape

    (short, _), (long, shape) = first_gradient(memory_steps=2), first_gradient()
    assert short["value_loss"] == pytest.approx(long["value_loss"], rel=1e-5)
    assert short["gradient_norm"] != pytest.approx(long["gradient_norm"], rel=0.01)
    assert (shape, first_gradient(memory_size=5)[1]) == ((4, 128), (4, 10))
    with pytest.raises(rlcore.InputError, match="`memory_size` needs `memory"):
        config({"learner.memory_size": 5})


@pytest.mark.parametrize(
    ("shape", "dtype", "expected"),
    [
        ((12, 10, 3), np.uint8, (6, 12, 10)),
        ((3, 12, 10), np.float32, (6, 12, 10)),
        ((12, 10), np.uint8, (2, 12, 10)),
        ((4, 12, 10, 3), np.uint8, (24, 12, 10)),
        ((16, 9, 9), np.uint8, (32, 9, 9)),
        ((12, 10), np.float32, None),
        ((4, 3, 3), np.float32, None),
    ],
)
def test_images_are_found_whatever_the_order_of_their_axes(shape, dtype, expected):
    found = images(Spaces(Box(0, 1, shape, dtype), Discrete(2), 0, 0, history=1))
    assert [image.columns.shape for image in found] == ([expected] if expected else [])


def test_an_image_in_a_dict_gets_an_encoder_that_learns_and_exports():
    learner = {"envs": 16, "rollout_steps": 256, "minibatch": 64, "learning_rate": 0.003}
    assert train({"steps_per_iteration": 1536}, learner=learner, evaluation=QUICK, **SPOT)["target_return"] > 0.95
    assert RunFolder("run").read_config().learner.encoder == "conv"
    assert export_run("run", "onnx", Path("policy.onnx")).figures["difference"] == 0
    assert "Export it as ONNX" in cli("export", "run", "--format", "c").output


def test_an_encoder_and_a_memory_export_together():
    train({"iterations": 1, "steps_per_iteration": 40, "learner.memory": "gru"}, evaluation=QUICK, **SPOT)
    assert export_run("run", "onnx", Path("policy.onnx")).figures["difference"] == 0


def test_the_encoder_can_be_refused_and_needs_an_image():
    assert resolve(config({"learner.encoder": "flat"}, **SPOT))[0].learner.encoder == "flat"
    with pytest.raises(rlcore.InputError, match="there is no image"):
        train({"learner.encoder": "conv"})
