"""Finding the VecNormalize statistics that belong to a Stable-Baselines3 zip.

A file's place or name alone proves nothing, so its content must match what the zip records.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from rlcore.envs.stand_ins import array_of
from rlcore.errors import InputError
from rlcore.policies.foreign.normalisation import Statistics
from rlcore.policies.foreign.reference import PolicyReference


class TrainingRecord(NamedTuple):
    """What a Stable-Baselines3 zip records about the end of its training. Observations are inert stand-ins, or None."""

    last_observation: Any
    """The last batch of observations as the policy saw it, which is after any normalisation."""
    original_observation: Any
    """The last raw batch. An on-policy model keeps one only under VecNormalize, but an off-policy model always does."""
    is_off_policy: bool
    steps: int
    """The number of environment steps that the model was trained for."""
    envs: int
    """The number of environments that it was trained in side by side."""


def find_statistics(reference: PolicyReference, record: TrainingRecord, space: Space) -> Statistics | None:
    """Return the model's own VecNormalize statistics, or None if the zip shows that it was trained without any.

    They are looked for in the .pkl files beside the zip, and in a folder of the zip's name. Raise InputError if the
    model may have needed statistics and no file can be shown to hold them.
    """
    if record.original_observation is None:
        return None
    seen = _arrays(record.last_observation)
    if seen and all(part.dtype.kind != "f" for part in seen.values()):  # normalising gives floats
        return None
    model, own = reference.path, []
    for path in sorted([*model.parent.glob("*.pkl"), *model.with_suffix("").glob("*.pkl")]):
        with suppress(InputError):  # some other pickle, or statistics of another environment
            statistics = Statistics.read(path, space) if _is_vecnormalize(path) else None
            if statistics and (_explains(statistics, record) or _is_of_checkpoint(statistics, model, record)):
                own.append(statistics)
    if len({(x.limit, *(np.array(m[:2]).tobytes() for m in x.moments.values())) for x in own}) == 1:
        return own[0]
    trained = "does not record whether it was" if record.is_off_policy else "was"
    raise InputError(
        f"{model} {trained} trained with VecNormalize, and no file beside it can be shown to hold its statistics. "
        f"Name them, as in {reference.stating('statistics=FILE')}. If its observations were not normalised, state "
        "statistics=none."
    )


def _is_vecnormalize(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return b"VecNormalize" in file.read(200)
    return False


def _arrays(observation: Any) -> dict[str | None, np.ndarray]:
    parts = observation if isinstance(observation, dict) else {} if observation is None else {None: observation}
    return {key: array_of(part) for key, part in parts.items()}


def _explains(statistics: Statistics, record: TrainingRecord) -> bool:
    """Return whether the statistics turn the last raw observation into exactly the last one that the policy saw."""
    seen = _arrays(record.last_observation)
    raw = _arrays(record.original_observation if record.is_off_policy else statistics.last_observation)
    if not seen or {key: x.shape for key, x in seen.items()} != {key: x.shape for key, x in raw.items()}:
        return False
    if record.is_off_policy and not statistics.moments:  # any file that normalises nothing would pass
        return False
    return all(np.allclose(statistics.normalised(raw[key], key), seen[key], 1e-6, 1e-6) for key in seen)


def _is_of_checkpoint(statistics: Statistics, model: Path, record: TrainingRecord) -> bool:
    """Return whether CheckpointCallback saved these statistics together with this model.

    It saves the pair in the middle of a step, so their last observations differ and `_explains` fails. Instead, the
    file must have the name that the callback gives it, and must have counted the model's steps and its first reset.
    """
    name, found = re.subn(rf"_({record.steps}_steps)$", r"_vecnormalize_\1.pkl", model.stem)
    counts = {round(moments.samples) for moments in statistics.moments.values()}
    return bool(found) and statistics.path == model.with_name(name) and counts <= {record.steps + record.envs}
