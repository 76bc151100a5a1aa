"""Which run a folder is, once it has been moved or copied, and whether its result is still its own."""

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
    "learner.memory_steps",
)


def is_unclaimed_copy(folder: RunFolder) -> bool:
    """Whether this folder still has the id of the one that it was copied from.

    A backup put back in the run's place is the run. So is a folder that arrived from another disk and whose
    original is gone, since nothing tells that from a move.
    """
    before = folder.manifest.get("folder", str(folder.path))
    if before == str(folder.path):
        return False
    then, now = folder.manifest, _place(folder)
    return _twin_at(before, folder) is not None or (then.get("disk") == now["disk"] and then["inode"] != now["inode"])


def is_claimed_at(path: str | None, folder: RunFolder) -> bool:
    """Whether another folder at `path` goes by this one's id, and is no mere copy."""
    twin = _twin_at(path, folder) if path else None
    return twin is not None and twin.manifest.get("folder") == str(twin.path)


def _twin_at(path: str, folder: RunFolder) -> RunFolder | None:
    with suppress(InputError, OSError, KeyError):
        other = RunFolder(path)
        if other.manifest["id"] == folder.manifest["id"] and not other.path.samefile(folder.path):
            return other
    return None


def claim_identity(folder: RunFolder) -> None:
    """A moved run keeps its id, and so its MLflow run. A copy gets a new one, since the two will diverge."""
    if not is_trusted(folder.path, folder.manifest):  # its new place must not pass for the one where it was made
        folder.manifest["handed_over"] = True
    if is_unclaimed_copy(folder):
        own = {key: value for key, value in folder.read_summary().items() if not key.startswith("mlflow_")}
        write_json(folder.path / "summary.json", own, is_state=True)
        renew_id(folder)
    elif not _place(folder).items() <= folder.manifest.items():
        folder.manifest.update(_place(folder))
        write_json(folder.path / "run.json", folder.manifest, is_state=True)


def renew_id(folder: RunFolder) -> None:
    renewed = {"id": uuid.uuid4().hex, **_place(folder)}
    write_json(folder.path / "run.json", folder.manifest | renewed, is_state=True)
    folder.manifest.update(renewed)


def _place(folder: RunFolder) -> dict[str, Any]:
    """A move within a disk keeps the inode, and a copy does not."""
    status = folder.path.stat()
    return {"folder": str(folder.path), "disk": f"{socket.gethostname()}:{status.st_dev}", "inode": status.st_ino}


def result_key(folder: RunFolder, config: RunConfig) -> str:
    """Stands for what a final evaluation depends on: the newest checkpoint, and the settings that bear on it."""
    subject = [folder.journal.checksum(), _changes_that_bear(folder, config), *filter(None, [folder.code.changed_to()])]
    return hashlib.sha256(json.dumps(subject, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _changes_that_bear(folder: RunFolder, config: RunConfig) -> dict[str, Any]:
    harmless = tuple(f"{key}." for key in (*_TRAINING_ONLY, *config.keys_with(Operational)))
    return {key: value for key, value in folder.differences(config).items() if not f"{key}.".startswith(harmless)}


def standing_result(folder: RunFolder, config: RunConfig) -> dict[str, float]:
    """The summary's final evaluation as `target/` metrics, if evaluating again under `config` would repeat it."""
    summary = folder.read_summary()
    if summary.get("target_return") is None:
        return {}
    if (summary.get("result_key") or _unrecorded_key(folder, summary)) != result_key(folder, config):
        return {}
    measured = {name: math.nan if x is None else x for name, x in summary.items() if name.startswith("target_")}
    return {name.replace("_", "/", 1): value for name, value in measured.items()}


def _unrecorded_key(folder: RunFolder, summary: dict[str, Any]) -> str | None:
    """The first release recorded none. Its result is that of config.yaml, unless that has been edited since."""
    with suppress(InputError, OSError):
        stored = folder.read_config()
        written, edited = ((folder.path / name).stat().st_mtime for name in ("summary.json", "config.yaml"))
        unedited = edited <= written or not _changes_that_bear(folder, stored)
        if unedited and summary.get("iterations") == folder.journal.latest()[1].iterations:
            return result_key(folder, stored)
    return None
