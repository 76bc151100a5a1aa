"""The collector: the one place that resets environments, draws contexts and records episodes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rlcore.contexts.space import ContextSpace
from rlcore.envs.batch import Batch, EnvironmentFault, RawObservation
from rlcore.envs.make import MAX_EPISODE_STEPS
from rlcore.envs.spaces import DIVERGED, choices
from rlcore.errors import NonFiniteError, RunError
from rlcore.policies.actors import ActionFunction, Actor, as_actor
from rlcore.policies.observer import Observer, PolicyInput
from rlcore.rollout.carry import EnvSnapshot, PartialEpisodes, replay
from rlcore.rollout.episodes import (
    BEST_FLAG,
    LENGTH,
    RETURN,
    WEIGHT,
    DrawContexts,
    Episodes,
    EpisodeTracker,
    ResetBatch,
    ResetQueue,
)
from rlcore.rollout.info_metrics import InfoAccumulator
from rlcore.rollout.scoring import LearnedReward, RewardBuffer
from rlcore.support.jit import kernel

MOST_DIVERGED = 0.25  # of the episodes; so many say more about the simulator than about the policy
_NO_NUMBERS = np.zeros((0, 0), np.float32)


class OutOfSteps(Exception):
    """The next step would pass the run's `max_steps`. Learners let this through."""


class Transition(NamedTuple):
    rewards: np.ndarray
    """What the learner should maximise."""
    terminated: np.ndarray
    truncated: np.ndarray
    reached: PolicyInput
    """Where the step led, before any reset: the true final observation of an episode that ended."""


@kernel
def tally(
    running: np.ndarray,
    inputs: np.ndarray,
    rewards: np.ndarray,
    success: np.ndarray,
    discount: float,
    totals: np.ndarray,
) -> int:
    """Add a step to a ledger's `totals`. Returns the first row with something that is not finite, or -1."""
    for row in range(len(running)):
        if running[row]:
            if not math.isfinite(rewards[row]):
                return row
            totals[row, RETURN] += totals[row, WEIGHT] * rewards[row]
            totals[row, LENGTH] += 1
            totals[row, WEIGHT] *= discount
            totals[row, BEST_FLAG] = np.fmax(totals[row, BEST_FLAG], success[row])
    return first_bad_row(running, inputs)


@kernel
def first_bad_row(running: np.ndarray, inputs: np.ndarray) -> int:
    for row in range(len(inputs)):
        for column in range(inputs.shape[1]):
            if running[row] and not math.isfinite(inputs[row, column]):
                return row
    return -1


