"""What curricula with a performance bound share: the bound itself, chosen if need be, and the gate."""

from abc import abstractmethod
from typing import Any, Literal

from rlcore.curricula.auto_bound import chance_gain, choose_bound
from rlcore.curricula.base import Curriculum, Outlook, Particles, SampledConfig, Update
from rlcore.envs.parameters import ContextSpace


class BoundedConfig(SampledConfig):
    performance_bound: float | Literal["auto"] = "auto"
    """The return to keep while moving; raise it to move more cautiously. `auto` finds one."""
    retry_below: float | None = None
    """An attempt whose median return is under this is retried. Default: bound - 0.7 · |bound|."""


class Bounded(Curriculum):
    config: BoundedConfig

    def __init__(self, config: BoundedConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        self._warm_up_returns: list[float] = []
        self._chosen_bound: float | None = None

    @abstractmethod
    def move(self, particles: Particles, bound: float) -> Update: ...

    def return_bound(self) -> float | None:
        given = self.config.performance_bound
        return self._chosen_bound if given == "auto" else given

    def retry_threshold(self) -> float | None:
        bound = self.return_bound()
        if self.config.retry_below is not None or bound is None:
            return self.config.retry_below
        return bound - 0.7 * abs(bound)

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        if self.return_bound() is None:
            self._warm_up_returns.append(float(particles.returns.mean()))
            self._chosen_bound = choose_bound(
                self._warm_up_returns, outlook.random_return, outlook.progress, chance_gain(particles.returns)
            )
        if (bound := self.return_bound()) is None:
            return Update("held", "the bound is not chosen yet", performance=self._warm_up_returns[-1])
        return self.move(particles, bound)

    def save(self) -> dict[str, Any]:
        return {"warm_up_returns": self._warm_up_returns, "chosen_bound": self._chosen_bound}

    def load(self, state: dict[str, Any]) -> None:
        self._warm_up_returns, self._chosen_bound = list(state["warm_up_returns"]), state["chosen_bound"]
