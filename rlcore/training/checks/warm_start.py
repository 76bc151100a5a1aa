"""Checks that an earlier run's weights mean the same in a new run, and adapts the new config to them."""

import logging

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError
from rlcore.policies.observer import Observer, Spaces
from rlcore.runs.folder import RunFolder, load_learner
from rlcore.runs.journal import learner_arrays
from rlcore.runs.stored_config import aligned
from rlcore.support.settings import Fixed, Initial
from rlcore.support.tensor_file import Arrays, read_tensors

DEFAULTS_THAT_CHANGED = ("activation", "history_differences")

log = logging.getLogger("rlcore")


def adopt_warm_start(config: RunConfig, spaces: Spaces) -> tuple[RunConfig, Arrays | None]:
    """Load the learner that `config.warm_start` names, and return the adapted config with that learner's arrays.

    The config is adapted so that the networks get their inputs in the order and scale that they were trained on.
    Without a warm start, the result is `(config, None)`. Raises `InputError` if the learner, its fixed settings or the
    spaces differ.
    """
    if config.warm_start is None:
        return config, None
    try:
        earlier = RunFolder(config.warm_start)
        kind, checkpoint = earlier.manifest["config"]["learner"]["kind"], earlier.journal.policy()
        if checkpoint is None or kind != config.learner.kind:
            raise InputError(f"{earlier.path} has no checkpoint of a {config.learner.kind} learner.")
        config, arrays = _inheriting(earlier.first_config, config), learner_arrays(read_tensors(checkpoint)[0])
        _require_same_settings(earlier, config)
        _require_same_spaces(earlier, spaces)
        before = earlier.first_config.parameters
        if config.observation.parameters != "hidden":
            config = _with_inputs_of(earlier, config)
        spaces = Observer(
            config.observation, spaces.observation, spaces.action, config.context_space(), spaces.critic
        ).spaces
        if config.observation.parameters == "critic" and list(before) != list(config.parameters):
            sources = [list(before).index(name) if name in before else None for name in config.parameters]
            arrays = config.learner_class().rewire_critic(arrays, spaces, sources)
        load_learner(config, spaces, arrays)
    except InputError as error:
        raise InputError(f"warm_start: {error}") from error
    return config, arrays


def _inheriting(earlier: RunConfig, config: RunConfig) -> RunConfig:
    """Return `config` with the earlier run's values for the settings that the weights depend on and the user left
    unset.

    The current defaults will not do, since defaults change between releases.
    """
    learner = {
        name: getattr(earlier.learner, name)
        for name in config.learner.keys_with(Fixed)
        if name in DEFAULTS_THAT_CHANGED
    }
    return config.with_derived(
        learner=config.learner.with_defaults(**learner),
        observation=config.observation.with_defaults(
            parameters=earlier.observation.parameters.replace("both", "hidden")
        ),
    )


def _require_same_settings(earlier: RunFolder, config: RunConfig) -> None:
    for key in earlier.differences(config):
        if key.startswith(("learner.", "observation.")) and config.has_role(key, Fixed):
            raise InputError(f"{earlier.path} was trained with another {key}. Use the same here.")
        is_given = key.startswith("learner.") and key.split(".")[1] in config.learner.model_fields_set
        if is_given and config.has_role(key, Initial):
            log.warning("%s has no effect, since the learner begins from the warm start's weights.", key)


def _require_same_spaces(earlier: RunFolder, spaces: Spaces) -> None:
    trained = earlier.observer(earlier.first_config).spaces
    difference, now, then = spaces.difference(trained), ActionMap(spaces.action), ActionMap(trained.action)
    if not difference and now.continuous and not np.allclose([now.centre, now.scale], [then.centre, then.scale]):
        difference = "an earlier rlcore scaled actions with one bound in another way"
    if difference:
        raise InputError(f"the policy in {earlier.path} would mean something else here, since {difference}.")


def _with_inputs_of(earlier: RunFolder, config: RunConfig) -> RunConfig:
    """Return `config` with its parameters in the earlier run's order, and scaled for the networks as they were then."""
    before, parameters = earlier.first_config.parameters, aligned(config.parameters, earlier.first_config.parameters)
    policy_sees_them = config.observation.parameters == "both"
    if policy_sees_them and before.keys() != parameters.keys():
        raise InputError(f"the networks in {earlier.path} see the parameters {', '.join(before)}. Use the same here.")
    for name in before.keys() & parameters.keys():
        was, now = before[name], parameters[name]
        if now.meaning(name) != was.meaning(name):
            if policy_sees_them:
                raise InputError(
                    f"parameters.{name} has another path, setter, `relative`, `unit`, `channels` or `values` in "
                    f"{earlier.path}."
                )
            continue
        input_range = was.input_range or was.reach()
        if now.input_range not in (None, input_range):
            raise InputError(f"parameters.{name}.input_range was {list(input_range)} in {earlier.path}. Remove it.")
        parameters[name] = now if now.reach() == input_range else now.model_copy(update={"input_range": input_range})
    return config.with_parameters(parameters)
