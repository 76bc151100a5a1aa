"""Keeping a learner in memory from stage to stage, so that it need not be rebuilt from its file each time."""

from pathlib import Path

from rlcore.config.run_config import RunConfig
from rlcore.learners import Learner


class ResidentLearner:
    """Holds at most one learner in memory, together with the file of weights whose contents equal its state.

    The learner is only handed out for that file, if it is unchanged, and for the same config. In every other case, such
    as a resume or a retry from the last checkpoint, the caller loads the file instead.
    """

    def __init__(self) -> None:
        self._held: tuple[Learner, RunConfig, tuple] | None = None

    def keep(self, learner: Learner | None, config: RunConfig, weights: Path) -> None:
        """Hold `learner`, which has just been saved to `weights`, if its own class allows that."""
        # A subclass may add state that its parent knows nothing of, so the parent's consent does not count.
        allows = learner is not None and "can_stay_in_memory" in vars(type(learner)) and learner.can_stay_in_memory()
        self._held = (learner, config, _version(weights)) if learner is not None and allows else None

    def get(self, config: RunConfig, weights: Path | None) -> Learner | None:
        """Return the learner if it is the one saved in `weights`, or else None. The caller must not train it."""
        if self._held is None or weights is None:
            return None
        learner, its_config, version = self._held
        return learner if its_config is config and version == _version(weights) else None

    def take(self, config: RunConfig, weights: Path | None) -> Learner | None:
        """Return what `get` returns and forget the learner, so that a failed attempt leaves no half-trained one."""
        learner, self._held = self.get(config, weights), None
        return learner


def _version(path: Path) -> tuple:
    """Return a value that changes when the file is replaced, rewritten or removed."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return path, status.st_ino, status.st_size, status.st_mtime_ns
