"""The base class of curricula that keep the return above a performance bound: SPDR, DORAEMON, ADR and CURROT."""

from abc import abstractmethod
from collections.abc import Sequence
from statistics import mode
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from rlcore.contexts.space import ContextSpace
from rlcore.curricula.auto_bound import chance_gain, fixed_bound, following_bound
from rlcore.curricula.base import Curriculum, Ending, Outlook, Particles, ParticleSource, Reason, SampledConfig, Update
from rlcore.errors import InputError

_NOT_PACED = (Reason.FINISHING, Reason.OUT_OF_STEPS)


class BoundedConfig(SampledConfig):
    """The settings that all curricula with a performance bound share."""

    under_own_bound: ClassVar[dict[str, Any]] = {"particles": "fresh", "target_from": 1.0}
    """The defaults that change if the user states the bound. The curriculum then begins where that bound is most likely
    to be met, scores every attempt, and is never overruled.
    """

    particles: ParticleSource = "ended"
    """Selects the episodes that update the curriculum: the training episodes that have `ended` by themselves, all of
    `training` played to their end, `fresh` ones of the frozen policy, or `both` of those. If you give `episodes`, a
    bound or `failures`, or if attempts can be retried, the default is `fresh`.
    """
    episodes: int = Field(50, ge=2, le=100_000)
    """The number of fresh episodes played after each training attempt, which count as training steps. With
    `particles: ended`, it is the fewest episodes on which an update is based.
    """
    performance_bound: float | Literal["auto"] = "auto"
    """The mean return that the policy must keep while the curriculum moves. Raise it to move more cautiously. `auto`
    chooses it from the policy's own returns.
    """
    auto_bound: Literal["following", "fixed"] = "following"
    """Selects whether `performance_bound: auto` follows the best return so far, or is fixed once the return on the
    start distribution levels off.
    """
    retry_below: float | None = None
    """A training attempt whose median return is below this is retried. The default is bound - 0.7 · |bound|, where
    bound is `performance_bound`. A bound that follows the return causes no retries.
    """
    target_from: float | None = Field(0.7, gt=0, le=1)
    """After this fraction of the run, all contexts come from the target itself, wherever the curriculum stands. If you
    give the bound, the default is 1, so that nothing overrules it. With null, SPDR keeps its Gaussian even on arrival.
    """

    @property
    def follows_return(self) -> bool:
        """Whether the performance bound follows the policy's return."""
        return self.performance_bound == "auto" and self.auto_bound == "following"

    def with_dependent_defaults(self) -> Self:
        if self.has_own_bound():
            self = self.with_defaults(**self.under_own_bound)
        if self.retry_below is not None or not self.follows_return or "episodes" in self.model_fields_set:
            self = self.with_defaults(particles=self.under_own_bound["particles"])
        return self

    def has_own_bound(self) -> bool:
        """Return whether the user has stated the performance that the policy must keep."""
        return self.performance_bound != "auto"


