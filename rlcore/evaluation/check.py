"""Trying a config out before a run is spent on it.

Reading a value back proves nothing, so each parameter must change a trajectory that is
otherwise the same: same seeds, same actions.
"""

import logging
import math
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlcore.config import RunConfig
from rlcore.envs.build import make_batch
from rlcore.envs.families import family_of
from rlcore.envs.make import make_env
from rlcore.envs.observer import Observer, Spaces
from rlcore.errors import InputError, NonFiniteError, RunError
from rlcore.evaluation.reward_validation import Validation, validate_reward
from rlcore.evaluation.rollouts import close_environments, collecting, learned_reward_options, random_actor
from rlcore.learners.base import KINDS
from rlcore.plugins import import_object
from rlcore.seeds import stage_rng
from rlcore.state import RunFolder, load_learner

ROWS = 4
GLANCE, SEARCH = 100, 2000  # steps of each row: for every value, and for those that seem to do nothing
RANDOM_EPISODES = 20
ENDLESS = 20_000  # steps of random play after which an episode without a time limit counts as endless

log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Finding:
    name: str
    nominal: float
    low: float
    high: float
    result: str


@dataclass(frozen=True)
class Checked:
    config: RunConfig
    """With the nominal values filled in."""
    spaces: Spaces
    findings: list[Finding]
    random_return: float
    """Under the start distribution, discounted as the curriculum's bound is."""
    reward_validation: Validation | None
    warm_start: Path | None
    """The checkpoint to begin from."""


def check(config: RunConfig) -> Checked:
    """Raises InputError, naming the setting, unless the config and every parameter work."""
    try:
        config, spaces = resolve(config)
        config.new_curriculum()
        _require_fitting_learner(config, spaces)
        warm_start = _find_warm_start(config, spaces)
        findings = _check_parameters(config)
        validation = validate_reward(config) if config.reward else None
        if validation and validation.failures:
            raise InputError(f"reward.path: {validation.net} cannot be trained under. {validation.verdict()[0]}")
        return Checked(config, spaces, findings, random_return(config, spaces), validation, warm_start)
    finally:
        close_environments()


def resolve(config: RunConfig) -> tuple[RunConfig, Spaces]:
    """Ask the environment for its nominal values and its spaces."""
    with closing(make_batch(config.env, config.parameters, 1)) as batch:
        config = config.with_nominal(batch.nominal)
        return config, Observer(config.observation, batch.observation_space, batch.action_space, config.space()).spaces


class Prober:
    """Plays the same random actions from the same seeds, at any values of the parameters."""

    def __init__(self, config: RunConfig) -> None:
        self.config, self.space = config, config.space()
        self.base = self.space.base()
        self._base_traces: dict[int, list[np.ndarray]] = {}

    def differs(self, values: np.ndarray, steps: int) -> bool:
        """Whether `values` give another trajectory than the base does."""
        pairs = zip(self.base_trace(steps), self.trace(values, steps), strict=True)
        return not all(np.array_equal(first, second) for first, second in pairs)

    def base_trace(self, steps: int) -> list[np.ndarray]:
        if steps not in self._base_traces:
            self._base_traces[steps] = self.trace(self.base, steps)
        return self._base_traces[steps]

    def trace(self, values: np.ndarray, steps: int) -> list[np.ndarray]:
        try:
            return self._play(values, steps)
        except NonFiniteError:
            raise
        except RunError:  # a crash that does not repeat says nothing about these values
            return self._play(values, steps)

    def _play(self, values: np.ndarray, steps: int) -> list[np.ndarray]:
        trace = []
        world, actions = stage_rng(0, "check").spawn(2)
        script = np.tile(values, (ROWS * (steps + 1), 1)), world.integers(2**31, size=ROWS * (steps + 1))
        with collecting(self.config, ROWS, None, world, script=script) as collector:
            actor = random_actor(collector.spaces, actions, hold=0.9)
            collector.start()
            for _ in range(steps):
                *result, reached = collector.step(actor(collector.view, None))
                # Only the observation itself: parameters that the policy is shown differ in any case.
                width = None if self.config.observation.parameters != "both" else -len(values)
                trace += [*result, reached.inputs[..., :width]]
        return trace


