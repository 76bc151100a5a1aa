"""Telling a parameter of the dynamics from one that is only read to make an observation.

Undo the first half way through an episode, and the state stays changed. Undo the second, and nothing is left of it.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.build import own_parameters
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.spaces import flatten, stack
from rlcore.envs.watchdog import Hung, watchdog

EPISODES = 3
STEPS = 30


def leaves_a_trace(config: RunConfig, own: Mapping[str, ParameterConfig], base: np.ndarray, values: np.ndarray) -> bool:
    """Whether episodes that begin at `values` and go on at `base` end otherwise than those at `base` throughout."""
    base, values = (x[[name in own for name in config.parameters]] for x in (base, values))
    constants = own_parameters(config.env, config.env.constants)
    base, values = (np.append(x, [constant.choices[0] for constant in constants.values()]) for x in (base, values))
    try:
        plain, switched = (RandomizedEnv(config.env, {**own, **constants}) for _ in range(2))
        with closing(plain.env), closing(switched.env), watchdog(config.env.timeout) as start_clock:
            for seed in range(EPISODES):
                start_clock()
                expected = _play(plain, base, seed)
                trace = _play(switched, values, seed, switch=(len(expected) // 2, base))
                if len(trace) != len(expected) or not np.array_equal(trace[-1], expected[-1]):
                    return True
    except (Hung, Exception):  # a setter need not work in the middle of an episode
        return True
    return False


def moves_the_state(member: RandomizedEnv, base: np.ndarray, values: np.ndarray) -> bool:
    """Whether the simulator moves otherwise at `values` than at `base`, though the task may not show it."""

    def final_state(at: np.ndarray) -> Any:
        _play(member, at, seed=0)
        return member.adapter.state_under_load(STEPS)  # which also moves the joints that no action does

    try:
        usual, again, changed = map(final_state, (base, base, values))
    except Exception:  # which is no evidence, and which the trajectories will report
        return False
    return np.array_equal(usual, again) and not np.array_equal(usual, changed)


def _play(
    member: RandomizedEnv, values: np.ndarray, seed: int, switch: tuple[int, np.ndarray] | None = None
) -> list[Any]:
    env, trace = member.env, []
    env.action_space.seed(seed)
    member.reset(values.tolist(), seed)
    for step in range(STEPS):
        if switch and step == switch[0]:
            member.turn_knobs(switch[1].tolist())
        observation, _, terminated, truncated, _ = member.step(env.action_space.sample())
        trace.append(flatten(env.observation_space, stack(env.observation_space, [observation])))
        if terminated or truncated:
            break
    return trace
