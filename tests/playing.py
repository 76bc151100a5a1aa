"""Loading a policy from anywhere, and asking it for actions."""

import numpy as np

import rlcore
from rlcore.envs.batch import RawObservation
from rlcore.runs.policy_sources import load_actor
from rlcore.training.checks.check import resolve

PENDULUM = {"env": "Pendulum-v1", "parameters": {"m": {"range": [0.5, 1.5]}}}
CARTPOLE = {"env": "CartPole-v1", "parameters": {"length": {"range": [0.3, 0.7]}}}


def actor_for(source, task=PENDULUM):
    return load_actor(source, *resolve(rlcore.load_config(task)))


def actions_of(source, observations, task=PENDULUM, mask=None):
    """At the first step of an episode, with the task's one parameter at 1.25."""
    rows = len(next(iter(observations.values())) if isinstance(observations, dict) else observations)
    actor, seen = actor_for(source, task), RawObservation(observations, mask)
    return actor.act(seen, np.full((rows, 1), 1.25), np.ones(rows, bool), actor.initial_state(rows), None)[0]


def evaluate(task, policy, out="out", **options):
    return rlcore.evaluate(task, policy, out, **{"points": 0, "episodes": 20, "track": False} | options)
