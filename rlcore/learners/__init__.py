"""Learners: the subroutines that train a policy under a curriculum."""

from rlcore.learners.base import Budget, Learner, LearnerConfig

__all__ = ["Budget", "Learner", "LearnerConfig"]
