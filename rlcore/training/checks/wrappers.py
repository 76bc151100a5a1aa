"""Detects Gymnasium wrappers that keep running statistics.

Checkpoints do not hold a wrapper's state, so a policy trained behind such a wrapper would act differently once loaded.
"""

import copy
import logging
from contextlib import closing
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from rlcore.config.run_config import RunConfig
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.make import blank_normalisers, layers, make_env
from rlcore.envs.watchdog import Hung, watchdog
from rlcore.errors import InputError

STEPS = 20
# The wrappers that `gymnasium.make` and `make_env` add, which change no observation or reward.
_HARMLESS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "MasksInInfo")

log = logging.getLogger("rlcore")


def check_wrappers(config: RunConfig) -> None:
    """Raise `InputError` if training would depend on a wrapper's running statistics.

    Gymnasium's normalising wrappers are accepted, with a warning, if the learner does the same normalisation itself.
    Nothing is checked if `env.unchecked_wrappers` is set, as it is for runs of format 1.
    """
    if config.env.unchecked_wrappers or not has_single_env(config.env):
        return
    require_fixed_wrappers(config)
    with closing(make_env(config.env)) as env:
        for normaliser in blank_normalisers(env):
            _require_stand_in(config, normaliser)


def require_fixed_wrappers(config: RunConfig) -> None:
    """Raise `InputError` if one of the environment's wrappers carries state from one episode into the next.

    Also refuse a normalising wrapper that rlcore has switched off, if a wrapper outside it relies on its output.
    """
    if not has_single_env(config.env):
        return
    with closing(make_env(config.env)) as env:
        stack, blank = layers(env), blank_normalisers(env)
    for depth, layer in enumerate(stack):
        if not isinstance(layer, NormalizeObservation | NormalizeReward):
            continue
        if layer.update_running_mean:
            cure = "Remove env.unchecked_wrappers" if layer in blank else "Set its `update_running_mean` to False"
            raise InputError(f"{_unsaved(layer)}. {cure}.")
        dependent = gymnasium.ObservationWrapper if isinstance(layer, NormalizeObservation) else gymnasium.RewardWrapper
        if layer in blank and (later := next((x for x in stack[depth + 1 :] if isinstance(x, dependent)), None)):
            raise InputError(
                f"{_unsaved(layer)}, on which {type(later).__name__} relies. Remove both, since ppo has "
                f"`{_learner_option(layer)}`, or have the environment give the wrapper fixed statistics."
            )
    own = [depth for depth, layer in enumerate(stack) if depth and type(layer).__name__ not in _HARMLESS]
    if own and _remembers(config, own[-1]) and not _remembers(config, 0):
        culprit = next(stack[depth] for depth in own if _remembers(config, depth))
        raise InputError(
            f"env: its wrapper {type(culprit).__name__} carries something from one episode into the next, such as "
            "running statistics. No checkpoint holds that, so the loaded policy would not be the one that was "
            "scored. Remove the wrapper, or give it fixed values."
        )


def _unsaved(normaliser: gymnasium.Env) -> str:
    return f"env: no checkpoint would hold the running statistics of its wrapper {type(normaliser).__name__}"


def _learner_option(normaliser: gymnasium.Env) -> str:
    return "normalise_observations" if isinstance(normaliser, NormalizeObservation) else "normalise_rewards"


def _require_stand_in(config: RunConfig, normaliser: gymnasium.Env) -> None:
    """Raise `InputError` unless the learner does the normalisation of a wrapper that `make_env` has switched off."""
    problem, option = _unsaved(normaliser), _learner_option(normaliser)
    if not getattr(config.learner, option, False):
        raise InputError(f"{problem}. Remove it, or use the ppo learner with `{option}`, which saves its own.")
    log.warning("%s, so it is switched off. The learner's `%s` does the same, and is saved.", problem, option)


def _remembers(config: RunConfig, depth: int) -> bool:
    """Return whether the wrapper at `depth` repeats an episode when newly built, but not after another episode."""
    try:
        with watchdog(config.env.timeout) as start_clock:
            traces = []
            for seeds in ((0,), (0,), (1, 0)):
                with closing(make_env(config.env)) as env:
                    start_clock()
                    traces.append([_episode(layers(env)[depth], seed) for seed in seeds][-1])
    except (Hung, Exception):  # the parameter checks report such errors, with the values that cause them
        return False
    return data_equivalence(traces[0], traces[1], exact=True) and not data_equivalence(traces[0], traces[2], exact=True)


def _episode(env: gymnasium.Env, seed: int) -> tuple[Any, ...]:
    env.action_space.seed(seed)
    trace = [copy.deepcopy(env.reset(seed=seed)[0])]
    for _ in range(STEPS):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        trace += [copy.deepcopy(observation), reward]
        if terminated or truncated:
            break
    return tuple(trace)
