from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, MultiDiscrete, Text
from helpers import collector_for, config, train

import rlcore
from rlcore import InputError, RunError
from rlcore.learners import Budget
from rlcore.learners.dqn.config import DqnConfig
from rlcore.learners.dqn.learner import Dqn, choose_commands
from rlcore.learners.dqn.replay import Replay, ReplayBatch
from rlcore.learners.dqn.states import Tokeniser
from rlcore.policies.observer import PolicyInput, Spaces

ACTIONS, COUNTS = MultiDiscrete([2, 3]), np.array([2, 3])
NUMBERS, WORDS = Spaces(Box(0, 1, (1,)), ACTIONS, 1, 1), Spaces(Text(9), ACTIONS, 0, 0)
HOME = {"env": "rlcore/HomeWorld-v0", "parameters": {"mislead": {"range": [0, 1]}}}
QUICK = {"kind": "dqn", "learn_start": 16, "minibatch": 8, "target_period": 24, "validation_size": 9, "memory": 500}
QUICK |= {"best_episodes": 0, "vocabulary": 64, "max_tokens": 20, "epsilon_steps": 100, "learning_rate_steps": 100}


def options(**settings):
    return DqnConfig(kind="dqn", **settings)


def transitions(rewards, terminated=False):
    count, states = len(rewards), np.arange(len(rewards), dtype=np.float32).reshape(-1, 1, 1)
    ended = np.broadcast_to(terminated, count).copy()
    return ReplayBatch(
        states, np.tile([1, 0], (count, 1)), np.float32(rewards), ended, states, np.ones((count, 5), bool)
    )


def trained(changes=None, steps=160, task=HOME):
    settings = config(learner=QUICK | (changes or {}), **task)
    with collector_for(settings, settings.learner.envs) as collector:
        learner = Dqn(settings.learner, collector.spaces, np.random.default_rng(0))
        return learner, learner.train(collector, Budget(steps), np.random.default_rng(0))


@pytest.mark.parametrize("clip", [None, 1.0])
@pytest.mark.parametrize("use_target", [True, False])
def test_an_update_by_hand(clip, use_target):
    settings = options(
        hidden=[], gamma=0.5, error_clip=clip, l2=0.1, learning_rate=0.01, target_period=9 if use_target else None
    )
    learner = Dqn(settings, NUMBERS, np.random.default_rng(0))
    own, theirs = np.array([1.0, 2, 3, 9, -1]), np.array([4.0, 0, -2, 8, 0])
    for network, values in ((learner.online, own), (learner.target, theirs)):
        network.heads.weight.data.zero_()
        network.heads.bias.data = torch.tensor(values, dtype=torch.float32)
    batch = transitions([0.5, 1], [False, True])
    batch.next_masks[0, 3], batch.next_masks[1] = False, False  # the best object is away; one worth exactly 0 is not
    targets = np.array([0.5 + 0.5 * ((4 + 0) / 2 if use_target else (2 + 3) / 2), 1])
    errors = np.array([2, 3]) - targets[:, None]
    assert learner.errors(batch)[0].detach().numpy() == pytest.approx(errors)

    gradient = 0.1 * own
    gradient[1:3] += errors.clip(-(clip or 99), clip or 99).sum(0)
    learner.update(batch)
    assert learner.save()["optimiser.1.square_avg"] == pytest.approx(0.1 * gradient**2, rel=1e-5)
    expected = own - 0.01 * gradient / (np.sqrt(0.1 * gradient**2) + 1e-8)
    assert learner.online.heads.bias.tolist() == pytest.approx(expected)


def test_commands_are_available_and_ties_are_random():
    values, available = np.tile([1.0, 1, 5, 0, -1], (6000, 1)), np.tile([1, 1, 0, 1, 1], (6000, 1)).astype(bool)
    assert (choose_commands(values, available, COUNTS, 1, None) == [0, 1]).all()
    verbs, objects = choose_commands(values, available, COUNTS, 0.4, np.random.default_rng(0)).T
    assert verbs.mean() == pytest.approx(0.5, abs=0.02)
    assert np.bincount(objects) / 6000 == pytest.approx([0, 0.8, 0.2], abs=0.02)


