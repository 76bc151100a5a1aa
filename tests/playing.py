"""Loading a policy from anywhere, and asking it for actions."""

import rlcore

PENDULUM = {"env": "Pendulum-v1", "parameters": {"m": {"range": [0.5, 1.5]}}}
CARTPOLE = {"env": "CartPole-v1", "parameters": {"length": {"range": [0.3, 0.7]}}}


def actor_for(source, task=PENDULUM):
    return rlcore.load_policy(source, task).actor


def actions_of(source, observations, task=PENDULUM, mask=None):
    """At the first step of an episode, with the task's one parameter at 1.25."""
    parameters = dict.fromkeys(task.get("parameters", ()), 1.25)
    return rlcore.load_policy(source, task).act(observations, parameters=parameters, action_mask=mask)


def evaluate(task, policy, out="out", **options):
    return rlcore.evaluate(task, policy, out, **{"points": 0, "episodes": 20, "track": False} | options)
