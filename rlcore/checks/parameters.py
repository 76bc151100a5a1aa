"""Showing that each parameter works.

Reading a value back proves nothing, so each parameter must change a trajectory that is
otherwise the same: same seeds, same actions.
"""

import logging
import math
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rlcore.checks.probing import GLANCE, ROWS, SEARCH, Prober
from rlcore.checks.read_outs import leaves_a_trace
from rlcore.config import RunConfig
from rlcore.contexts.screening import MANY
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.build import own_parameters
from rlcore.envs.physics.knobs import is_in_whole_numbers
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.errors import InputError, ParameterProblems, RunError
from rlcore.rollout.simulator import Simulator

MOST_NAMED = 5
MOST_TRIED = 32  # of one parameter's matches, one at a time; all are tried together

log = logging.getLogger("rlcore")


@dataclass(frozen=True)
class Finding:
    """About one parameter, or about all that `each` made of one."""

    name: str
    nominal: float
    low: float
    high: float
    result: str


class _Examiner:
    def __init__(self, config: RunConfig, simulator: Simulator) -> None:
        self.config, self.prober, self.names = config, Prober(simulator), list(config.parameters)
        self.own = own_parameters(config.env, config.parameters)
        self.ends = np.array(simulator.context_space.extent())
        self.member = RandomizedEnv(config.env, self.own) if has_single_env(config.env) else None
        self.repeatable = False
        self.exposed: list[str] = []

    def close(self) -> None:
        if self.member:
            self.member.env.close()

    def examine(self, name: str, columns: list[int]) -> str:
        """The result for a parameter or a group. Raises InputError."""
        parameter, adapter = self.config.parameters[self.names[columns[0]]], self.member and self.member.adapter
        path = parameter.path or self.names[columns[0]]
        if adapter and not parameter.setter:
            if objection := adapter.objection(path):
                raise InputError(objection)
            if caution := adapter.caution(path):
                log.warning("parameters.%s: %s", name, caution)
        is_whole = parameter.integer or (parameter.values and not np.any(parameter.choices % 1))
        if self.member and not (parameter.setter or is_whole) and is_in_whole_numbers(self.member.env, path):
            raise InputError(
                "its array holds integers, and would cut off fractions. Make it one of floats, or add `integer: true`."
            )
        dead = {column: self._dead_ends(column, GLANCE) for column in columns[:: math.ceil(len(columns) / MOST_TRIED)]}
        if not parameter.check:
            return "waived"
        # One match that works is enough: a wildcard may cover a body that never touches anything.
        if all(dead.values()) and (still := self._dead_ends(columns[0], SEARCH)) and not self._work_together(columns):
            raise InputError(
                f"it has no effect. Trajectories at {' and '.join(f'{end:g}' for end in still)} are "
                f"the same as at {self.prober.base[columns[0]]:g}. "
                + (
                    (adapter and adapter.hints.get(path))
                    or "If the environment derives other values from it, use a `setter` that updates them too."
                )
                + " If it only matters in states that random play never reaches, add `check: false`."
            )
        if not self.repeatable:
            return "finite, but unproven"
        if self.names[columns[0]] in self.own:
            if self._only_a_read_out(columns[0], path):
                log.warning(
                    "parameters.%s changes what is observed, but no motion, reward or ending. That is right for a "
                    "sensor. Otherwise the environment has cached values derived from it: use a `setter` that updates "
                    "them too.",
                    name,
                )
                return "changes only a read-out"
            if self._is_exposed(columns, path):
                self.exposed.append(name)
        working = sum(not ends for ends in dead.values())
        tried = f"{len(dead)} matches" if len(dead) == len(columns) else f"{len(dead)} tried, of {len(columns)} matches"
        return "works" if len(columns) == 1 else f"works ({working or 'some'} of {tried})"

    def _trials(self, columns: list[int]) -> list[np.ndarray]:
        """The base with these columns at their low ends, and at their high ends."""
        trials = [self.prober.base.copy() for _ in self.ends]
        for values, ends in zip(trials, self.ends, strict=True):
            values[columns] = ends[columns]
        return [values for values in trials if not all(map(math.isclose, values[columns], self.prober.base[columns]))]

    def _dead_ends(self, column: int, steps: int) -> list[float]:
        hurried, dead = steps == SEARCH or len(self.names) > MANY, []
        for values in self._trials([column]):
            try:
                dead += [] if self.prober.differs(values, steps, hurried=hurried) else [values[column]]
            except RunError as error:
                raise InputError(f"its extreme {values[column]:g} does not work. {error}") from error
        return dead

    def _work_together(self, columns: list[int]) -> bool:
        return len(columns) > 1 and all(self.prober.differs(x, SEARCH, hurried=True) for x in self._trials(columns))

    def _only_a_read_out(self, column: int, path: str) -> bool:
        if not self.member or self.member.adapter.is_physical(path) or self.prober.reads_text:
            return False
        trials = self._trials([column])
        return not any(leaves_a_trace(self.config, self.own, self.prober.base, x) for x in trials) and not any(
            map(self.prober.changes_the_task, trials)
        )

    def _is_exposed(self, columns: list[int], path: str) -> bool:
        if self.config.observation.parameters == "both" or self.prober.reads_text:
            return False
        meant = self.member and self.member.adapter.is_meant_to_show(path)
        return not meant and any(map(self.prober.shows_at_once, self._trials(columns)))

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
        """Seconds become steps once, at the nominal length."""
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

    def shared(self) -> list[str]:
        """Environments in one process must not share what a parameter sets."""
        prober, workers = self.prober, self.config.env.workers
        if not (self.repeatable and prober.independent_rows):
            return []
        if ROWS <= workers < max(self.config.learner.envs, prober.simulator.width):
            prober = Prober(prober.simulator, workers + 1, anew=prober.anew)  # so that the first row has a neighbour
        (lows, highs), base = self.ends, prober.base
        if prober.leaks(base, reseeded=True):
            log.warning("Environments share their randomness, so episodes affect each other. Use `self.np_random`.")
            return []
        far = np.where(highs - base > base - lows, highs, lows)

        def among(columns: list[int]) -> list[str]:
            if len(self.names) > MANY or len(columns) == 1:
                chosen = np.isin(np.arange(len(base)), columns)
                if not prober.leaks(np.where(chosen, far, base)):
                    return []
            half = len(columns) // 2
            return among(columns[:half]) + among(columns[half:]) if half else [self.names[columns[0]]]

        suspects = [column for column, name in enumerate(self.names) if name in self.own and self.own[name].check]
        return among(suspects) if suspects else []


def check_parameters(config: RunConfig, simulator: Simulator) -> list[Finding]:
    groups: dict[str, list[int]] = {}
    for column, (name, parameter) in enumerate(config.parameters.items()):
        groups.setdefault(parameter.match_of or name, []).append(column)
    findings, problems, nominal = [], {}, simulator.context_space.nominal
    with closing(_Examiner(config, simulator)) as examiner:
        examiner.repeatable, (lows, highs) = examiner.prober.repeats(), examiner.ends
        for name, columns in groups.items():
            try:
                result = examiner.examine(name, columns)
                findings.append(Finding(name, np.median(nominal[columns]), lows[columns[0]], highs[columns[0]], result))
            except InputError as error:
                problems[name] = str(error)
        try:
            examiner.require_extremes_together()
            examiner.require_steps_of_one_length()
            sharing = examiner.shared()
        except (InputError, RunError):
            ParameterProblems.raise_any(problems)  # one of which explains it
            raise
        examiner.warn_of_exposure()
    cause = (
        "setting it in one environment changes the others, so they share it: as a "
        "global, a class's object or a default argument. Give each its own copy in `__init__`."
    )
    ParameterProblems.raise_any(problems | dict.fromkeys(sharing, cause))
    return findings
