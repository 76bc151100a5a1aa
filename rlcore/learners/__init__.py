"""The RL algorithms, called learners, and the base classes for writing your own."""

from rlcore.learners.base import Budget, Learner, LearnerConfig
from rlcore.support.settings import Fixed, Operational

__all__ = ["Budget", "Fixed", "Learner", "LearnerConfig", "Operational"]
