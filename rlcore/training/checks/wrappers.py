"""Wrappers that learn statistics as they go. No checkpoint holds those, so a loaded policy would lack them."""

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
# Those that `gymnasium.make` and `make_env` add, which change no observation or reward.
_HARMLESS = ("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "MasksInInfo")

log = logging.getLogger("rlcore")


def check_wrappers(config: RunConfig) -> None:
    """For training. A run of format 1 keeps its `env.unchecked_wrappers`."""
    if config.env.unchecked_wrappers or not has_single_env(config.env):
        return
    require_fixed_wrappers(config)
    with closing(make_env(config.env)) as env:
        for normaliser in blank_normalisers(env):
            _require_stand_in(config, normaliser)


def require_fixed_wrappers(config: RunConfig) -> None:
    """Refuse wrappers that would treat a policy differently from one episode to the next, or than in its training."""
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
    """`make_env` has switched it off, which is what the user meant only if the learner does its job."""
    problem, option = _unsaved(normaliser), _learner_option(normaliser)
    if not getattr(config.learner, option, False):
        raise InputError(f"{problem}. Remove it, or use the ppo learner with `{option}`, which saves its own.")
    log.warning("%s, so it is switched off. The learner's `%s` does the same, and is saved.", problem, option)


def _remembers(config: RunConfig, depth: int) -> bool:
    """Whether this layer repeats an episode when it is new, but not after it has played another."""
    try:
        with watchdog(config.env.timeout) as start_clock:
            traces = []
            for seeds in ((0,), (0,), (1, 0)):
                with closing(make_env(config.env)) as env:
                    start_clock()
                    traces.append([_episode(layers(env)[depth], seed) for seed in seeds][-1])
    except (Hung, Exception):  # the check of the parameters says what is wrong, and in which context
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
