"""Curricula: how the distribution of contexts moves from one iteration to the next."""

from rlcore.contexts.gaussian import Gaussian
from rlcore.curricula import spdr
from rlcore.curricula.base import Curriculum, CurriculumConfig, Ending, Outlook, Particles, SampledConfig, Update

__all__ = [
    "Curriculum",
    "CurriculumConfig",
    "Ending",
    "Gaussian",
    "Outlook",
    "Particles",
    "SampledConfig",
    "Update",
    "spdr",
]
