"""A Stable-Baselines3 zip as a policy. Its pickles are only read: the classes come from the installed package."""

import base64
import io
import json
import logging
import re
import zipfile
from contextlib import suppress
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict

from rlcore.envs.batch import RawObservation
from rlcore.envs.spaces import layout
from rlcore.envs.stand_ins import array_of, load_inertly, plain_of, space_of
from rlcore.errors import InputError, describe
from rlcore.foreign.actions import ActionCheck
from rlcore.rollout.actors import RawActor
from rlcore.rollout.observer import Spaces
from rlcore.support.plugins import import_extra, import_object
from rlcore.support.torch_steps import seeded_torch

MAX_BYTES = 2**30
_POLICIES = re.compile(r"(stable_baselines3|sb3_contrib)(\.[a-z_0-9]+)+\.policies")
_PARTS = ("torch.nn.modules.activation", "stable_baselines3.common.torch_layers")
_OWN_WAY = "Load it yourself in a function, and give that as module:callable."

log = logging.getLogger("rlcore")


class Sb3Actor(RawActor):
    def __init__(self, path: Path, statistics: Path | None, spaces: Spaces) -> None:
        import_extra("stable_baselines3", "sb3")
        self._path, self._check = path, ActionCheck(spaces.action, str(path))
        try:
            data, weights = _read(path)
            observation, action = (space_of(_value(data[f"{x}_space"])) for x in ("observation", "action"))
            kind = _policy_class(_value(data["policy_class"]))
            schedule = {"lr_schedule": lambda _: 0.0} if "lr_schedule" in signature(kind).parameters else {}  # not ARS
            self._policy = kind(observation, action, **schedule, **_settings(data))
            self._policy.load_state_dict(weights)
        except InputError as error:
            raise InputError(f"{path} {error}") from error
        except Exception as error:
            raise InputError(f"Cannot read {path} as a model of Stable-Baselines3 ({describe(error)}).") from error
        for what, theirs, ours in (
            ("observations", observation, spaces.observation),
            ("actions", action, spaces.action),
        ):
            if _unordered(theirs) != _unordered(ours) and not _is_transposed_image(theirs, ours):
                raise InputError(f"{path} has {what} {_shown(theirs)}, but the environment {_shown(ours)}.")
        if isinstance(action, Box) and action != spaces.action and action.dtype == spaces.action.dtype:
            _warn_once(f"{path} was trained with actions in {action}, but they are now in {spaces.action}.")
        if not statistics and data.get("_last_original_obs") is not None:
            statistics = _find_statistics(path, data, spaces.observation)
        self._scalings = _read_statistics(statistics, spaces.observation) if statistics else {}
        self.statistics = statistics

    def act(
        self, seen: RawObservation, values: np.ndarray, first: np.ndarray, state: Any, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, Any]:
        def normalised(key: str | None, batch: np.ndarray) -> np.ndarray:
            if key not in self._scalings:
                return batch
            mean, deviation, limit = self._scalings[key]
            return np.asarray(np.clip((batch - mean) / deviation, -limit, limit), np.float32)

        raw = seen.observations
        inputs = {key: normalised(key, x) for key, x in raw.items()} if isinstance(raw, dict) else normalised(None, raw)
        masks = {"action_masks": seen.action_mask} if "Maskable" in type(self._policy).__name__ else {}
        if masks and seen.action_mask is None:
            _warn_once(
                f"{self._path} was trained with action masks, but plays without any. Have `reset` and `step` put "
                'what `action_masks()` gives in info["action_mask"].'
            )
        if rng is None:
            actions, state = self._policy.predict(inputs, state, first, deterministic=True, **masks)
        else:
            with seeded_torch(rng):
                actions, state = self._policy.predict(inputs, state, first, deterministic=False, **masks)
        return self._check(actions, len(first)), state


def _unordered(space: Space) -> Any:
    return dict(layout(space)) if isinstance(space, Dict) else layout(space)


def _is_transposed_image(theirs: Space, ours: Space) -> bool:
    """Stable-Baselines3 moves an image's channels to the front, also when it predicts."""
    return theirs.dtype == np.uint8 and ours.shape is not None and theirs.shape == (ours.shape[-1:] + ours.shape[:-1])


