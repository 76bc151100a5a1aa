"""Curricula: how the distribution of contexts moves from one iteration to the next."""

from rlcore.curricula import spdr
from rlcore.curricula.base import Curriculum, CurriculumConfig, Outlook, Particles, SampledConfig, Update
from rlcore.curricula.gaussian import Gaussian

__all__ = [
    "Curriculum",
    "CurriculumConfig",
    "Gaussian",
    "Outlook",
    "Particles",
    "SampledConfig",
    "Update",
    "spdr",
]
