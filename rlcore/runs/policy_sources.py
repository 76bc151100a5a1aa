"""From what `--policy` names to an actor."""

import copy
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.envs.batch import RawObservation
from rlcore.errors import InputError, RunError, describe
from rlcore.policies.actors import RawActor
from rlcore.policies.foreign.actions import ActionCheck
from rlcore.policies.foreign.environment import Environment
from rlcore.policies.foreign.normalisation import NormalisedActor, Statistics
from rlcore.policies.foreign.onnx_file import OnnxActor
from rlcore.policies.foreign.parameter_mapping import ParameterMapping
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.observer import Spaces
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import Policy, trained_learner
from rlcore.support.own_modules import make_importable
from rlcore.support.plugins import import_object

PolicySource = str | Path | Policy | Callable[[Any], Any]


def policy_name(source: PolicySource) -> str:
    return str(source) if isinstance(source, str | Path) else getattr(source, "__name__", type(source).__name__)


def parse_reference(source: str | Path) -> PolicyReference:
    """Split a text such as `actor.onnx,action=mu` into the policy's name and its options.

    A path that exists is never split. `model.zip,FILE` is short for `model.zip,statistics=FILE`.
    """
    if Path(source).expanduser().exists():
        return _located(str(source), {})
    name, *parts = re.split(r",(?=[^,=]+=)", str(source))
    if "," in name and not _located(name, {}).path.exists():
        name, _, statistics = name.partition(",")
        parts.append(f"statistics={statistics}")
    options: dict[str, str] = {}
    for key, _, value in (map(str.strip, part.partition("=")) for part in parts):
        if key in options or not value:
            raise InputError(f"--policy {source}: give {key} one value.")
        options[key] = value
    return _located(name, options)


def _located(name: str, options: dict[str, str]) -> PolicyReference:
    """Let `model` stand for `model.zip`, as Stable-Baselines3 does, unless `model` is a file or a run folder."""
    path = Path(name).expanduser()
    is_zip = not path.is_file() and Path(f"{path}.zip").is_file() and not RunFolder(path).exists
    return PolicyReference(name, options, ".zip" if is_zip else "")


def load_actor(source: PolicySource, config: RunConfig, spaces: Spaces) -> RawActor:
    """Raises InputError, with the option that settles it, wherever the source leaves open how it is to be played."""
    environment = Environment.of(config.env, config.parameters, config.evaluation.greedy, spaces)
    if type(source) is Policy and "act" not in vars(source):
        actor: RawActor = _OwnActor(source, "The policy", environment)
        if not environment.has_action_bounds_of(source.action_space):
            raise InputError(
                f"The policy was trained with actions in {source.action_space}, but the environment's are in "
                f"{spaces.action}. Give its run folder in its place, which records any wrapper that rescaled them."
            )
        return actor
    if isinstance(source, Policy):  # with an `act` of the user's
        return _FunctionActor(source.act, source.reset, PolicyReference("The policy", {}), environment)
    if not isinstance(source, str | Path):
        return _function_actor(source, PolicyReference(policy_name(source), {}), environment)
    reference = parse_reference(source)
    actor = _named_actor(reference, environment, config)
    if reference.statistics:
        return NormalisedActor(actor, Statistics.read(reference.statistics, spaces.observation))
    return actor


def run_actor(folder: RunFolder, config: RunConfig) -> RawActor:
    """Return a run's policy for the run's own environment, as `config` now has it."""
    own, learner = trained_learner(folder, trusted=True)
    observer = folder.observer(own)
    environment = Environment(config.env, config.parameters, True, observer.spaces, observer.spaces, [])
    return _OwnActor(Policy(learner.policy(), observer, own.parameters, None), "The policy", environment)


