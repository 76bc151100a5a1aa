"""Tells a moved run folder from a copied one, and decides whether a run's stored result is still valid.

A run's id ties it to its MLflow run. A moved folder keeps the id, while a copy gets a new one before it trains on.
"""

import hashlib
import json
import math
import socket
import uuid
from contextlib import suppress
from typing import Any

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.runs.folder import RunFolder
from rlcore.runs.migrate.folders import has_result_of_its_config
from rlcore.runs.trust import is_trusted
from rlcore.support.files import write_json
from rlcore.support.settings import Operational

# Any other setting may change what the final evaluation measures, as DQN's `evaluation_epsilon` does.
_TRAINING_ONLY = (
    *("iterations", "max_steps", "steps_per_iteration", "attempts", "carry_episodes", "curriculum"),
    *("evaluation.interim_episodes", "evaluation.every", "evaluation.maps"),
    *("learner.learning_rate", "learner.learning_rate_schedule", "learner.final_learning_rate", "learner.gamma"),
    *("learner.epochs", "learner.minibatch", "learner.rollout_steps", "learner.episodes_per_update", "learner.envs"),
    *("learner.clip", "learner.gae_lambda", "learner.entropy_weight", "learner.value_weight", "learner.target_kl"),
    *("learner.memory_steps", "learner.adaptive_kl"),
    *("learner.updates_per_step", "learner.return_steps", "learner.replay_steps"),
)


def is_unclaimed_copy(folder: RunFolder) -> bool:
    """Return whether this folder is a copy that still has the id of its original.

    A backup that is restored to the run's own path is not a copy. Nor is a folder that came from another disk and whose
    original is gone, since nothing tells that from a move.
    """
    before = folder.manifest.get("folder", str(folder.path))
    if before == str(folder.path):
        return False
    then, now = folder.manifest, _place(folder)
    return _namesake_at(before, folder) is not None or (
        then.get("disk") == now["disk"] and then["inode"] != now["inode"]
    )


def is_claimed_at(path: str | None, folder: RunFolder) -> bool:
    """Return whether another folder at `path` has this run's id, and records `path` as its own location."""
    other = _namesake_at(path, folder) if path else None
    return other is not None and other.manifest.get("folder") == str(other.path)


def _namesake_at(path: str, folder: RunFolder) -> RunFolder | None:
    with suppress(InputError, OSError, KeyError):
        other = RunFolder(path)
        if other.manifest["id"] == folder.manifest["id"] and not other.path.samefile(folder.path):
            return other
    return None


def claim_identity(folder: RunFolder) -> None:
    """Record the folder's current location in run.json, and give the run a new id if the folder is a copy.

    A moved run keeps its id, and so its MLflow run. A copy needs its own, since it will diverge from the original.
    """
    if not is_trusted(folder.path, folder.manifest):  # recording its new location must not make it trusted
        folder.manifest["handed_over"] = True
    if is_unclaimed_copy(folder):
        own = {key: value for key, value in folder.read_summary().items() if not key.startswith("mlflow_")}
        write_json(folder.path / "summary.json", own, is_state=True)
        renew_id(folder)
    elif not _place(folder).items() <= folder.manifest.items():
        folder.manifest.update(_place(folder))
        write_json(folder.path / "run.json", folder.manifest, is_state=True)


def renew_id(folder: RunFolder) -> None:
    """Give the run a new id in run.json, which separates it from the MLflow run that it had."""
    renewed = {"id": uuid.uuid4().hex, **_place(folder)}
    write_json(folder.path / "run.json", folder.manifest | renewed, is_state=True)
    folder.manifest.update(renewed)


def _place(folder: RunFolder) -> dict[str, Any]:
    """Return the folder's path, disk and inode. A move within a disk keeps the inode, and a copy does not."""
    status = folder.path.stat()
    return {"folder": str(folder.path), "disk": f"{socket.gethostname()}:{status.st_dev}", "inode": status.st_ino}


def result_key(folder: RunFolder, config: RunConfig) -> str:
    """Return a hash of everything that the run's final evaluation depends on.

    That is the newest checkpoint, the changed settings that can affect an evaluation, and the version of the user's
    code.
    """
    subject = [folder.journal.checksum(), _changes_that_bear(folder, config), *filter(None, [folder.code.changed_to()])]
    return hashlib.sha256(json.dumps(subject, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _changes_that_bear(folder: RunFolder, config: RunConfig) -> dict[str, Any]:
    harmless = tuple(f"{key}." for key in (*_TRAINING_ONLY, *config.keys_with(Operational)))
    return {key: value for key, value in folder.differences(config).items() if not f"{key}.".startswith(harmless)}


def standing_result(folder: RunFolder, config: RunConfig) -> dict[str, float]:
    """Return the final evaluation in summary.json as `target/...` metrics, if it is still valid under `config`.

    A study's run also has `held_out/...` metrics. Return an empty dict if there is no final evaluation, or if its
    `result_key` has changed.
    """
    summary = folder.read_summary()
    if summary.get("target_return") is None:
        return {}
    if (summary.get("result_key") or _unrecorded_key(folder)) != result_key(folder, config):
        return {}
    return {
        f"{group}/{name.removeprefix(f'{group}_')}": math.nan if value is None else value
        for name, value in summary.items()
        for group in ("target", "held_out")
        if name.startswith(f"{group}_")
    }


def _unrecorded_key(folder: RunFolder) -> str | None:
    with suppress(InputError, OSError):
        stored, iterations = folder.read_config(), folder.journal.latest()[1].iterations
        if has_result_of_its_config(folder.path, iterations, bool(_changes_that_bear(folder, stored))):
            return result_key(folder, stored)
    return None
