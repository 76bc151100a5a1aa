"""Tries out a config with short episodes, so that mistakes are found before a training run is spent on them."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.parameters import Correlations
from rlcore.curricula.auto_bound import RANDOM_EPISODES
from rlcore.envs.build import make_batch
from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError, ParameterProblems, Problems, RunError
from rlcore.evaluation.reward_validation import Validation, validate_reward
from rlcore.learners.base import KINDS
from rlcore.policies.actors import RandomActor
from rlcore.policies.observer import Observer, Spaces
from rlcore.rollout.info_metrics import matches
from rlcore.rollout.simulator import Simulator
from rlcore.support.own_modules import make_importable
from rlcore.support.plugins import import_object
from rlcore.support.seeds import stage_rng
from rlcore.support.tensor_file import Arrays
from rlcore.training.checks.constants import check_constants
from rlcore.training.checks.contract import check_backend
from rlcore.training.checks.parameters import Finding, check_parameters
from rlcore.training.checks.probing import ENVS
from rlcore.training.checks.warm_start import adopt_warm_start
from rlcore.training.checks.warp import check_warp
from rlcore.training.checks.wrappers import check_wrappers, require_fixed_wrappers
from rlcore.training.ranks.leader import require_divisible

ENDLESS = 20_000  # steps of random play after which an episode without a time limit counts as endless

log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Checked:
    """What `check` found out about a config that works."""

    config: RunConfig
    """The config, with nominal values and the defaults that depend on the environment filled in."""
    spaces: Spaces
    """The environment's observation and action spaces, and the inputs that the networks get."""
    findings: list[Finding]
    """The result of testing each randomized or constant parameter."""
    random_return: float
    """A random policy's mean return under the start distribution, discounted by `curriculum.discount`."""
    reward_validation: Validation | None
    """The validation of the config's reward net, if it has one."""
    warm_start: Arrays | None
    """The saved learner that training starts from, if the config has a `warm_start`."""


def check(config: RunConfig, *, continues_a_study: bool = False) -> Checked:
    """Build the config's environment, curriculum and learner, and test that every parameter has an effect.

    Raises an `InputError` that names every setting that is wrong.

    `continues_a_study` marks a run of a study stored in an earlier format. Only such a run may use
    `env.unchecked_wrappers` to keep wrappers that have running statistics.
    """
    problems: list[str] = []
    config, spaces = _resolve_what_binds(config, problems)
    warm_start, findings = None, []
    if not problems:  # the curriculum and the learner may refer to a parameter that was just dropped
        with _gathering(problems):
            config.new_curriculum()
            config.context_space().gaussian("target")
        with _gathering(problems):
            _require_fitting_learner(config, spaces)
            require_divisible(config)
            check_warp(config)
            config, warm_start = adopt_warm_start(config, spaces)
    spaces = Observer(
        config.observation, spaces.observation, spaces.action, config.context_space(), spaces.critic
    ).spaces
    with _gathering(problems):
        check_wrappers(config)
        if config.env.unchecked_wrappers and not continues_a_study:
            require_fixed_wrappers(config)
    if ":" in config.env.backend:
        check_backend(config)  # raises at once, since a broken backend would spoil the checks below
    with config.simulator() as simulator:
        with _gathering(problems):
            findings = check_parameters(config, simulator)
        with _gathering(problems):
            findings += check_constants(config)
        if problems:
            raise Problems(*dict.fromkeys(problems))
        validation = validate_reward(config) if config.reward else None
        if validation and validation.failures:
            raise InputError(f"reward.path: {validation.net} cannot be trained under. {validation.verdict()[0]}")
        return Checked(config, spaces, findings, random_return(config, simulator, spaces), validation, warm_start)


@contextmanager
def _gathering(problems: list[str]) -> Iterator[None]:
    """Append the messages of an `InputError` in the block to `problems`, instead of raising it."""
    try:
        yield
    except InputError as error:
        problems += error.args if isinstance(error, Problems) else [str(error)]
    except RunError:
        if not problems:  # otherwise, an earlier problem is probably the cause
            raise


def _resolve_what_binds(config: RunConfig, problems: list[str]) -> tuple[RunConfig, Spaces]:
    """Call `resolve`, dropping the parameters that cannot be set, so that the others can still be tested.

    The messages about the dropped parameters are appended to `problems`.
    """
    make_importable(config.folder)
    while True:
        try:
            config = config.with_each_expanded()
            return resolve(config)
        except ParameterProblems as error:
            problems += error.args
            rest = {name: parameter for name, parameter in config.parameters.items() if name not in error.names}
            config = config.with_parameters(rest).with_derived(correlations=Correlations(), target=None)
            constants = {name: x for name, x in config.env.constants.items() if name not in error.names}
            config = config.with_derived(env=config.env.with_constants(constants))
            if not (rest or constants):
                raise Problems(*problems) from None


def resolve(config: RunConfig) -> tuple[RunConfig, Spaces]:
    """Build one environment, and return the config completed from it together with the environment's spaces.

    The completed config has `each` expanded, and has the nominal values and the environment-dependent defaults filled
    in.
    """
    make_importable(config.folder)
    config = config.with_each_expanded()
    with closing(make_batch(config.env, config.parameters, 1)) as batch:
        config = config.with_nominal(batch.nominal).with_target_checksum().with_defaults_for(batch)
        return config, Observer(
            config.observation, batch.observation_space, batch.action_space, config.context_space(), batch.critic_space
        ).spaces


def random_return(config: RunConfig, simulator: Simulator, spaces: Spaces) -> float:
    """Return a random policy's mean return under the start distribution, discounted by `curriculum.discount`.

    The learned reward is used if `reward.paces` is `learned`. Raises `InputError` if episodes never end.
    """
    reward, space = config.reward, simulator.context_space
    learned = reward.load(reward.path, spaces) if reward and reward.paces == "learned" else None
    world, actions = stage_rng(0, "random").spawn(2)

    discount = config.curriculum.discount
    with simulator.collector(ENVS, space.draw_start, world, discount=discount, learned_reward=learned) as collector:
        actor, since_an_end, self_truncates = RandomActor(ActionMap(spaces.action)), 0, False
        collector.start(RANDOM_EPISODES)
        while collector.running.any():
            step = collector.step(actor.act(collector.view, None, actions)[0])
            self_truncates |= bool(step.truncated.any())
            since_an_end = 0 if (step.terminated | step.truncated).any() else since_an_end + 1
            if since_an_end > ENDLESS and collector.batch.max_episode_steps is None:
                raise InputError(f"env: no episode ended within {ENDLESS:,} steps. Set env.max_episode_steps.")
        episodes = collector.episodes()
        if collector.batch.max_episode_steps is None and not self_truncates:
            log.warning(
                "The environment has no time limit. If a policy could go on for ever, set env.max_episode_steps."
            )
        names = collector.tracker.info.names
    for pattern in config.metrics or ():
        if not any(matches(name, pattern) for name in names):
            log.warning("metrics: no number in `info` matched '%s' in random play.", pattern)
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
        config.learner_class()(config.learner.with_variables(), spaces, stage_rng(config.seed, "check"))
    except MemoryError as error:
        raise InputError(f"learner: too large for this machine ({error}). Shrink its networks or memory.") from error
