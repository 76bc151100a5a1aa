"""The stages of an iteration, under the name that programs import them by. See `rlcore.training.stages`."""

from rlcore.training.stages import Attempt, Job, Solution, Stages, evaluate, solve, train
from rlcore.training.stages import score_attempt as sample

__all__ = ["Attempt", "Job", "Solution", "Stages", "evaluate", "sample", "solve", "train"]
