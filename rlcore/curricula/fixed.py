"""The baseline curricula, whose training distribution never changes."""

import numpy as np

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.base import Curriculum, CurriculumConfig
from rlcore.errors import InputError


class Nominal(Curriculum):
    """A curriculum without randomization: every episode uses the nominal parameter values, clipped to the bounds."""

    def __init__(self, config: CurriculumConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        for name, parameter in zip(space.names, space.parameters, strict=True):
            if parameter.nominal is None:
                raise InputError(f"parameters.{name}: the nominal curriculum needs `nominal:`.")
        self._context = space.contexts(np.clip(space.nominal, space.low, space.high))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.tile(self._context, (count, 1))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._context, np.zeros((len(self._context),) * 2)


class Target(Curriculum):
    """Plain domain randomization: every episode draws its parameters from the target distribution."""

    band_meaning = "the target"

    def band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.space.target_band()

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.space.draw_target(count, rng)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, chol = self.space.gaussian("target")
        return mean, chol @ chol.T


class Uniform(Curriculum):
    """A curriculum that draws every parameter uniformly between its bounds, on its own scale (linear, log or sqrt)."""

    band_meaning = "middle and ends"

    def __init__(self, config: CurriculumConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self.low, self.high = space.box(config.kind)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.low, self.high, (count, len(self.low)))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return (self.low + self.high) / 2, np.diag((self.high - self.low) ** 2 / 12)

    def band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.space.band(mean, std, deviations=3**0.5)
