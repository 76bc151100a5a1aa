"""Curricula, which choose the distribution of simulator parameters that each training iteration draws from.

To add one, subclass `Curriculum`.
"""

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