def test_an_empty_mask_is_refused_with_its_context():
    task = {"env": {"id": "toys:Vault", "kwargs": {"empty": True}}, "parameters": {"pay": {"range": [1, 2]}}}
    with pytest.raises(RunError, match=r"allows nothing.*pay="):
        trained(task=task)


def test_evaluation_epsilon_is_the_frozen_policys_chance_of_a_random_command():
    view, rng = (
        PolicyInput(*np.zeros((2, 20_000, 1), np.float32), None, np.ones(20_000, bool)),
        np.random.default_rng(0),
    )
    actor = Dqn(options(evaluation_epsilon=0.3), NUMBERS, rng).policy()
    sampled, greedy = (actor.act(view, actor.initial_state(20_000), source)[0] for source in (rng, None))
    assert (sampled != greedy).any(1).mean() == pytest.approx(0.3 * 5 / 6, abs=0.01)


def test_replay_prefers_rewards_and_terminals_and_wraps_whole():
    replay, rng = Replay(10, (1, 1), np.float32, COUNTS), np.random.default_rng(0)
    replay.add(transitions([7.0] * 4))
    replay.add(transitions([0] * 9 + [1], [True] + [False] * 9))  # the only rewarded one is the newest
    assert replay.draw(20_000, 0.25, 1, rng).rewards.mean() == pytest.approx(0.25 + 0.75 / 10, abs=0.01)
    thinned = replay.draw(20_000, 0, 0.2, rng)
    assert thinned.terminated.mean() == pytest.approx(1 / (1 + 9 * 0.2), abs=0.015)
    assert np.array_equal(thinned.states, thinned.next_states)


def test_tokens():
    for unknown, expected in (("drop", [2, 1, 0]), ("pad", [2, 0, 1])):
        tokeniser = Tokeniser(options(max_tokens=3, vocabulary=2, unknown_words=unknown))
        assert tokeniser(["Go, go2 NORTH go"], learn=True).tolist() == [[1, 1, 2]]
        assert tokeniser(["north east go"], learn=True).tolist() == [expected]
    large = Tokeniser(options())
    large.learn(map(str, range(300)))
    assert large(["new"], learn=True)[0, 0] == 301


@pytest.mark.parametrize(("encoder", "differs"), [("words", False), ("bigrams", True), ("lstm", True), ("rnn", True)])
def test_only_word_counts_miss_the_order_and_padding_never_matters(encoder, differs):
    learner = Dqn(options(encoder=encoder), WORDS, np.random.default_rng(0))
    texts = ["not bored but hungry", "not hungry but bored", "a much longer text than the other two are"]
    states = torch.as_tensor(learner.tokeniser(texts, learn=True))[:, None]
    values = learner.online(states)
    assert torch.equal(values[0], values[1]) != differs
    assert torch.allclose(values[:1], learner.online(states[:1, :, :4]), atol=1e-7)


@pytest.mark.parametrize(
    ("kind", "offsets"), [("linear", [0, 2, 4, 6]), ("exp2", [0, 2, 6, 14]), ("exp1.25", [0, 2, 6, 10])]
)
def test_history_reaches_back_within_the_episode(kind, offsets):
    learner = Dqn(options(history=4, history_spacing=2, history_kind=kind), NUMBERS, np.random.default_rng(0))
    history = learner.blank_history(2)
    for step in range(1, 21):
        view = PolicyInput(*np.full((2, 2, 1), step), None, np.array([step == 1, step in (1, 18)]))
        states, history = learner.observe(view, history, learn=False)
    assert states[:, :, 0].tolist() == [[20 - offset for offset in offsets], [20, 18, 0, 0]]


def test_annealing_begins_when_learning_does():
    settings = options(
        learn_start=100, epsilon_steps=200, learning_rate=1, final_learning_rate=0, learning_rate_steps=400
    )
    assert [settings.epsilon_at(step) for step in (0, 100, 200, 999)] == pytest.approx([1, 1, 0.6, 0.2])
    assert settings.learning_rate_at(200) == 0.75


def test_a_time_limit_is_not_terminal():
    learner, _ = trained(task={"env": "toys:Steady", "parameters": {"pay": {"range": [1, 2]}}})
    assert not learner.save()["replay.terminated"].any()


