"""Reading a Stable-Baselines3 zip as an actor.

The pickles in the zip are parsed but never run. The policy is rebuilt from the classes of the installed package.
"""

import base64
import io
import json
import re
import zipfile
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from rlcore.envs.spaces import layout
from rlcore.envs.stand_ins import load_inertly, plain_of, space_of
from rlcore.errors import InputError, describe
from rlcore.policies.actors import Actor
from rlcore.policies.foreign.actions import ActionCheck, required_mask
from rlcore.policies.foreign.environment import Environment, same_bounds
from rlcore.policies.foreign.normalisation import MAX_BYTES, NormalisedActor
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.foreign.sb3_layouts import upgraded
from rlcore.policies.foreign.sb3_statistics import TrainingRecord, find_statistics
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.support.plugins import import_extra, import_object
from rlcore.support.torch_steps import seeded_torch

_POLICIES = re.compile(r"(stable_baselines3|sb3_contrib)(\.[a-z_0-9]+)+\.policies")
_PARTS = ("torch.nn.modules.activation", "stable_baselines3.common.torch_layers")
_OWN_WAY = "Load it yourself in a function, and give that as module:callable."


def read_sb3(reference: PolicyReference, environment: Environment | None) -> tuple[Actor, Environment]:
    """Return the actor in a Stable-Baselines3 zip, and the environment that it acts in.

    If `environment` is None, that is a stand-in with the spaces that the zip records. If the model was trained with
    VecNormalize and its statistics lie beside it, the actor includes them. Statistics that the user named with the
    option `statistics` are left for the caller to apply.
    """
    if environment:
        environment.require_statistics(reference)
    import_extra("stable_baselines3", "sb3")
    path = reference.path
    try:
        data, weights = _read(path)
        policy, record = _build_policy(data, weights), _training_record(data)
    except InputError as error:
        raise InputError(f"{path} {error}") from error
    except Exception as error:
        raise InputError(f"Cannot read {path} as a model of Stable-Baselines3 ({describe(error)}).") from error
    environment = environment or Environment.recorded(Spaces(policy.observation_space, policy.action_space, 0, 0), {})
    spaces = environment.spaces
    for what, theirs, ours in (
        ("observations", policy.observation_space, spaces.observation),
        ("actions", policy.action_space, spaces.action),
    ):
        if not _fits(theirs, ours):
            raise InputError(f"{path} has {what} {_shown(theirs)}, but the environment {_shown(ours)}.")
    if data.get("use_sde") and not environment.greedy:
        raise InputError(f"{path} explores with gSDE, whose noise is not replayed. Set evaluation.greedy=true.")
    actor = _Sb3Actor(policy, bool(data.get("use_sde")), reference, environment)
    if "statistics" in reference.options:
        return actor, environment
    if statistics := find_statistics(reference, record, spaces.observation):
        return NormalisedActor(actor, statistics), environment
    if not any(same_bounds(policy.observation_space, x.observation) for x in (spaces, environment.declared)):
        raise InputError(
            f"{path} was trained on observations in {policy.observation_space}, but the environment's are in "
            f"{environment.declared.observation}, so a wrapper may have normalised or rescaled them. Add that to "
            f"env.wrappers, or name its statistics, as in {reference.stating('statistics=FILE')}. If the observations "
            "mean the same, state statistics=none."
        )
    return actor, environment


class _Sb3Actor(Actor):
    """An actor that calls a Stable-Baselines3 policy's `predict`. Its state is that of a recurrent policy, or None."""

    def __init__(self, policy: Any, uses_sde: bool, reference: PolicyReference, environment: Environment) -> None:
        self._policy, self._uses_sde, self._reference = policy, uses_sde, reference
        self._takes_masks = "action_masks" in signature(policy.predict).parameters
        reference.require_among("statistics", "action_scale", *["masks"] * self._takes_masks)
        own_range = environment.action_range(policy.action_space, reference)
        self._check = ActionCheck(environment.spaces.action, reference, environment.declared.action, own_range)

    @property
    def remembers(self) -> bool:
        return hasattr(self._policy, "lstm_actor")

    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        first = view.first
        masks = {"action_masks": required_mask(view.action_mask, self._reference)} if self._takes_masks else {}
        if rng is None:
            actions, state = self._policy.predict(view.observations, state, first, deterministic=True, **masks)
        elif self._uses_sde:
            raise InputError(
                f"{self._reference.name} explores with gSDE, whose noise is not replayed. Use greedy actions."
            )
        else:
            with seeded_torch(rng):
                actions, state = self._policy.predict(view.observations, state, first, deterministic=False, **masks)
        return self._check(actions, len(first)), state


