"""What the tests of several processes have each rank do."""

import sys

import numpy as np
from toys import Slider

from rlcore.learners.ppo.ranks import pool_moments
from rlcore.policies.normalise import update_moments
from rlcore.rollout.rollouts import Rollout

STEPS = 30


class FaultyFollower(Slider):
    """Its fault spares rank 0."""

    def __init__(self, fault):
        super().__init__(fault if "follower" in sys.argv[0] else None)


def update_on_ranks(job, ranks):
    """Two updates on fixed data. A rank takes its own environments, and one process the minibatches of all `ranks`."""
    team, settings, rng = job.team, job.config.learner, np.random.default_rng(0)
    learner, envs = job.folder.learner(job.config, None), settings.envs
    shares = [np.arange(envs)[envs * rank // ranks : envs * (rank + 1) // ranks] for rank in range(ranks)]
    own, estimator, width = team.share(envs), None, learner.spaces.critic_inputs
    with team.together():
        for _ in range(2):
            inputs, reached = rng.normal(1, 2, (2, STEPS, envs, width)).astype(np.float32)
            actions, log_probabilities = rng.normal(-1, 0.3, (2, STEPS, envs)).astype(np.float32)
            rewards, (terminated, truncated) = (
                rng.normal(np.arange(envs), 1, (STEPS, envs)),
                rng.random((2, STEPS, envs)) < 0.1,
            )
            whole = inputs, actions[..., None], log_probabilities, rewards, terminated, truncated, truncated, reached
            inputs, actions, log_probabilities, *rest = (x[:, own].copy() for x in whole)
            rollout = Rollout(inputs, actions, {"log_probabilities": log_probabilities}, *rest)

            before = learner.input_moments.copy()
            update_moments(learner.input_moments, inputs.reshape(-1, width))
            pool_moments(learner.input_moments, before, team)
            estimator = estimator or learner.estimator(None, rollout, rng, team)
            orders = [np.stack([rng.permutation(STEPS * len(x)) for _ in range(settings.epochs)]) for x in shares]
            order = orders[team.rank] if team.size > 1 else _merged(orders, shares, settings.minibatch)
            learner.path.update(estimator.samples(rollout), order, learner.update_settings(0), team)
    return learner.save()


def _merged(orders, shares, minibatch):
    """The order of all samples in which each minibatch holds what the ranks take for it."""
    envs = sum(map(len, shares))
    everywhere = [order // len(x) * envs + x[order % len(x)] for order, x in zip(orders, shares, strict=True)]
    ends = range(minibatch, STEPS * envs, minibatch)
    parts = [
        np.split(order, [end * len(x) // envs for end in ends], 1) for order, x in zip(everywhere, shares, strict=True)
    ]
    return np.hstack([part for of_all in zip(*parts, strict=True) for part in of_all])