def _check_parameters(config: RunConfig) -> list[Finding]:
    prober = Prober(config)
    space, (lows, highs) = prober.space, prober.space.extent()
    repeatable = not prober.differs(prober.base, GLANCE)
    if not repeatable:
        log.warning(
            "The environment does not repeat itself from the same seed, so its parameters cannot be shown to "
            "work and a resumed run will differ. Draw its randomness from `self.np_random`."
        )
    findings = []
    for index, (name, parameter) in enumerate(config.parameters.items()):
        base, dead = prober.base[index], []
        for end in (lows[index], highs[index]):
            values = np.where(np.arange(len(lows)) == index, end, prober.base)
            try:
                works = math.isclose(end, base) or prober.differs(values, GLANCE)
                if parameter.check and not (works or prober.differs(values, SEARCH)):
                    dead.append(end)
            except RunError as error:
                raise InputError(f"parameters.{name}: its extreme {end:g} does not work. {error}") from error
        if dead:
            raise InputError(_dead_message(config, name, base, dead))
        result = "waived" if not parameter.check else "works" if repeatable else "finite, but unproven"
        findings.append(Finding(name, space.nominal[index], lows[index], highs[index], result))
    for corner in (lows, highs) if len(lows) > 1 else ():
        try:
            prober.trace(corner, GLANCE)
        except RunError as error:
            raise InputError(f"parameters: their extremes do not work together. {error}") from error
    return findings


def _dead_message(config: RunConfig, name: str, base: float, dead: list[float]) -> str:
    with closing(make_env(config.env)) as env:
        hint = family_of(env).hints.get(config.parameters[name].path or name)
    return (
        f"parameters.{name}: it has no effect. Trajectories at {' and '.join(f'{end:g}' for end in dead)} are "
        f"the same as at {base:g}. "
        + (hint or "If the environment derives other values from it, use a `setter` that updates them too.")
        + " If it only matters in states that random play never reaches, add `check: false`."
    )


def random_return(config: RunConfig, spaces: Spaces) -> float:
    """Of whichever reward paces the curriculum."""
    learned = config.reward if config.reward and config.reward.paces == "learned" else None
    options = learned_reward_options(config, learned.path, spaces) if learned else {}
    space = config.space()
    mean, chol = space.gaussian("start")
    world, actions = stage_rng(0, "random").spawn(2)

    def draw(count: int, rng: np.random.Generator) -> np.ndarray:
        return space.draw(mean, chol, count, rng)

    with collecting(config, ROWS, draw, world, discount=config.curriculum.discount, **options) as collector:
        actor, since_an_end, self_truncates = random_actor(collector.spaces, actions), 0, False
        collector.start(RANDOM_EPISODES)
        while collector.running.any():
            step = collector.step(actor(collector.view, None))
            self_truncates |= bool(step.truncated.any())
            since_an_end = 0 if (step.terminated | step.truncated).any() else since_an_end + 1
            if since_an_end > ENDLESS and collector.batch.max_episode_steps is None:
                raise InputError(f"env: no episode ended within {ENDLESS:,} steps. Set env.max_episode_steps.")
        episodes = collector.episodes()
        if collector.batch.max_episode_steps is None and not self_truncates:
            log.warning(
                "The environment has no time limit. If a policy could go on for ever, set env.max_episode_steps."
            )
    if getattr(config.curriculum, "success", None) == "flag" and np.isnan(episodes.successes).all():
        log.warning("No random episode reported info['is_success'], which curriculum.success: flag needs.")
    return float(np.mean(episodes.learned_returns if learned else episodes.returns))


def _require_fitting_learner(config: RunConfig, spaces: Spaces) -> None:
    if need := config.learner_class().misfit(spaces):
        fitting = [kind for kind, reference in KINDS.items() if not import_object(reference).misfit(spaces)]
        raise InputError(
            f"learner.kind: {config.learner.kind} {need}, but this environment has observations "
            f"{type(spaces.observation).__name__} and actions {spaces.action}. "
            + (f"These fit: {', '.join(fitting)}." if fitting else "No built-in learner fits.")
        )
    try:
        config.learner_class()(config.learner, spaces, stage_rng(config.seed, "check"))
    except MemoryError as error:
        raise InputError(f"learner: too large for this machine ({error}). Shrink its networks or memory.") from error


def _find_warm_start(config: RunConfig, spaces: Spaces) -> Path | None:
    if config.warm_start is None:
        return None
    try:
        earlier = RunFolder(config.warm_start)
        kind, (checkpoint, _) = earlier.manifest["config"]["learner"]["kind"], earlier.journal.latest()
        if checkpoint is None or kind != config.learner.kind:
            raise InputError(f"{earlier.path} has no checkpoint of a {config.learner.kind} learner.")
        load_learner(config, spaces, checkpoint)
    except InputError as error:
        raise InputError(f"warm_start: {error}") from error
    return checkpoint