def _named_actor(reference: PolicyReference, environment: Environment, config: RunConfig) -> RawActor:
    path = reference.path
    if path.is_file() and path.suffix.lower() == ".zip":
        from rlcore.policies.foreign.sb3_file import load_sb3

        environment.require_statistics(reference)
        return load_sb3(reference, environment)
    if path.is_file() and path.suffix.lower() == ".onnx":
        return OnnxActor(reference, environment)
    if path.is_dir():
        reference.require_among("wrappers")
        own, learner = trained_learner(folder := RunFolder(path), trusted=False)
        make_importable(config.folder)
        environment.require_wrappers_of(own.env, reference)
        policy = Policy(learner.policy(), folder.observer(own), own.parameters, None)
        return _OwnActor(policy, f"The policy in {folder.path}", environment)
    if ":" in reference.name and not path.exists():
        reference.require_among("statistics", "action_scale", "masks")
        return _function_actor(_imported(reference.name, config), reference, environment)
    what = "is" if path.exists() else "does not exist. A policy is"
    raise InputError(
        f"--policy: {reference.name} {what}{' not' * path.exists()} an .onnx file, a .zip of Stable-Baselines3, "
        "a run folder or module:callable."
    )


def _imported(name: str, config: RunConfig) -> Callable[[Any], Any]:
    module = name.partition(":")[0].partition(".")[0]
    if not any(Path(config.folder, file).exists() for file in (module, f"{module}.py")):
        make_importable(Path.cwd())
    try:
        function = import_object(name)
    finally:
        make_importable(config.folder)
    if isinstance(function, type) or not callable(function):
        raise InputError(f"--policy: {name} must be a function, or an instance that can be called.")
    return function


def _function_actor(function: Callable[[Any], Any], reference: PolicyReference, environment: Environment) -> RawActor:
    environment.require_statistics(reference)
    return _FunctionActor(function, getattr(function, "reset", None), reference, environment)


class _FunctionActor(RawActor):
    def __init__(
        self,
        function: Callable[[Any], Any],
        reset: Callable | None,
        reference: PolicyReference,
        environment: Environment,
    ) -> None:
        self._function, self._reset, self._name = function, reset, reference.name
        # A function never sees the masks, so its scores are the only way in which it can obey them.
        reference = PolicyReference(reference.name, {"masks": "environment"} | reference.options)
        self._check = ActionCheck(environment.spaces.action, reference, environment.declared.action)
        self._space = environment.spaces.observation

    def initial_state(self, rows: int) -> bool:
        return False

    def act(
        self, seen: RawObservation, values: np.ndarray, first: np.ndarray, state: bool, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, bool]:
        try:
            if self._reset and first.any():
                whole = not state and isinstance(getattr(self._reset, "__self__", None), Policy)
                self._reset(None if whole else first.copy())
            actions = self._function(copy.deepcopy(seen.observations))
        except InputError:
            raise
        except Exception as error:
            shape = (len(first), *self._space.shape) if self._space.shape is not None else self._space
            raise RunError(f"{self._name} raised {describe(error)!r} on observations of shape {shape}.") from error
        return self._check(actions, len(first), seen.action_mask), True


class _OwnActor(RawActor):
    """With its own history and scaling, whatever the config says of observations."""

    def __init__(self, policy: Policy, name: str, environment: Environment) -> None:
        self._actor, self._observer = policy._actor, policy._observer
        environment.require_spaces(name, policy.observation_space, policy.action_space)
        self._check = ActionCheck(environment.spaces.action, PolicyReference(name, {}), environment.declared.action)
        self._telling = None
        if self._observer.config.parameters == "both":
            meanings = {x: p.meaning(x) for x, p in policy._parameters.items()}
            self._telling = ParameterMapping(name, meanings, environment.parameters)

    def initial_state(self, rows: int) -> Any:
        return self._observer.blank_history(rows), self._actor.initial_state(rows)

    def act(
        self, seen: RawObservation, values: np.ndarray, first: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        view = self._observer.view(seen, state[0], self._telling(values) if self._telling else None, first)
        actions, memory = self._actor.act(view, state[1], rng)
        return self._check(actions, len(first)), (self._observer.history_after(view, actions), memory)
