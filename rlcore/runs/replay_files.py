"""A replay buffer in the run folder. Each attempt writes only its own steps, and a checkpoint lists the files.

No file changes once a checkpoint lists it. A retry or a resume therefore gets the buffer exactly as it was.
"""

import hashlib
import json
import logging
from pathlib import Path

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.learners.base import ReplayBuffer
from rlcore.runs.folder import RunFolder
from rlcore.runs.journal import REPLAY
from rlcore.support.settings import Operational
from rlcore.support.tensor_file import Arrays, DamagedFileError, read_tensors, write_tensors
from rlcore.support.written import remove_written

_BLOCKS, _TASK = f"{REPLAY}.blocks", f"{REPLAY}.task"
_SAME_STEPS = ("env.max_episode_steps", "env.success", "reward.paces")

log = logging.getLogger("rlcore")


class ReplayFiles:
    """The blocks of steps that belong to one saved learner. A block is named by its iteration and its attempt."""

    def __init__(self, buffer: ReplayBuffer, folder: RunFolder, config: RunConfig, saved: Arrays) -> None:
        """`saved` holds the arrays of the learner's file, and is empty for a new learner."""
        self._buffer, self._folder, self._task = buffer, folder, _task_key(folder, config)
        self._blocks: list[list[int]] = saved[_BLOCKS].tolist() if _BLOCKS in saved else []
        if self._blocks and not np.array_equal(saved[_TASK], self._task):
            log.warning("The simulator or the reward has changed, so the steps that were stored are not replayed.")
            self._blocks = []

    def load(self) -> None:
        """Load the blocks into the buffer, which must be empty."""
        for block in self._blocks:
            try:
                self._buffer.load_block(read_tensors(_path(self._folder, *block))[0])
            except DamagedFileError as error:
                raise DamagedFileError(
                    f"{error} It is part of the replay buffer. Restore it, or start a new run with "
                    f"--set warm_start={self._folder.path}, which takes the networks alone."
                ) from error

    def extend(self, iteration: int, attempt: int) -> Arrays:
        """Write the block that an attempt has added, and return the arrays that list all of the buffer's blocks."""
        write_tensors(_path(self._folder, iteration, attempt), self._buffer.newest_block())
        return {_BLOCKS: np.array([*self._blocks, [iteration, attempt]][-self._buffer.blocks :]), _TASK: self._task}


def discard_unlisted(folder: RunFolder) -> None:
    """Remove the blocks that no checkpoint lists: those of attempts that were not kept, and those that grew too old."""
    if stored := set((folder.path / "replay").glob("*.safetensors")):
        for checkpoint in folder.journal.checkpoints():
            stored -= {_path(folder, *block) for block in read_tensors(checkpoint)[0].get(_BLOCKS, ())}
        for path in stored:
            remove_written(path)


def _path(folder: RunFolder, iteration: int, attempt: int) -> Path:
    return folder.path / "replay" / f"{iteration + 1:06d}-{attempt}.safetensors"


def _task_key(folder: RunFolder, config: RunConfig) -> np.ndarray:
    """Return a hash of the changes since the run began that may give a stored step another outcome or reward."""
    changes = {
        key: value
        for key, value in folder.differences(config).items()
        if key.startswith(("env.", "reward.")) and key not in _SAME_STEPS and not config.has_role(key, Operational)
    }
    subject = json.dumps([changes, folder.code.changed_to()], sort_keys=True, default=str)
    return np.frombuffer(hashlib.sha256(subject.encode()).digest(), np.uint8)
