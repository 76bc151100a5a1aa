"""What every learner must do. To try your own, add it to LEARNERS."""

import numpy as np
import pytest
from helpers import bits, collector_for, config, summary, table, train

import rlcore
from rlcore.learners import Budget
from rlcore.learners.base import KINDS
from rlcore.training.checks.check import resolve

MATCH = {"env": {"id": "toys:Match"}, "parameters": {"pay": {"range": [0.99, 1.01]}}}
MULTI = MATCH | {"env": {"id": "toys:Match", "kwargs": {"actions": "multi"}}}
BOX = MATCH | {"env": {"id": "toys:Match", "kwargs": {"actions": "box"}}}
VAULT = MATCH | {"env": {"id": "toys:Vault"}}
DQN = {"kind": "dqn", "learn_start": 40, "epsilon_steps": 400, "learning_rate": 0.005, "minibatch": 16, "gamma": 0.3}
DQN |= {"target_period": 50, "memory": 500, "validation_size": 20, "best_episodes": 4, "vocabulary": 9, "max_tokens": 4}
ZERO = {"kind": "zero-order", "delta": 0.01, "antithetic": True, "learning_rate": 3e-4, "hidden": [8]}
SAC = {"kind": "sac", "envs": 4, "random_steps": 40, "minibatch": 32, "hidden": [16], "critic_hidden": [32]}
SAC |= {"gamma": 0.3, "learning_rate": 0.01, "updates_per_step": 0.5, "return_steps": 1}
SB3 = {"n_steps": 50, "batch_size": 50, "learning_rate": 0.01, "n_epochs": 4, "policy_kwargs": {"net_arch": [8]}}

# The learner, its task, and that task's best return.
LEARNERS = {
    "ppo": ({"kind": "ppo", "envs": 4, "rollout_steps": 100, "learning_rate": 0.01, "hidden": [8]}, MULTI, 4),
    "ppo on torch": (
        {"kind": "ppo", "envs": 4, "rollout_steps": 200, "learning_rate": 0.01, "compiled": False},
        BOX,
        4,
    ),
    "sac": (SAC, BOX, 4),
    "reinforce": (
        {"kind": "reinforce", "gamma": 0, "baseline": "mean", "episodes_per_update": 4, "dropout": 0.3},
        MULTI,
        4,
    ),
    "reinforce, continuous": ({"kind": "reinforce", "gamma": 0, "mode": "sequential", "learning_rate": 0.002}, BOX, 4),
    "zero-order": (ZERO | {"value_weight": 0.5}, MATCH, 4),
    "zero-order, masked": (ZERO, VAULT | {"env": {"id": "toys:Vault", "kwargs": {"text": False}}}, 1),
    "dqn": (DQN | {"hidden": [16], "history": 2}, MATCH, 4),
    **{f"dqn, {name}": (DQN | {"encoder": name}, VAULT, 1) for name in ("lstm", "rnn", "words", "bigrams")},
    "sb3": ({"kind": "sb3", "algorithm": "ppo", "kwargs": SB3}, MATCH, 4),
    "own": ({"kind": "hill_climb:HillClimb"}, BOX, 4),
}
each_learner = pytest.mark.parametrize(("learner", "task", "best"), LEARNERS.values(), ids=LEARNERS)


class Stop(BaseException):
    pass


def stop_after_one(_, record):
    if record:
        raise Stop


def test_every_built_in_learner_is_listed():
    assert {learner["kind"] for learner, *_ in LEARNERS.values()} >= KINDS.keys()


@pytest.mark.slow
@each_learner
def test_it_learns_under_a_curriculum_resumes_exactly_and_loads(learner, task, best):
    settings = task | {"learner": learner, "curriculum": {"performance_bound": 0.3 * best}, "steps_per_iteration": 600}
    assert train(out="whole", **settings)["target_return"] == pytest.approx(best, rel=0.02)
    assert "moved" in {row["outcome"] for row in table("whole/optimizer.csv")}
    with pytest.raises(Stop):
        train(watch=stop_after_one, **settings)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")

    policy = rlcore.load_policy("run")
    batch = [policy.observation_space.sample() for _ in range(3)]
    assert all(map(policy.action_space.contains, [*policy.act(batch), *policy.act(batch, greedy=False)]))


@each_learner
def test_saving_and_loading_changes_nothing(learner, task, best):
    settings = config(learner=learner, **task)

    def trained(subject, seed):
        with collector_for(settings, settings.learner.envs, seed=seed) as collector:
            subject = subject or settings.learner_class()(
                settings.learner, collector.spaces, np.random.default_rng(seed)
            )
            subject.train(collector, Budget(120), np.random.default_rng(seed))
        return subject

    original, other = trained(None, 0), trained(None, 1)
    restored = type(other)(settings.learner, resolve(settings)[1], np.random.default_rng(2))
    restored.load(original.save())
    if buffer := restored.replay_blocks():
        buffer.load_block(original.replay_blocks().newest_block())
    first, second = (trained(subject, 3).save() for subject in (original, restored))
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert any(name.startswith("policy.") for name in first)


@each_learner
def test_it_stops_at_max_steps(learner, task, best):
    train(learner=learner, curriculum="uniform", max_steps=333, **task)
    assert 333 - 64 < summary("run")["train_steps"] <= 333


@pytest.mark.parametrize(
    ("kind", "task", "fitting"),
    [
        ("ppo", VAULT, "dqn"),
        ("dqn", BOX, "ppo, sac, reinforce, sb3"),
        ("zero-order", BOX, "ppo, sac, reinforce, sb3"),
        ("sac", MATCH, "ppo, reinforce, zero-order, dqn, sb3"),
    ],
)
def test_a_misfit_names_the_learners_that_fit(kind, task, fitting):
    with pytest.raises(rlcore.InputError, match=f"{kind} needs.*These fit: {fitting}\\."):
        train(learner=kind, **task)
