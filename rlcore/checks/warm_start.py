"""Making sure that an earlier run's weights mean the same in a new run."""

import logging
from pathlib import Path

import numpy as np

from rlcore.config import RunConfig
from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError
from rlcore.rollout.observer import Spaces
from rlcore.runs.folder import RunFolder, load_learner
from rlcore.support.settings import Fixed, Initial

log = logging.getLogger("rlcore")


def adopt_warm_start(config: RunConfig, spaces: Spaces) -> tuple[RunConfig, Path | None]:
    """The config under which the earlier networks get the inputs that they know, and their checkpoint."""
    if config.warm_start is None:
        return config, None
    try:
        earlier = RunFolder(config.warm_start)
        kind, (checkpoint, _) = earlier.manifest["config"]["learner"]["kind"], earlier.journal.latest()
        if checkpoint is None or kind != config.learner.kind:
            raise InputError(f"{earlier.path} has no checkpoint of a {config.learner.kind} learner.")
        _require_same_settings(earlier, config)
        _require_same_spaces(earlier, spaces)
        if config.observation.parameters != "hidden":
            config = _with_inputs_of(earlier, config)
        load_learner(config, spaces, checkpoint)
    except InputError as error:
        raise InputError(f"warm_start: {error}") from error
    return config, checkpoint


def _require_same_settings(earlier: RunFolder, config: RunConfig) -> None:
    for key in earlier.differences(config):
        if key.startswith(("learner.", "observation.")) and config.has_role(key, Fixed):
            raise InputError(f"{earlier.path} was trained with another {key}. Use the same here.")
        if key.startswith("learner.") and config.has_role(key, Initial):
            log.warning("%s has no effect, since the learner begins from the warm start's weights.", key)


def _require_same_spaces(earlier: RunFolder, spaces: Spaces) -> None:
    trained = earlier.observer(earlier.first_config).spaces
    difference, now, then = spaces.difference(trained), ActionMap(spaces.action), ActionMap(trained.action)
    if not difference and now.continuous and not np.allclose([now.centre, now.scale], [then.centre, then.scale]):
        difference = "an earlier rlcore scaled actions with one bound in another way"
    if difference:
        raise InputError(f"the policy in {earlier.path} would mean something else here, since {difference}.")


def _with_inputs_of(earlier: RunFolder, config: RunConfig) -> RunConfig:
    """The parameters in the earlier order, and scaled as they were then."""
    before, parameters = earlier.first_config.parameters, {}
    if before.keys() != config.parameters.keys():
        raise InputError(f"the networks in {earlier.path} see the parameters {', '.join(before)}. Use the same here.")
    for name, was in before.items():
        now, input_range = config.parameters[name], was.input_range or was.reach()
        if (now.path or name, now.setter, now.relative) != (was.path or name, was.setter, was.relative):
            raise InputError(f"parameters.{name} has another path, setter or `relative` in {earlier.path}.")
        if now.input_range not in (None, input_range):
            raise InputError(f"parameters.{name}.input_range was {list(input_range)} in {earlier.path}. Remove it.")
        parameters[name] = now if now.reach() == input_range else now.model_copy(update={"input_range": input_range})
    return config.with_parameters(parameters)
