"""Checks whether a task made of terms stays on Warp's device, and whether its iterations suit that."""

import logging
from contextlib import closing

from rlcore.config.run_config import RunConfig
from rlcore.envs.backends.choice import backend_name, make_backend
from rlcore.envs.build import own_parameters
from rlcore.errors import InputError

log = logging.getLogger("rlcore")


def check_warp(config: RunConfig) -> None:
    """Warn if the terms must run on the host. Otherwise, raise `InputError` if no iteration holds a whole episode."""
    env = config.env
    if backend_name(env) != "warp" or env.legacy_mujoco or not env.is_composed():
        return
    with closing(make_backend(env, own_parameters(env, {**env.constants, **config.parameters}), 1)) as batch:
        if not batch.on_device:
            from rlcore.envs.backends.warp_batch import why_on_host

            why = why_on_host(batch)
            log.warning("env.backend: every step on warp goes through the host, which is slower, because %s.", why)
        elif config.steps_per_iteration < (least := config.learner.envs * (batch.max_episode_steps or 0)):
            raise InputError(
                f"steps_per_iteration: on warp, each iteration begins new episodes in all of `learner.envs`. "
                f"Set it to at least {least}, or the policy would never see the later part of an episode."
            )
