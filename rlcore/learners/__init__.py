"""Learners: the subroutines that train a policy under a curriculum."""

from rlcore.learners.base import Budget, Learner, LearnerConfig
from rlcore.support.settings import Fixed

__all__ = ["Budget", "Fixed", "Learner", "LearnerConfig"]
