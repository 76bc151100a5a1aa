"""Tests each randomized parameter before training: it must keep the simulation finite, and have an effect."""

import logging
import math
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.screening import MANY
from rlcore.envs.physics.setters import is_in_whole_numbers
from rlcore.errors import InputError, ParameterProblems, RunError
from rlcore.rollout.simulator import Simulator
from rlcore.training.checks.evidence import SHARED, Evidence, parameter_groups
from rlcore.training.checks.probing import GLANCE, Prober

MOST_NAMED = 5
MOST_TRIED = 32  # the most matches of one `each` parameter that are tested singly; all are tested together

log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Finding:
    """The outcome of testing one parameter, as a row of the table that `rlcore check` prints.

    The parameters that `each: true` expanded from one entry share a finding. `nominal`, `low` and `high` are physical
    values, and `result` is a phrase such as `works`.
    """

    name: str
    nominal: float
    low: float
    high: float
    result: str


class _Examiner:
    """Runs the tests that training needs beyond those of `Evidence`, and collects their warnings."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.config, self.prober = evidence, evidence.config, evidence.prober
        self.names, self.own, self.ends, self.member = evidence.names, evidence.own, evidence.ends, evidence.member
        self.exposed: list[str] = []

    def examine(self, name: str, columns: list[int]) -> str:
        """Test the parameter or `each` group `name`, and return `Finding.result`. Raises `InputError` if it fails."""
        parameter, adapter = self.config.parameters[self.names[columns[0]]], self.member and self.member.adapter
        path = parameter.path or self.names[columns[0]]
        if adapter and not parameter.setter:
            if objection := adapter.objection(path):
                raise InputError(objection)
            if warning := adapter.warning(path):
                log.warning("parameters.%s: %s", name, warning)
        is_whole = parameter.integer or (parameter.values and not np.any(parameter.choices % 1))
        if self.member and not (parameter.setter or is_whole) and is_in_whole_numbers(self.member.env, path):
            raise InputError(
                "its array holds integers, and would cut off fractions. Make it one of floats, or add `integer: true`."
            )
        acting = [self._acts_at_once(column) for column in columns[:: math.ceil(len(columns) / MOST_TRIED)]]
        if not parameter.check:
            return "waived"
        # One match that works is enough: a wildcard may cover a body that never touches anything.
        if not any(acting):
            try:
                self.evidence.require_effect(columns)
            except RunError as error:
                raise InputError(f"its range does not work. {error}") from error
        self.evidence.require_more_than_a_read_out(columns[0])
        if self.prober.repeatable and self.names[columns[0]] in self.own and self._is_exposed(columns, path):
            self.exposed.append(name)
        tried = f"{len(acting)} matches"
        if len(acting) < len(columns):
            tried = f"{len(acting)} tried, of {len(columns)} matches"
        return "works" if len(columns) == 1 else f"works ({sum(acting) or 'some'} of {tried})"

    def _acts_at_once(self, column: int) -> bool:
        """Return whether a short, exact comparison shows an effect at both ends of one parameter's range.

        Raises `InputError` if either end crashes the simulator.
        """
        shown = []
        for values in self.evidence.trials([column]):
            try:
                if len(self.names) <= MANY:
                    self.prober.trace(values, GLANCE)
                shown.append(self.prober.repeatable and self.prober.shows_effect(values, GLANCE))
            except RunError as error:
                raise InputError(f"its extreme {values[column]:g} does not work. {error}") from error
        return all(shown)

    def _is_exposed(self, columns: list[int], path: str) -> bool:
        """Return whether an episode's first observation reveals this parameter, although it is meant to be hidden."""
        if self.config.observation.parameters == "both" or self.prober.reads_text:
            return False
        is_sensor = self.config.parameters[self.names[columns[0]]].check == "sensor"
        meant = is_sensor or (self.member and self.member.adapter.is_meant_to_show(path))
        return not meant and any(map(self.prober.shows_at_once, self.evidence.trials(columns)))

    def warn_of_exposure(self) -> None:
        if self.exposed:
            log.warning(
                "The first observation of an episode already depends on %s, so that is not hidden from the policy. "
                "Make sure that the real system can measure the same. %s",
                ", ".join(self.exposed[:MOST_NAMED]) + ", ..." * (len(self.exposed) > MOST_NAMED),
                self.member.adapter.exposure_hint() if self.member else "",
            )

    def require_extremes_together(self) -> None:
        for corner in self.ends if len(self.names) > 1 else ():
            try:
                self.prober.trace(corner, GLANCE)
            except RunError as error:
                raise InputError(f"parameters: their extremes do not work together. {error}") from error

    def require_steps_of_one_length(self) -> None:
        """Raise `InputError` if a delay is given in seconds while another parameter changes the duration of a step.

        Seconds are converted to steps only once, at the nominal duration.
        """
        timed = [name for name, parameter in self.config.parameters.items() if parameter.unit == "seconds"]
        if not (timed and self.member):
            return
        lengths = set()
        for corner in self.ends:
            self.member.reset(corner[[self.names.index(name) for name in self.own]].tolist(), 0)
            lengths.add(self.member.adapter.step_seconds())
        if len(lengths) > 1:
            raise InputError(
                f"parameters.{timed[0]}: it is in seconds, but another parameter changes how long a step takes. "
                "Give it in steps."
            )

    def warn_of_unrepeatable_episodes(self) -> None:
        if not self.prober.repeatable:
            log.warning(
                "The environment does not repeat itself from the same seed, so a resumed run or a replayed episode "
                "will differ. It draws randomness outside `self.np_random`."
            )
        elif self.prober.anew:
            log.warning("The environment keeps state past a reset, so a resumed run will differ from an unbroken one.")


def check_parameters(config: RunConfig, simulator: Simulator) -> list[Finding]:
    """Test every randomized parameter of `config` on `simulator`, and return a finding for each.

    Raises `ParameterProblems` for those that crash the simulator, have no effect, or are shared between environments.
    """
    findings, problems, nominal = [], {}, simulator.context_space.nominal
    with closing(Evidence(config, Prober(simulator))) as evidence:
        examiner, (lows, highs) = _Examiner(evidence), evidence.ends
        for name, columns in parameter_groups(config).items():
            try:
                result = examiner.examine(name, columns)
                findings.append(Finding(name, np.median(nominal[columns]), lows[columns[0]], highs[columns[0]], result))
            except InputError as error:
                problems[name] = str(error)
        try:
            examiner.require_extremes_together()
            examiner.require_steps_of_one_length()
            sharing = evidence.shared()
        except (InputError, RunError):
            ParameterProblems.raise_any(problems)  # a parameter's own problem probably explains this error
            raise
        examiner.warn_of_exposure()
        examiner.warn_of_unrepeatable_episodes()
    ParameterProblems.raise_any(problems | dict.fromkeys(sharing, SHARED))
    return findings
