"""Stores a run's completed iterations as checkpoints and a history file, which stay consistent through any crash."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlcore.support.files import append, write_atomically, write_json
from rlcore.support.tensor_file import Arrays, DamagedFileError, read_tensors, write_tensors
from rlcore.support.written import remove_written, require_replaceable

KEPT_CHECKPOINTS = 2
EPISODES = "episodes_under_way"
"""The prefix of the arrays in a checkpoint that hold unfinished episodes."""
REPLAY = "replay_files"
"""The prefix of those that list the files of a replay buffer. All other arrays are the learner's."""

Record = dict[str, Any]
"""One line of history.jsonl: everything logged about one iteration."""


@dataclass(frozen=True)
class Position:
    """How far a run has trained. Every checkpoint stores one beside the learner's arrays."""

    iterations: int = 0
    """The number of completed iterations."""
    train_steps: int = 0
    """The number of environment steps that have counted against the training budget."""
    curriculum: dict[str, Any] | None = field(default=None, repr=False)
    """The curriculum's saved state, or None before its first update."""


def learner_arrays(arrays: Arrays) -> Arrays:
    """Return the learner's arrays from a checkpoint, leaving out those that the training loop has added."""
    return {name: array for name, array in arrays.items() if not name.startswith((f"{EPISODES}.", f"{REPLAY}."))}


class Journal:
    """The checkpoints and history.jsonl of one run folder.

    An iteration is *committed* once its checkpoint exists, and only the newest `KEPT_CHECKPOINTS` are kept. The folder
    `attempts` holds scratch files of the current iteration. The folder `best` holds the weights of the iterations that
    did best on the target distribution, one of which the run may choose as its policy.
    """

    def __init__(self, folder: Path) -> None:
        self.attempts = folder / "attempts"
        self.best = folder / "best"
        self._choice = self.best / "choice.json"
        self._checkpoints, self._history_file = folder / "checkpoints", folder / "history.jsonl"

    def checkpoints(self) -> list[Path]:
        """Return the paths of the checkpoints on disk, oldest first."""
        return sorted(self._checkpoints.glob("[0-9]" * 6 + ".safetensors"))

    def checksum(self) -> str | None:
        """Return the SHA-256 of the newest checkpoint, or None if there is none."""
        paths = self.checkpoints()
        return hashlib.sha256(paths[-1].read_bytes()).hexdigest() if paths else None

    def latest(self) -> tuple[Path | None, Position]:
        """Return the newest checkpoint's path and position, or `(None, Position())` for a run that has not trained.

        Raises DamagedFileError if that checkpoint is corrupt, or if the history shows that checkpoints are missing.
        """
        recorded = len(self._lines())  # counted first: training may be going on
        paths = self.checkpoints()
        # A crash leaves one record over, and deleting a damaged checkpoint one more.
        if recorded > (int(paths[-1].stem) + 2 if paths else 1):
            raise DamagedFileError(
                f"{self._checkpoints} lacks the checkpoints of the run's {recorded} iterations. Restore them from a "
                "copy or from the run's model in MLflow, or start a new run from its config.yaml."
            )
        if not paths:
            return None, Position()
        try:
            return paths[-1], Position(**read_tensors(paths[-1])[1])
        except DamagedFileError as error:
            cure = "start a new run from its config.yaml"
            if len(paths) > 1:
                cure = f"delete it and `rlcore resume` will go on from {paths[-2].name}"
            raise DamagedFileError(f"{error} Restore it, or {cure}.") from error

    def candidate(self, iteration: int) -> Path:
        """Return the path in `best/` for the weights after `iteration`, which is counted from 0.

        Like a checkpoint, the file is named by the number of iterations done.
        """
        return self.best / f"{iteration + 1:06d}.safetensors"

    def choose(self, iteration: int | None) -> None:
        """Make the weights after `iteration` the run's policy until the run trains further. None chooses the newest."""
        if iteration is None:
            require_replaceable(self._choice)
            remove_written(self._choice)
        else:
            write_json(self._choice, {"iteration": iteration, "newest": self.checksum()})

    def chosen_iteration(self) -> int | None:
        """Return the iteration whose weights were chosen as the run's policy, or None if that is the newest."""
        if not self._choice.exists():
            return None
        try:
            choice = json.loads(self._choice.read_bytes())
            return int(choice["iteration"]) if choice["newest"] == self.checksum() else None
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFileError(
                f"{self._choice} is damaged. Delete it, and `rlcore resume` chooses again."
            ) from error

    def policy(self) -> Path | None:
        """Return the file that holds the run's policy: the chosen weights, or else the newest checkpoint, if any."""
        newest, chosen = self.latest()[0], self.chosen_iteration()
        return newest if chosen is None else self.candidate(chosen)

    def policy_files(self) -> list[Path]:
        """Return the files that a copy of the run needs for `policy` to find the same weights."""
        chosen = self.chosen_iteration()
        return self.checkpoints()[-1:] + ([] if chosen is None else [self._choice, self.candidate(chosen)])

    def policy_checksum(self) -> str | None:
        """Return a string that changes whenever the run's policy does, or None if the run has no checkpoint."""
        chosen = self.chosen_iteration()
        return self.checksum() if chosen is None else f"{self.checksum()}-{chosen}"

    def history(self, iterations: int | None = None) -> list[Record]:
        """Return the records of the first `iterations` iterations, or by default of all that are committed."""
        if iterations is None:
            iterations = max((int(path.stem) for path in self.checkpoints()), default=0)
        lines = self._lines()
        try:
            return [json.loads(lines[index]) for index in range(iterations)]
        except (ValueError, IndexError) as error:
            raise DamagedFileError(
                f"{self._history_file} is damaged: it lacks some of {iterations} iterations. "
                "Restore it from a copy or from MLflow's artifacts."
            ) from error

    def _lines(self) -> list[bytes]:
        return self._history_file.read_bytes().splitlines() if self._history_file.exists() else []

    def discard_uncommitted(self, history: list[Record]) -> None:
        """Rewrite history.jsonl as the committed `history`, and delete what an interrupted iteration left behind."""
        write_atomically(self._history_file, history_text(history), is_state=True)
        remove_written(self.attempts)

    def commit(self, learner: Arrays, position: Position, record: Record) -> Path:
        """Save a finished iteration's record and checkpoint, and return the checkpoint's path.

        The record is appended first, and the checkpoint's atomic rename commits the iteration. A record without a
        checkpoint is discarded when the run resumes.
        """
        append(self._history_file, history_text([record]))
        path = self._checkpoints / f"{position.iterations:06d}.safetensors"
        write_tensors(path, learner, vars(position))  # asdict would copy every number of the curriculum
        for stale in [*self.checkpoints()[:-KEPT_CHECKPOINTS], *self.attempts.glob("*")]:
            remove_written(stale)
        return path


def history_text(history: list[Record]) -> str:
    """Return records as the lines of history.jsonl."""
    return "".join(json.dumps(record) + "\n" for record in history)