class Bounded(Curriculum):
    """A curriculum that moves only while the policy keeps a given return, the performance bound.

    This class gathers episodes, chooses the bound if the config says `auto`, sets the retry threshold, ends the run on
    the target, and explains a stalled run. A subclass has a distribution of its own, and implements `draw_own`,
    `own_moments` and `move`.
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
        self.on_target = False  # whether the target itself has taken the place of the curriculum's own distribution
        self._arrived_at: float | None = None  # the distance that was left when it ended on arrival
        self._gathered = np.zeros((0, len(space.names) + 2))  # each row is (context, return, success)
        self._warm_up_returns: list[float] = []
        self._chosen_bound: float | None = None

    @abstractmethod
    def draw_own(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Do what `draw` does, for the curriculum's own distribution."""

    @abstractmethod
    def own_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Do what `moments` does, for the curriculum's own distribution."""

    def own_band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Do what `band` does, for the curriculum's own distribution."""
        return self.space.band(mean, std)

    @abstractmethod
    def move(self, contexts: np.ndarray, scores: np.ndarray, bound: float) -> Update:
        """Update the distribution from episodes' `contexts` and `scores`, whose mean is to stay at `bound` or above."""

    def ends_on_arrival(self, update: Update) -> bool:
        """Return whether `update` leaves the distribution so near the target that the target can take its place."""
        return False

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.space.draw_target(count, rng) if self.on_target else self.draw_own(count, rng)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.on_target:
            return self.own_moments()
        mean, chol = self.space.gaussian("target")
        return mean, chol @ chol.T

    def band(self, mean: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self.own_band(mean, std)
        if self.config.target_from is None:
            return own
        target_mean, chol = self.space.gaussian("target")
        target_std = np.linalg.norm(chol, axis=1)
        is_target = (np.hypot(mean - target_mean, std - target_std) < 1e-4 * target_std).all(-1, keepdims=True)
        low, high = (np.where(is_target, *ends) for ends in zip(self.space.target_band(), own, strict=True))
        return low, high

    def return_bound(self) -> float | None:
        given = self.config.performance_bound
        return self._chosen_bound if given == "auto" else given

    def retry_threshold(self) -> float | None:
        bound = self.return_bound()
        if self.config.retry_below is not None or bound is None or self.config.follows_return:
            return self.config.retry_below
        return bound - 0.7 * abs(bound)

    def update(self, particles: Particles, outlook: Outlook) -> Update:
        was_on_target, start = self.on_target, self.config.target_from
        self.on_target = start is not None and (self._arrived_at is not None or outlook.progress > start)
        is_there = self._arrived_at is not None and self._arrived_at <= self.near_enough
        if self.on_target != was_on_target:
            self._gathered = self._gathered[:0]
            if not self.on_target:  # the run was made longer, so the curriculum goes on from where it stood
                return Update("eased", Reason.GATHERING)
            return Update("moved", Reason.ARRIVED if is_there else Reason.FINISHING, objective_output=0.0)
        stays = Reason.ALREADY_THERE if is_there else Reason.FINISHING
        if (sample := self._gather(particles)) is None:
            return Update("held", stays, objective_output=0.0) if self.on_target else Update("held", Reason.GATHERING)
        scores, bound = self.constraint(sample, outlook)
        if self.on_target:
            return Update("held", stays, objective_output=0.0, performance=float(scores.mean()), bound=bound)
        if bound is None:
            return Update("held", Reason.NO_BOUND_YET, performance=float(scores.mean()))
        update = self.move(sample.contexts, scores, bound)
        self._arrived_at = update.objective_output if start is not None and self.ends_on_arrival(update) else None
        return update

    def _gather(self, particles: Particles) -> Particles | None:
        """Return the episodes to update on, or keep them for later and return None if too few have ended."""
        if self.config.particles != "ended":
            return particles
        rows = np.vstack([self._gathered, np.column_stack(particles)])
        is_enough = len(rows) >= self.config.episodes
        self._gathered = rows[:0] if is_enough else rows
        return Particles(rows[:, :-2], rows[:, -2], rows[:, -1]) if is_enough else None

    def constraint(self, particles: Particles, outlook: Outlook) -> tuple[np.ndarray, float | None]:
        """Return each episode's score, and the bound on their mean. The bound is None until one has been chosen."""
        returns = particles.returns
        if self.config.follows_return:
            self._chosen_bound = following_bound(self._chosen_bound, returns, outlook)
        elif self.return_bound() is None:
            self._warm_up_returns.append(float(returns.mean()))
            self._chosen_bound = fixed_bound(
                self._warm_up_returns, outlook.random_return, outlook.progress, chance_gain(returns)
            )
        return returns, self.return_bound()

    def constrained(self) -> tuple[str, str]:
        """Return the name of the quantity in `Update.performance`, and the config key that sets its lower bound."""
        return "mean return", "curriculum.performance_bound"

    def shortfall(self, history: Sequence[Update]) -> str | None:
        own, finishing = _split(history)
        on_target = _last_measured(finishing)
        if on_target and _meets_bound(on_target):
            return None
        if not self._came_near(own):
            distance = _last_distance(own)
            where = "it never moved" if distance is None else f"it stopped at a {self.distance_name} of {distance:.3g}"
            ending = " Training ended on the target all the same." * (len(finishing) > 1)
            return f"The curriculum did not reach {self.destination}: {where}.{ending}"
        if on_target and self.destination != Curriculum.destination:
            return (
                f"The curriculum did not reach the target, only {self.destination}. On the target, training ended at a "
                f"{self.constrained()[0]} of {on_target.performance:.4g}, under the bound of {on_target.bound:.4g}."
            )
        return None

    def _came_near(self, own: Sequence[Update]) -> bool:
        return (distance := _last_distance(own)) is not None and distance <= self.near_enough

    def diagnose(self, history: Sequence[Update], ending: Ending) -> list[str]:
        (what, setting), budget = self.constrained(), ending.budget
        own, finishing = _split(history)
        if (on_target := _last_measured(finishing)) and _meets_bound(on_target):
            return []
        bounded = [update for update in own if update.bound is not None]
        if not bounded:
            late = [update.reason for update in own[len(own) // 3 :]]
            if Reason.NO_BOUND_YET in late:
                return [
                    "The curriculum never moved: the policy did not beat random play clearly, so "
                    f"`performance_bound: auto` chose no bound. Raise {budget}, or tune the learner on the nominal "
                    "curriculum first."
                ]
            too_few = f"The curriculum never moved: too few episodes ended for it to take a step. Raise {budget}."
            return [too_few] if Reason.GATHERING in late else []
        last, best = bounded[-1], max(update.performance or 0 for update in bounded)
        assert last.bound is not None
        if best < last.bound:
            return [
                f"The curriculum stalled because its performance bound of {last.bound:.4g} was never reached: the best "
                f"{what} in training was {best:.4g}. Lower {setting} below that or, if the learning curve is still "
                f"rising, raise {budget}."
            ]
        if not self._came_near(own) and not ending.bound_reached:
            recent = bounded[-max(len(bounded) // 4, 3) :]
            is_given = self.config.has_own_bound() or setting != "curriculum.performance_bound"
            too_hard = (
                f"the policy cannot keep a {what} of {last.bound:.4g} on harder contexts. "
                + (f"Lower {setting}, raise" if is_given else "Raise")
                + " {budget}, let it infer the physics with observation.history, or narrow the ranges"
            )
            retreated = any(update.outcome == "eased" for update in recent)
            cause = too_hard if retreated else self.cures.get(mode(update.reason for update in recent), too_hard)
            return [
                f"The curriculum stopped short of {self.destination} "
                f"({self.distance_name} {last.objective_output:.3g}): {cause.format(budget=budget)}."
            ]
        if ending.bound_reached is False:
            return [
                f"The curriculum got as far as {self.destination}, where the last {what} in training was "
                f"{last.performance:.4g}. Raise {budget} to train there for longer, or lower {setting}."
            ]
        return []

    def save(self) -> dict[str, Any]:
        return {
            "warm_up_returns": self._warm_up_returns,
            "chosen_bound": self._chosen_bound,
            "on_target": self.on_target,
            "arrived_at": self._arrived_at,
            "gathered": np.where(np.isnan(self._gathered), np.array(None), self._gathered).tolist(),  # JSON has no NaN
        }

    def load(self, state: dict[str, Any]) -> None:
        self._warm_up_returns, self._chosen_bound = list(state["warm_up_returns"]), state["chosen_bound"]
        # Formats 1 and 2 stored none of these three.
        self.on_target, self._arrived_at = state.get("on_target", False), state.get("arrived_at")
        self._gathered = np.array(state.get("gathered", []), float).reshape(-1, self._gathered.shape[1])


def _split(history: Sequence[Update]) -> tuple[list[Update], list[Update]]:
    """Return the updates that the curriculum made at its own pace, and those since it was put on the target."""
    own = [index for index, update in enumerate(history) if update.reason not in _NOT_PACED]
    since = history[own[-1] + 1 :] if own else history
    return [history[index] for index in own], [update for update in since if update.reason == Reason.FINISHING]


def _last_distance(updates: Sequence[Update]) -> float | None:
    return next((x.objective_output for x in reversed(updates) if x.objective_output is not None), None)


def _last_measured(updates: Sequence[Update]) -> Update | None:
    """Return the last update that compared the policy with a bound, if there is one."""
    return next((x for x in reversed(updates) if x.performance is not None and x.bound is not None), None)


def _meets_bound(update: Update) -> bool:
    assert update.performance is not None and update.bound is not None
    return update.performance >= update.bound
