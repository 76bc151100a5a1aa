"""Tells a parameter that affects the dynamics from one that only affects how the state is observed.

The test resets the parameter to its base value halfway through an episode. A parameter of the dynamics leaves the state
changed, whereas the effect of an observation-only parameter disappears.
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
    """Return whether a parameter change still shows at the end of a short episode after being undone halfway.

    Episodes that start at `values` and switch to `base` are compared with episodes at `base` throughout. Both are
    physical values with shape (parameters,). `own` holds the parameters that are set in the environment itself. The
    result is True if the test cannot be made.
    """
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
    """Return whether the simulator's full state evolves differently at `values` than at `base`.

    This detects effects that no observation or reward shows. Both arrays hold the physical values of `member`'s
    parameters.
    """

    def final_state(at: np.ndarray) -> Any:
        _play(member, at, seed=0)
        return member.adapter.state_under_load(STEPS)  # the load also moves joints that no action drives

    try:
        usual, again, changed = map(final_state, (base, base, values))
    except Exception:  # an error is no evidence of an effect, and the trajectory tests will report it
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
            member.apply_values(switch[1].tolist())
        observation, _, terminated, truncated, _ = member.step(env.action_space.sample())
        trace.append(flatten(env.observation_space, stack(env.observation_space, [observation])))
        if terminated or truncated:
            break
    return trace
