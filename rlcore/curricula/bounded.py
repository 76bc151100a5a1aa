"""The base class of curricula that keep the return above a performance bound: SPDR, DORAEMON, ADR and CURROT."""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import mode
from typing import Any, ClassVar, Literal

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.auto_bound import chance_gain, choose_bound
from rlcore.curricula.base import Curriculum, Ending, Outlook, Particles, Reason, SampledConfig, Update
from rlcore.errors import InputError


class BoundedConfig(SampledConfig):
    """The settings that all curricula with a performance bound share."""

    performance_bound: float | Literal["auto"] = "auto"
    """The mean return that the policy must keep while the curriculum moves. Raise it to move more cautiously. `auto`
    chooses it once the return on the start distribution levels off.
    """
    retry_below: float | None = None
    """A training attempt whose median return is below this is retried. The default is bound - 0.7 · |bound|, where
    bound is `performance_bound`.
    """


class Bounded(Curriculum):
    """A curriculum that moves only while the policy keeps a given return, the performance bound.

    This class chooses the bound if the config says `auto`, sets the retry threshold, and explains a stalled run. A
    subclass implements `move`.
    """

    config: BoundedConfig
    near_enough: ClassVar[float] = 0.1
    """The remaining distance (`Update.objective_output`) below which the curriculum counts as having arrived."""
    cures: ClassVar[dict[str, str]] = {}
    """The advice that `diagnose` gives for each `Reason`, other than the performance bound, that can hold the
    curriculum back. `{budget}` in a text is replaced by `Ending.budget`.
    """

    def __init__(self, config: BoundedConfig, space: ContextSpace) -> None:
        super().__init__(config, space)
        if not space.names:
            raise InputError(
                f"curriculum.kind: {config.kind} has nothing to move, since no parameter varies. "
                "Give one a `range`, or leave out `curriculum`."
            )
        self._warm_up_returns: list[float] = []
        self._chosen_bound: float | None = None

    @abstractmethod
    def move(self, particles: Particles, bound: float) -> Update:
        """Update the distribution from the episodes in `particles`, given the performance `bound` as a return."""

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
            return Update("held", Reason.NO_BOUND_YET, performance=self._warm_up_returns[-1])
        return self.move(particles, bound)

    def constrained(self) -> tuple[str, str]:
        """Return the name of the quantity in `Update.performance`, and the config key that sets its lower bound."""
        return "mean return", "curriculum.performance_bound"

    def diagnose(self, history: Sequence[Update], ending: Ending) -> list[str]:
        (what, setting), budget = self.constrained(), ending.budget
        bounded = [update for update in history if update.bound is not None]
        if not bounded:
            never_moved = (
                "The curriculum never moved: the policy did not beat random play clearly, so `performance_bound: auto` "
                f"chose no bound. Raise {budget}, or tune the learner on the nominal curriculum first."
            )
            return [never_moved] if any(update.reason == Reason.NO_BOUND_YET for update in history) else []
        last, best = bounded[-1], max(update.performance or 0 for update in bounded)
        assert last.bound is not None
        if best < last.bound:
            return [
                f"The curriculum stalled because its performance bound of {last.bound:.4g} was never reached: the best "
                f"{what} in training was {best:.4g}. Lower {setting} below that or, if the learning curve is still "
                f"rising, raise {budget}."
            ]
        if (last.objective_output or 0) > self.near_enough and not ending.bound_reached:
            recent = bounded[-max(len(bounded) // 4, 3) :]
            too_hard = (
                f"the policy cannot keep a {what} of {last.bound:.4g} on harder contexts. Lower {setting}, raise "
                "{budget}, let it infer the physics with observation.history, or narrow the ranges"
            )
            cause = self.cures.get(mode(update.reason for update in recent), too_hard).format(budget=budget)
            return [
                f"The curriculum stopped short of {self.destination} "
                f"({self.distance_name} {last.objective_output:.3g}): {cause}."
            ]
        if ending.bound_reached is False:
            return [
                f"The curriculum got as far as {self.destination}, where the last {what} in training was "
                f"{last.performance:.4g}. Raise {budget} to train there for longer, or lower {setting}."
            ]
        return []

    def save(self) -> dict[str, Any]:
        return {"warm_up_returns": self._warm_up_returns, "chosen_bound": self._chosen_bound}

    def load(self, state: dict[str, Any]) -> None:
        self._warm_up_returns, self._chosen_bound = list(state["warm_up_returns"]), state["chosen_bound"]