class Collector:
    """Steps a batch for a learner. Call `start`, then `step` with actions for `view`."""

    view: PolicyInput
    seen: RawObservation
    """The environments' own observations, of which `view` is made."""
    reached: RawObservation
    """The same before the last step's resets."""

    def __init__(
        self,
        batch: Batch,
        observer: Observer,
        context_space: ContextSpace,
        draw: DrawContexts | None,
        rng: np.random.Generator,
        *,
        script: tuple[np.ndarray, np.ndarray] | None = None,
        discount: float = 1.0,
        step_limit: float = math.inf,
        learned_reward: LearnedReward | None = None,
        any_step_succeeds: bool = False,
        metrics: Sequence[str] | None = None,
    ) -> None:
        """In place of `draw`, a `script` gives each episode's physical values, which are not clipped, and its seed."""
        self.size, self.spaces = batch.size, observer.spaces
        self.steps = 0
        self.running = np.zeros(self.size, bool)
        """Rows in an episode. The others ignore their actions."""
        upcoming = ResetQueue(context_space, draw, rng, script)
        self.ledger = EpisodeTracker(
            self.size, len(context_space.names), upcoming, any_step_succeeds, InfoAccumulator(self.size, metrics)
        )
        self.episode_numbers = self.ledger.numbers
        """Which episode each row is playing, counted from the last `start`."""
        self.batch, self.observer, self._context_space = batch, observer, context_space
        self.discount, self._step_limit = discount, step_limit
        self._backlog = learned_reward and RewardBuffer(learned_reward, self.ledger, self.spaces.inputs)
        self._scores_later = False
        self._no_rows = np.zeros(self.size, bool)
        self._taken: list[np.ndarray] | None = None
        """Every step's actions, while the episodes could be carried into another iteration."""
        self.carried: tuple[PartialEpisodes, EnvSnapshot | None] | None = None
        """For `carry_on`: earlier episodes and, if the batch has not been touched since, where it stands in them."""
        self.actions = np.zeros(self.size)
        """The last step's."""
        self.divergence: RunError | None = None
        """Describes the first simulation that blew up. That only ends its own episode."""

    def start(
        self, episodes: float = math.inf, *, paired: bool = False, step_cap: int | None = None, recorded: bool = True
    ) -> None:
        """Abandon whatever is running and begin `episodes` new ones, as many at a time as there are rows.

        With `paired`, episodes 2k and 2k + 1 share their context and seed. `step_cap` truncates episodes.
        Those that are not `recorded` stay out of `episodes()`, and so away from the logs and the curriculum.
        """
        try:
            self.batch.halt()
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self._history = self.observer.blank_history(self.size)
        self.running[:], self._taken, self.carried = False, None, None
        self._quota, self._paired, self._step_cap = episodes, paired, step_cap
        self.ledger.offset, self._recorded = self.ledger.begun, recorded
        self._refill(np.arange(self.size))

    def carry_on(self) -> None:
        """As `start()`, but go on with the episodes that the last iteration left under way, and leave ours too."""
        carried, self.carried = self.carried, None
        if carried is None:
            self.start()
            self._taken = [] if self.batch.independent_rows else None
            return
        episodes, standing = carried
        ledger, rows = self.ledger, np.arange(self.size)
        ledger.begin(rows, ResetBatch(episodes.contexts, self._context_space.values(episodes.contexts), episodes.seeds))
        ledger.totals[:] = episodes.totals
        try:
            self.seen, self._history, running, ledger.info = standing or replay(
                self.batch, self.observer, episodes, ledger.values, ledger.info
            )
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self.view = self.observer.view(self.seen, self._history, self.ledger.values, self.ledger.totals[:, LENGTH] == 0)
        self._quota, self._paired, self._step_cap, self._recorded = math.inf, False, None, True
        self.running[:] = running
        self._taken = list(episodes.actions)
        self._refill(np.flatnonzero(~running))

    def under_way(self) -> tuple[PartialEpisodes, EnvSnapshot] | None:
        """What a later `carry_on` needs. None unless this one began with it, and is in the middle of episodes."""
        longest = int(self.ledger.totals[:, LENGTH].max())
        if self._taken is None or not (longest and self.running.all()):
            return None
        episodes = PartialEpisodes(
            self.ledger.contexts.copy(),
            self.ledger.seeds.copy(),
            self.ledger.totals.copy(),
            np.array(self._taken[-longest:]),
        )
        return episodes, EnvSnapshot(self.seen, self._history, self.running.copy(), self.ledger.info.under_way())

    def step(self, actions: np.ndarray) -> Transition:
        count = int(np.count_nonzero(self.running))
        if self.steps + count > self._step_limit:
            raise OutOfSteps
        self.steps += count
        self.actions = actions
        if self._taken is not None:
            self._taken.append(actions)
        try:
            seen, rewards, terminated, truncated, success, diverged, info = self.batch.step(actions)
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        if info:
            self.ledger.info.add(info, self.running if diverged is None else self.running & ~diverged)
        if self._step_cap:
            # The batch plays on in a row that was cut off, until its next reset.
            rewards, terminated = np.where(self.running, rewards, 0), terminated & self.running
            truncated = self.running & (truncated | (self.ledger.totals[:, LENGTH] + 1 >= self._step_cap))
        blended = rewards
        if self._backlog and count:
            step, blended = (self.seen.observations, actions, seen.observations, terminated, truncated), rewards.copy()
            self._backlog.add(step, self.running, blended)
        if self._history.size:
            self._history = self.observer.history_after(self.view, actions)
        self.seen = self.reached = seen
        self.view = reached = self.observer.view(seen, self._history, self.ledger.values, self._no_rows)
        if (row := tally(self.running, self._numbers(), rewards, success, self.discount, self.ledger.totals)) >= 0:
            raise self.non_finite("observation" if math.isfinite(rewards[row]) else "reward", row)
        if self._backlog and (self._backlog.is_full or not self._scores_later):
            self._settle()
        if reached.action_mask is not None:
            self._require_a_choice(reached.action_mask, self.running & ~terminated)

        ended = ((terminated | truncated) & self.running).nonzero()[0]
        if len(ended):
            if diverged is not None and diverged[ended].any():
                self._note_divergence(int(ended[diverged[ended].argmax()]))
            if self._recorded:
                self.ledger.close(ended, success, self._no_rows if diverged is None else diverged)
            self.running[ended] = False
            self._refill(ended)
        elif self.batch.max_episode_steps is None and self._quota < math.inf:
            self._require_an_end()
        return Transition(blended, terminated, truncated, reached)

    @contextmanager
    def scoring_later(self) -> Iterator[None]:
        """Within this, a reward net scores many steps at once. Their `rewards` are only right once it has ended."""
        self._scores_later = True
        try:
            yield
        except OutOfSteps:
            self._settle()
            raise
        finally:
            self._scores_later = False
        self._settle()

    def _settle(self) -> None:
        if self._backlog and (episode := self._backlog.settle()):
            where = self.whereabouts(*episode)
            raise NonFiniteError(
                f"A non-finite learned reward appeared, {where}. Validate the reward net there, or mend its source."
            )

    @property
    def can_be_bypassed(self) -> bool:
        """Whether a loop that is faster than `step` could do all that it does now. See `stand`."""
        plain = not (self._backlog or self._paired or self._step_cap) and self._recorded
        return plain and self._quota == math.inf and bool(self.running.all())

    def affordable(self, steps: int) -> int:
        """How many of so many steps of all rows lie within the limit."""
        return int(min(steps * self.size, self._step_limit - self.steps) // self.size)

    def stand(self, seen: RawObservation, history: np.ndarray, actions: Iterable[np.ndarray] | None) -> None:
        """Go on from where such a loop has left the batch and the ledger. Without its `actions`, nothing is carried."""
        self.seen = self.reached = seen
        self._history, ledger = history, self.ledger
        self.view = self.observer.view(seen, history, ledger.values, ledger.totals[:, LENGTH] == 0)
        if actions is None:
            self._taken = None
        elif self._taken is not None:
            self._taken.extend(actions)

    def finish(self, actor: Actor | ActionFunction, rng: np.random.Generator | None) -> None:
        """Play on until the episodes asked for have ended or, if endless, those under way."""
        if self.running.any() and self._quota == math.inf:
            self._quota, self._taken = 0, None
            if not self.ledger.totals[self.running, LENGTH].any():  # all rows have only just been reset
                self.running[:] = False
        with self.scoring_later():
            for _ in self.play(actor, rng):
                pass

    def play(self, actor: Actor | ActionFunction, rng: np.random.Generator | None) -> Iterator[Transition]:
        actor = as_actor(actor)
        state = actor.initial_state(self.size)
        while self.running.any():
            actions, state = actor.act(self.view, state, rng)
            yield self.step(actions)

    def episodes(self) -> Episodes:
        """Every episode finished so far, in the order in which they began."""
        return self.ledger.episodes()

    def require_few_divergences(self) -> None:
        if self.divergence and (share := self.episodes().diverged.sum() / self.ledger.begun) >= MOST_DIVERGED:
            raise NonFiniteError(f"{self.divergence} In all, {share:.0%} of the episodes did.")

    def _refill(self, rows: np.ndarray) -> None:
        ledger = self.ledger
        rows = rows[: int(min(max(self._quota - (ledger.begun - ledger.offset), 0), len(rows)))]
        if not len(rows):
            return
        ledger.begin(rows, ledger.take_pairs(len(rows)) if self._paired else ledger.upcoming.take(len(rows)))
        mask = np.zeros(self.size, bool)
        self.running[rows] = mask[rows] = True
        try:
            self.seen = self.batch.reset(mask, ledger.values, ledger.seeds)
        except EnvironmentFault as fault:
            raise self._blame(fault) from fault
        self.view = self.observer.view(self.seen, self._history, ledger.values, mask)
        if (row := first_bad_row(mask, self._numbers())) >= 0:
            raise self.non_finite("observation", row)
        if self.view.action_mask is not None:
            self._require_a_choice(self.view.action_mask, mask)

    def _note_divergence(self, row: int) -> None:
        error = self._blame(EnvironmentFault("The simulation diverged", row, non_finite=True))
        if str(error) == DIVERGED:  # the learner's fault, and not the simulation's
            raise error
        self.divergence = self.divergence or error

    def _require_an_end(self) -> None:
        """A policy may keep an episode going that random play soon ends."""
        lengths = self.ledger.totals[:, LENGTH] * self.running
        if lengths.max() > MAX_EPISODE_STEPS:
            what = f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps"
            raise RunError(f"{self._blame(EnvironmentFault(what, int(lengths.argmax())))} Set env.max_episode_steps.")

    def _require_a_choice(self, action_mask: np.ndarray, rows: np.ndarray) -> None:
        counts = choices(self.spaces.action)
        stuck = rows & ~np.logical_or.reduceat(action_mask, counts.cumsum() - counts, axis=1).all(1)
        if stuck.any():
            what = "The action mask allows nothing although the episode has not terminated"
            raise self._blame(EnvironmentFault(what, int(stuck.argmax())))

    def _numbers(self) -> np.ndarray:
        return _NO_NUMBERS if self.spaces.text else self.view.inputs

    def non_finite(self, what: str, row: int) -> RunError:
        return self._blame(EnvironmentFault(f"A non-finite {what} appeared", row, non_finite=True))

    def _blame(self, fault: EnvironmentFault) -> RunError:
        if self.actions.dtype.kind == "f" and not np.isfinite(self.actions[fault.row]).all():
            return NonFiniteError(DIVERGED)
        message = f"{fault.what}, {self.whereabouts(self.ledger.values[fault.row], self.ledger.seeds[fault.row])}."
        if fault.non_finite:
            return NonFiniteError(f"{message} Narrow the parameters' bounds, or mend its source.")
        return RunError(message)

    def whereabouts(self, values: np.ndarray, seed: int) -> str:
        return f"in the context {self._context_space.describe(values)} (episode seed {seed})"
