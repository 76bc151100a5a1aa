"""From what `--policy` names to an actor."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config import RunConfig
from rlcore.envs.batch import RawObservation
from rlcore.errors import InputError, RunError, describe
from rlcore.foreign.actions import ActionCheck
from rlcore.foreign.onnx_file import OnnxActor
from rlcore.foreign.telling import Telling
from rlcore.policy import Policy, trained_learner
from rlcore.rollout.actors import RawActor
from rlcore.rollout.observer import Spaces
from rlcore.runs.folder import RunFolder
from rlcore.support.own_modules import make_importable
from rlcore.support.plugins import import_object

PolicySource = str | Path | Policy | Callable[[Any], Any]


def policy_name(source: PolicySource) -> str:
    return str(source) if isinstance(source, str | Path) else getattr(source, "__name__", type(source).__name__)


def load_actor(source: PolicySource, config: RunConfig, spaces: Spaces) -> RawActor:
    if type(source) is Policy and "act" not in vars(source):
        return _OwnActor(source, "The policy", config, spaces)
    if isinstance(source, Policy):  # with an `act` of the user's
        return _FunctionActor(source.act, source.reset, "The policy", spaces)
    if not isinstance(source, str | Path):
        return _FunctionActor(source, getattr(source, "reset", None), policy_name(source), spaces)
    first, comma, second = (str(source), "", "") if Path(source).expanduser().exists() else str(source).partition(",")
    path, statistics = Path(first).expanduser(), Path(second).expanduser() if comma else None
    if not path.is_file() and Path(f"{path}.zip").is_file() and not RunFolder(path).exists:
        path = Path(f"{path}.zip")  # as in Stable-Baselines3's own `load`
    if path.is_file() and path.suffix.lower() == ".zip":
        from rlcore.foreign.sb3_file import Sb3Actor

        return Sb3Actor(path, statistics, spaces)
    if path.is_dir() and not comma:
        own, learner = trained_learner(folder := RunFolder(path), trusted=False)
        make_importable(config.folder)
        policy = Policy(learner.policy(), folder.observer(own), own.parameters, None)
        return _OwnActor(policy, f"The policy in {folder.path}", config, spaces)
    if path.is_file() and path.suffix.lower() == ".onnx" and not comma:
        return OnnxActor(path, spaces, config.parameters)
    if ":" in first and not (comma or path.exists()):
        return _imported(first, config, spaces)
    what = "is" if path.exists() else "does not exist. A policy is"
    raise InputError(
        f"--policy: {source} {what}{' not' * path.exists()} an .onnx file, a .zip of Stable-Baselines3, "
        "a run folder or module:callable."
    )


def _imported(reference: str, config: RunConfig, spaces: Spaces) -> RawActor:
    module = reference.partition(":")[0].partition(".")[0]
    if not any(Path(config.folder, name).exists() for name in (module, f"{module}.py")):
        make_importable(Path.cwd())
    try:
        function = import_object(reference)
    finally:
        make_importable(config.folder)
    if isinstance(function, type) or not callable(function):
        raise InputError(f"--policy: {reference} must be a function, or an instance that can be called.")
    return _FunctionActor(function, getattr(function, "reset", None), reference, spaces)


class _FunctionActor(RawActor):
    def __init__(self, function: Callable[[Any], Any], reset: Callable | None, name: str, spaces: Spaces) -> None:
        self._function, self._reset, self._name = function, reset, name
        self._check, self._space = ActionCheck(spaces.action, name), spaces.observation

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
        return self._check(actions, len(first)), True


class _OwnActor(RawActor):
    """With its own history and scaling, whatever the config says of observations."""

    def __init__(self, policy: Policy, name: str, config: RunConfig, spaces: Spaces) -> None:
        self._actor, self._observer = policy._actor, policy._observer
        theirs = self._observer.spaces
        widened = Spaces(spaces.observation, theirs.action if _same_shape(spaces, theirs) else spaces.action, 0, 0)
        if difference := widened.difference(theirs):
            raise InputError(f"{name} does not fit this environment: {difference}.")
        self._check, self._telling = ActionCheck(spaces.action, name), None
        if self._observer.config.parameters == "both":
            self._telling = Telling(name, {x: p.meaning(x) for x, p in policy._parameters.items()}, config.parameters)

    def initial_state(self, rows: int) -> Any:
        return self._observer.blank_history(rows), self._actor.initial_state(rows)

    def act(
        self, seen: RawObservation, values: np.ndarray, first: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        view = self._observer.view(seen, state[0], self._telling(values) if self._telling else None, first)
        actions, memory = self._actor.act(view, state[1], rng)
        return self._check(actions, len(first)), (self._observer.history_after(view, actions), memory)


def _same_shape(ours: Spaces, theirs: Spaces) -> bool:
    """Continuous actions are in the environment's units, so other bounds only clip them."""
    return type(ours.action).__name__.endswith("Box") and ours.action.shape == theirs.action.shape
