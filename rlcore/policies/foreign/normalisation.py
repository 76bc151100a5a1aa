"""The statistics with which another trainer normalised observations. Their pickle files are parsed, and never run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Dict

from rlcore.envs.batch import Observations
from rlcore.envs.stand_ins import array_of, load_inertly, plain_of
from rlcore.errors import InputError, describe
from rlcore.policies.actors import Actor
from rlcore.policies.observer import PolicyInput

MAX_BYTES = 2**30
# Gymnasium's NormalizeObservation keeps a bare RunningMeanStd, and uses it in this way by default.
_GYMNASIUM: dict[str, Any] = {"norm_obs": True, "epsilon": 1e-8, "clip_obs": np.inf}


class Moments(NamedTuple):
    """The running statistics of one observation array."""

    mean: np.ndarray
    """The mean, in the shape of one observation."""
    deviation: np.ndarray
    """The standard deviation, with the trainer's epsilon included, in the same shape."""
    samples: float
    """The number of observations that they were computed from."""


@dataclass(frozen=True)
class Statistics:
    """The observation statistics in a file that Stable-Baselines3's VecNormalize or Gymnasium's NormalizeObservation
    left.
    """

    path: Path
    moments: dict[str | None, Moments]
    """The moments of each normalised key of a Dict observation. For any other observation, the only key is None."""
    limit: float
    """Normalised observations are clipped to plus or minus this number."""
    last_observation: Any
    """The last raw observations that VecNormalize saw, as inert stand-ins for arrays. They show which model the file
    belongs to.
    """

    @classmethod
    def read(cls, path: Path, space: Space) -> Self:
        """Read a file of VecNormalize's `save`, or a pickled RunningMeanStd, and check its shapes against `space`."""
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_BYTES // 2**30} GiB")
            saved = load_inertly(path.read_bytes())
            state = _GYMNASIUM | {"obs_rms": saved} if type(saved).__name__ == "RunningMeanStd" else saved.state
            running = state["obs_rms"] if state["norm_obs"] else {}
            moments = {
                key: Moments(
                    array_of(x.state["mean"]),
                    np.sqrt(array_of(x.state["var"]) + plain_of(state["epsilon"])),
                    plain_of(x.state["count"]),
                )
                for key, x in (running.items() if isinstance(running, dict) else [(None, running)])
            }
            statistics = cls(path, moments, plain_of(state["clip_obs"]), state.get("old_obs"))
        except Exception as error:
            raise InputError(
                f"Cannot read {path} as the statistics of VecNormalize, or as a RunningMeanStd ({describe(error)})."
            ) from error
        for key, (mean, _, _) in moments.items():
            ours = (space.get(key) if isinstance(space, Dict) else None) if key else space
            if mean.shape != (shape := getattr(ours, "shape", None)):
                raise InputError(
                    f"{path} has observations of shape {mean.shape}, but the environment of shape {shape}."
                )
        return statistics

    def normalised(self, observations: Observations, key: str | None = None) -> Observations:
        """Return a batch of observations standardised and clipped as float32. `key` names the part of a Dict that it
        is.
        """
        if isinstance(observations, dict):
            return {name: self.normalised(part, name) for name, part in observations.items()}
        if key not in self.moments:
            return observations
        mean, deviation, _ = self.moments[key]
        return np.asarray(np.clip((observations - mean) / deviation, -self.limit, self.limit), np.float32)


class NormalisedActor(Actor):
    """An actor that normalises the raw observations with `statistics` before it passes them to another actor."""

    def __init__(self, actor: Actor, statistics: Statistics) -> None:
        self._actor, self.statistics = actor, statistics

    @property
    def sees_parameters(self) -> bool:
        return self._actor.sees_parameters

    @property
    def remembers(self) -> bool:
        return self._actor.remembers

    def initial_state(self, envs: int) -> Any:
        return self._actor.initial_state(envs)

    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        return self._actor.act(view._replace(observations=self.statistics.normalised(view.observations)), state, rng)
