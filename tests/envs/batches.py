"""Making a batch of environments, and playing fixed actions in it."""

import numpy as np
from helpers import config

from rlcore.envs.build import make_batch


def batch_of(env, ranges, size=1):
    parameters = {name: x if isinstance(x, dict) else {"range": x} for name, x in ranges.items()}
    settings = config(env=env, parameters=parameters)
    return make_batch(settings.env, settings.parameters, size)


def start(batch, values, seed=0):
    values = np.reshape(np.array(values, float), (batch.size, np.size(values) // batch.size))
    return batch.reset(np.ones(batch.size, bool), values, np.full(batch.size, seed)).observations


def play(batch, values, actions):
    """Observations (steps, rows, size) when every row takes the same actions."""
    start(batch, values)
    actions = np.array(actions, batch.action_space.dtype)
    return np.array([batch.step(np.stack([action] * batch.size)).seen.observations for action in actions])


def play_plain(env, actions):
    env.reset(seed=0)
    return np.array([env.step(action)[0] for action in np.array(actions, env.action_space.dtype)])