def _build_policy(data: dict[str, Any], weights: dict[str, Any]) -> Any:
    """Build the policy that the zip's `data` describes, and load `weights` into it."""
    observation, action = (space_of(_value(data[f"{x}_space"])) for x in ("observation", "action"))
    kind = _policy_class(_value(data["policy_class"]))
    schedule = {"lr_schedule": lambda _: 0.0} if "lr_schedule" in signature(kind).parameters else {}  # not ARS
    settings, weights = upgraded(_settings(data), weights)
    policy = kind(observation, action, **schedule, **settings)
    built, saved = ({(name, x.shape) for name, x in arrays.items()} for arrays in (policy.state_dict(), weights))
    if misfits := sorted({name for name, _ in built ^ saved}):
        raise InputError(
            f"has another network than the installed Stable-Baselines3 builds from its settings: {len(misfits)} "
            f"weights differ, such as {misfits[0]}. Export it to ONNX with the release that trained it."
        )
    policy.load_state_dict(weights)
    return policy


def _training_record(data: dict[str, Any]) -> TrainingRecord:
    last, original = (_value(data.get(key)) for key in ("_last_obs", "_last_original_obs"))
    return TrainingRecord(last, original, "buffer_size" in data, data.get("num_timesteps", 0), data.get("n_envs", 1))


def _fits(theirs: Space, ours: Space) -> bool:
    """Return whether a model's space has the layout of the environment's. An image may have its channels first."""
    if isinstance(theirs, Dict) and isinstance(ours, Dict):
        return theirs.keys() == ours.keys() and all(_fits(part, ours[key]) for key, part in theirs.items())
    return layout(theirs) == layout(ours) or _is_transposed_image(theirs, ours)


def _is_transposed_image(theirs: Space, ours: Space) -> bool:
    """Return whether `theirs` is the image space `ours` with its channels first, as Stable-Baselines3 has it."""
    return theirs.dtype == np.uint8 and ours.shape is not None and theirs.shape == (ours.shape[-1:] + ours.shape[:-1])


def _shown(space: Space) -> str:
    return f"of shape {space.shape}" if type(space).__name__ == "Box" else f"in {space}"


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the zip's JSON data and the policy's weights."""
    import torch

    with zipfile.ZipFile(path) as archive:
        if max(archive.getinfo(name).file_size for name in ("data", "policy.pth")) > MAX_BYTES:
            raise InputError(f"holds more than the limit of {MAX_BYTES // 2**30} GiB.")
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
        return json.loads(archive.read("data")), weights


def _value(entry: Any) -> Any:
    """Return an entry of the zip's data. A pickled entry is read with inert stand-ins for the objects in it."""
    pickled = isinstance(entry, dict) and ":serialized:" in entry
    return load_inertly(base64.b64decode(entry[":serialized:"])) if pickled else entry


def _policy_class(named: Any) -> type:
    """Return the installed policy class that a stand-in names. Refuse any but those of Stable-Baselines3 and
    sb3-contrib.
    """
    from stable_baselines3.common.policies import BasePolicy

    if not (isinstance(named, type) and _POLICIES.fullmatch(named.__module__)):
        raise InputError(f"has a policy class of its own, whose code is not run. {_OWN_WAY}")
    if not issubclass(found := import_object(f"{named.__module__}:{named.__name__}"), BasePolicy):
        raise InputError(f"names {named.__name__}, which is no policy.")
    return found


def _settings(data: dict[str, Any]) -> dict[str, Any]:
    """Return the policy's keyword arguments. Refuse any that is not plain data or a known layer class."""
    import torch

    def real(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: real(x, name) for name, x in value.items() if not name.startswith("optimizer_")}
        if isinstance(value, list | tuple):
            return [real(x, key) for x in value]
        if isinstance(value, type) and value.__module__ in _PARTS:
            found = import_object(f"{value.__module__}:{value.__name__}")
            if isinstance(found, type) and issubclass(found, torch.nn.Module):
                return found
        if isinstance(value, int | float | str | None) or type(value).__name__ == "scalar":
            return plain_of(value)
        raise InputError(f"has a {key} of its own, whose code is not run. {_OWN_WAY}")

    return dict(real(_value(data.get("policy_kwargs") or {}), "") | ({"use_sde": True} if data.get("use_sde") else {}))