def test_a_target_period_of_one_synchronises_and_statistics_cover_the_validation_set():
    learner, statistics = trained({"target_period": 1})
    assert torch.equal(learner.online.heads.weight, learner.target.heads.weight)
    saved = learner.save()
    errors, values = learner.errors(ReplayBatch(*(saved[f"validation.{name}"] for name in ReplayBatch._fields)))
    assert len(values) == 9
    assert statistics["validation_value"] == pytest.approx(values.mean().item())
    assert statistics["validation_error"] == pytest.approx(errors.abs().mean().item())
    assert statistics["weight_norm/heads.weight"] == pytest.approx(np.linalg.norm(saved["policy.latest.heads.weight"]))


@pytest.mark.parametrize("best", ["keep", "act", "restore"])
def test_the_best_network_survives_a_worse_one(best):
    task = {"env": {"id": "toys:Vault", "kwargs": {"text": False}}, "parameters": {"pay": {"range": [1, 2]}}}
    settings = config(learner=QUICK | {"hidden": [], "learn_start": 999, "best_episodes": 30, "best": best}, **task)
    with collector_for(settings, 8) as collector:
        learner = Dqn(settings.learner, collector.spaces, np.random.default_rng(0))
        learner.best.heads.bias.data[3] = 9
        learner.online.heads.bias.data[0] = learner.best.heads.bias.data[1] = 9  # only verb 1 pays
        learner.train(collector, Budget(8), np.random.default_rng(0))
        assert len(collector.episodes()) == 8  # those trained on; the comparisons are not among them
        actions, _ = learner.policy().act(collector.view._replace(action_mask=None), learner.blank_history(8), None)
        assert actions[0, 0] == (best != "keep")
    assert learner.best.heads.bias[1] == 9
    assert (learner.online.heads.bias[1] == learner.target.heads.bias[1] == 9) == (best == "restore")


def test_pretrained_embeddings():
    Path("vectors.txt").write_text("\ufeffThe 1 2\r\n, 0 0\r\nzebra 3 4\r\n")
    learner, _ = trained({"embedding": 2, "pretrained_embeddings": "vectors.txt"})
    assert learner.online.encoder.embedding.weight[learner.tokeniser.ids["zebra"]].tolist() == [3, 4]
    with pytest.raises(InputError, match="line 1 has 2 numbers"):
        trained({"pretrained_embeddings": "vectors.txt"})


@pytest.mark.slow
def test_the_remaining_options_change_the_result():
    changes = [{}, {"width": 8}, {"epsilon": 0.1}, {"final_epsilon": 0.9}, {"final_learning_rate": 0}, {"replays": 3}]
    changes += [{"update_period": 2}, {"memory": 21}, {"reward_limits": [-0.05, 1]}, {"minibatch": 4}, {"envs": 2}]
    assert len({trained(change)[0].save()["policy.latest.heads.bias"].tobytes() for change in changes}) == len(changes)
    task = {"env": "toys:Steady", "parameters": {"pay": {"range": [4, 4.001]}}}
    for rescale, reward in ((False, 4), (True, 1)):
        learner, _ = trained({"rescale_rewards": rescale, "gamma": 0}, 8, task)
        batch = learner.replay.draw(1, 0, 1, np.random.default_rng(0))
        value = learner.online(torch.as_tensor(batch.states))[0, batch.actions[0, 0]]
        assert (value - learner.errors(batch)[0]).item() == pytest.approx(reward, abs=0.01)


def test_before_any_network_is_scored_the_latest_one_acts():
    task = {"env": "toys:Match", "parameters": {"pay": {"range": [0.99, 1.01]}}, "curriculum": "nominal"}
    learner = {"kind": "dqn", "learn_start": 40, "learning_rate": 0.005, "gamma": 0.3, "best": "act"}
    result = train(learner=learner, max_steps=800, steps_per_iteration=800, **task)
    assert result["target_return"] == pytest.approx(4, rel=0.02)


def test_a_run_keeps_its_encoder():
    train(learner=QUICK | {"encoder": "words"}, curriculum="nominal", iterations=1, **HOME)
    with pytest.raises(InputError, match=r"learner\.encoder cannot change"):
        rlcore.resume("run", ["learner.encoder=bigrams"], track=False)


def test_embeddings_without_a_word_are_refused():
    Path("vectors.txt").touch()
    with pytest.raises(InputError, match="no line with a word"):
        trained({"pretrained_embeddings": "vectors.txt"})