def _shown(space: Space) -> str:
    return f"of shape {space.shape}" if type(space).__name__ == "Box" else f"in {space}"


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    import torch

    with zipfile.ZipFile(path) as archive:
        if max(archive.getinfo(name).file_size for name in ("data", "policy.pth")) > MAX_BYTES:
            raise InputError(f"holds more than the limit of {MAX_BYTES // 2**30} GiB.")
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
        return json.loads(archive.read("data")), weights


def _value(entry: Any) -> Any:
    pickled = isinstance(entry, dict) and ":serialized:" in entry
    return load_inertly(base64.b64decode(entry[":serialized:"])) if pickled else entry


def _policy_class(named: Any) -> type:
    from stable_baselines3.common.policies import BasePolicy

    if not (isinstance(named, type) and _POLICIES.fullmatch(named.__module__)):
        raise InputError(f"has a policy class of its own, whose code is not run. {_OWN_WAY}")
    if not issubclass(found := import_object(f"{named.__module__}:{named.__name__}"), BasePolicy):
        raise InputError(f"names {named.__name__}, which is no policy.")
    return found


def _settings(data: dict[str, Any]) -> dict[str, Any]:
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


def _find_statistics(path: Path, data: dict[str, Any], space: Space) -> Path | None:
    """Where CheckpointCallback, the RL Zoo and most people put them.

    An on-policy model keeps an original observation only under VecNormalize, but an off-policy one always does.
    """
    folder, is_certain = path.parent, "buffer_size" not in data
    if own := [x for x in _named_after(path) if x.is_file() and _is_statistics(x)]:
        return own[0]
    unclaimed = {*folder.glob("*.pkl")} - {x for other in folder.glob("*.zip") for x in _named_after(other)}
    found = [x for x in sorted(unclaimed) if _is_statistics(x) and (is_certain or _explains(x, data, space))]
    cure = f"after a comma: --policy {path},vecnormalize.pkl"
    if len(found) > 1 or (is_certain and not found):
        seen = f"{len(found)} such files lie" if found else "no such file of its own lies"
        raise InputError(f"{path} was trained with VecNormalize, but {seen} beside it. Name its statistics {cure}")
    if not found:
        _warn_once(f"{path} does not say whether it was trained with VecNormalize. If so, name its statistics {cure}")
    return found[0] if found else None


def _named_after(model: Path) -> list[Path]:
    of_checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", model.stem)
    return [
        model.parent / f"{x}.pkl" for x in (of_checkpoint, f"{model.stem}_vecnormalize", f"{model.stem}/vecnormalize")
    ]


@cache
def _warn_once(message: str) -> None:
    log.warning(message)


def _explains(statistics: Path, data: dict[str, Any], space: Space) -> bool:
    """Whether they turn the model's last original observation into the last one that it saw."""
    with suppress(InputError, KeyError, TypeError, AttributeError):
        original, seen = _value(data["_last_original_obs"]), _value(data["_last_obs"])
        for key, (mean, deviation, limit) in _read_statistics(statistics, space).items():
            before, after = (array_of(x if key is None else x[key]) for x in (original, seen))
            if not np.allclose(np.clip((before - mean) / deviation, -limit, limit), after, 0.05, 0.05):
                return False
        return True
    return False


def _is_statistics(path: Path) -> bool:
    with path.open("rb") as file:
        return b"VecNormalize" in file.read(200)


def _read_statistics(path: Path, space: Space) -> dict[str | None, tuple[np.ndarray, np.ndarray, float]]:
    """The mean, deviation and limit of each key, or under None those of the whole observation."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**30} GiB")
        state = load_inertly(path.read_bytes()).state
        running = {} if not state["norm_obs"] else state["obs_rms"]
        scalings = {
            key: (
                array_of(x.state["mean"]),
                np.sqrt(array_of(x.state["var"]) + plain_of(state["epsilon"])),
                plain_of(state["clip_obs"]),
            )
            for key, x in (running.items() if isinstance(running, dict) else [(None, running)])
        }
    except Exception as error:
        raise InputError(f"Cannot read {path} as the statistics of VecNormalize ({describe(error)}).") from error
    for key, (mean, _, _) in scalings.items():
        ours = space.get(key) if isinstance(space, Dict) and key else space
        if mean.shape != (shape := getattr(ours, "shape", None)):
            raise InputError(f"{path} has observations of shape {mean.shape}, but the environment of shape {shape}.")
    return scalings
