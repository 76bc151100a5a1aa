"""Tests whether the simulator obeys each parameter.

Training, evaluation and `Randomized` all use these tests.

Reading a value back would prove nothing, so each parameter must change a trajectory that is otherwise the same.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.screening import MANY
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.build import make_batch, own_parameters
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.errors import InputError, ParameterProblems, RunError
from rlcore.policies.actors import Actor
from rlcore.rollout.simulator import Simulator
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import load_policy
from rlcore.support.seeds import stage_rng
from rlcore.support.threads import limited_threads
from rlcore.training.checks.probing import ENVS, GLANCE, SEARCH, Prober
from rlcore.training.checks.read_outs import STEPS, leaves_a_trace, moves_the_state

TARGET_DRAWS = 256
SHARED = (
    "setting it in one environment changes the others, so they share it: as a "
    "global, a class's object or a default argument. Give each its own copy in `__init__`."
)
_USE_A_SETTER = "If the environment derives other values from it, use a `setter` that updates them too."

log = logging.getLogger("rlcore")


def parameter_groups(config: RunConfig) -> dict[str, list[int]]:
    """Return the column indices of each parameter in the config, by name.

    The parameters that `each: true` expanded from one entry form one group, under that entry's name.
    """
    groups: dict[str, list[int]] = {}
    for column, (name, parameter) in enumerate(config.parameters.items()):
        groups.setdefault(parameter.match_of or name, []).append(column)
    return groups


class Evidence:
    """Tests whether a simulator obeys the config's parameters, by comparing trajectories at different values.

    Methods take a parameter's *columns*, which are its indices in the vector of parameter values. The *base* is the
    vector that the prober compares with, normally the nominal values. Call `close` when done.
    """

    def __init__(self, config: RunConfig, prober: Prober, load_policy: Callable[[], Actor] | None = None) -> None:
        """Test through `prober`. `load_policy` is called only if a parameter shows no effect under random actions."""
        self.config, self.prober, self.names = config, prober, list(config.parameters)
        self.own = own_parameters(config.env, config.parameters)
        self.ends = np.array(prober.context_space.extent())
        self._load_policy = load_policy
        prober.repeats()

    @cached_property
    def member(self) -> RandomizedEnv | None:
        """A single environment whose adapter is consulted about parameter paths, or None if the backend has none."""
        return RandomizedEnv(self.config.env, self.own) if has_single_env(self.config.env) else None

    def close(self) -> None:
        if member := vars(self).get("member"):
            member.env.close()

    def trials(self, columns: list[int]) -> list[np.ndarray]:
        """Return the physical values to test: the base with these columns at their low ends, and at their high ends.

        Each has shape (parameters,). One that equals the base is left out.
        """
        base = self.prober.base
        trials = [np.where(np.isin(np.arange(len(base)), columns), ends, base) for ends in self.ends]
        return [values for values in trials if not all(map(math.isclose, values[columns], base[columns]))]

    def require_effect(self, columns: list[int]) -> None:
        """Raise `InputError` unless the parameter in `columns` changes a trajectory at both ends of its range."""
        dead = {values[columns[0]]: values[columns] for values in self.trials(columns)}
        for prober, steps in self._attempts(columns):
            for end, ends in list(dead.items()):
                # Changing all matches at once may cancel out if only their ratio matters, so also try just one.
                for count in sorted({len(columns), 1}, reverse=True):
                    values = prober.base.copy()
                    values[..., columns[:count]] = ends[:count]
                    if end in dead and prober.shows_effect(values, steps):
                        del dead[end]
            if not dead or (steps == GLANCE and self.prober.tolerant and self._moves_unseen(columns)):
                return
        if prober.base_error:
            raise RunError(f"{prober.base_error} Until then, {self.names[columns[0]]} had shown no effect.")
        ends_shown, base = " and ".join(f"{end:g}" for end in dead), self.prober.base[columns[0]]
        hint = (self.member and self.member.adapter.hints.get(self._path(columns[0]))) or _USE_A_SETTER
        players = "neither random play nor the policy" if self._load_policy else "no random play"
        if self.prober.repeatable and prober.repeatable:
            raise InputError(
                f"it has no effect. Trajectories at {ends_shown} are the same as at {base:g}. {hint} "
                f"If it only matters in states that {players} reaches, add `check: false`."
            )
        raise InputError(
            f"it has no effect that can be measured. Trajectories at {ends_shown} differ from those at {base:g} no "
            f"more than by chance, and they do not repeat from a seed. {hint} For an exact test, draw all randomness "
            "from `self.np_random`. If you know that it acts, add `check: false`."
        )

    def _moves_unseen(self, columns: list[int]) -> bool:
        """Return whether a MuJoCo parameter changes the simulation's state, even if no observation or reward shows it.

        An example is the damping of a joint that the task ignores. Such a parameter is useless in training, but it is
        obeyed.
        """
        member, own = self.member, [name in self.own for name in self.names]
        if not (member and member.adapter.is_physical(self._path(columns[0]))):
            return False
        return all(moves_the_state(member, self.prober.base[own], values[own]) for values in self.trials(columns))

    def _attempts(self, columns: list[int]) -> Iterator[tuple[Prober, int]]:
        """Yield (prober, steps) pairs with which to look for an effect, from the cheapest to the most thorough."""
        first = self.prober
        yield first, GLANCE
        yield first, SEARCH
        bases = [first.base] if self._load_policy else []
        if len(columns) < len(self.names):  # a wind's direction only matters once its strength is not 0
            space = first.context_space
            bases.append(space.values(space.draw_target(TARGET_DRAWS, stage_rng(0, "check"))))
            bases[-1][:, columns] = first.base[columns]
        for base in bases:
            prober = Prober(first.simulator, first.envs, anew=first.anew, base=base, policy=self._policy, tolerant=True)
            yield prober, SEARCH

    @cached_property
    def _policy(self) -> Actor | None:
        return self._load_policy() if self._load_policy else None

    def _path(self, column: int) -> str:
        return self.config.parameters[self.names[column]].path or self.names[column]

    def require_more_than_a_read_out(self, column: int) -> None:
        """Raise `InputError` if a parameter changes only the observations and is not marked `check: sensor`.

        A mass that the dynamics ignore, but that is used to report a momentum, looks just like a sensor's gain. So the
        user must say which is meant.
        """
        name, prober, trials = self.names[column], self.prober, self.trials([column])
        if name not in self.own or self.own[name].check == "sensor" or prober.reads_text or not prober.repeatable:
            return
        if any(prober.changes_the_task(values, GLANCE) for values in trials):
            return
        if not self.member or self.member.adapter.is_physical(self._path(column)):
            return
        # `leaves_a_trace` undoes the change early, so it can only judge one that has shown by then.
        if not any(prober.differs(values, STEPS // 3) for values in trials):
            return
        if any(leaves_a_trace(self.config, self.own, prober.base, values) for values in trials):
            return
        if not any(prober.changes_the_task(values, SEARCH) for values in trials):
            raise InputError(
                f"it changes what is observed, but no motion, reward or ending. {_USE_A_SETTER} "
                "If it belongs to a sensor, add `check: sensor`."
            )

    def shared(self) -> list[str]:
        """Return the names of the parameters that all environments of a process share, as they do a global variable.

        Each environment would then get whichever value was set last.
        """
        prober, workers = self.prober, self.config.env.workers
        suspects = [column for column, name in enumerate(self.names) if name in self.own and self.own[name].check]
        if not (suspects and prober.independent_rows and prober.envs > 1):
            return []
        if ENVS <= workers < max(self.config.learner.envs, prober.simulator.width):
            # Use one more env than there are workers, so that the first env shares its process with another.
            prober = Prober(prober.simulator, workers + 1, anew=prober.anew, tolerant=prober.tolerant)
        (lows, highs), base = self.ends, prober.base
        leaks: Callable[[np.ndarray], bool] = prober.leaks
        if not self.prober.repeatable:
            leaks = prober.leaks_significantly
        elif prober.leaks(base, reseeded=True):
            log.warning("Environments share their randomness, so episodes affect each other. Use `self.np_random`.")
            leaks = prober.leaks_significantly
        far = np.where(highs - base > base - lows, highs, lows)

        def among(columns: list[int]) -> list[str]:
            if (len(self.names) > MANY or len(columns) == 1) and not leaks(
                np.where(np.isin(np.arange(len(base)), columns), far, base)
            ):
                return []
            half = len(columns) // 2
            return among(columns[:half]) + among(columns[half:]) if half else [self.names[columns[0]]]

        return among(suspects)


def with_constants_varied(config: RunConfig) -> RunConfig:
    """Return a config in which each constant is a two-valued parameter, so that its effect can be tested.

    The two values are the constant, which counts as nominal, and the simulator's own value. A constant that equals the
    simulator's own value stays as it is.
    """
    held, varied = dict(config.env.constants), {}
    if not held:
        return config
    with closing(make_batch(config.env, {}, 1)) as batch:
        own_values = batch.nominal
    for name, constant in config.env.constants.items():
        value, own = constant.choices[0], own_values[name] if constant.nominal is None else constant.nominal
        if own is None and not constant.labels:  # any other value can show whether a setter acts
            own = (value // 2 if isinstance(constant.value, int) else value / 2) if abs(value) > 1 else value + 1
        if own is not None and not math.isclose(own, value):
            both = [round(own) if own % 1 == 0 else own, constant.value]
            varied[name] = held.pop(name).model_copy(update={"value": None, "values": both, "nominal": value})
    return config.with_derived(parameters=config.parameters | varied, env=config.env.with_constants(held))


def require_obeyed(
    config: RunConfig,
    load_policy: Callable[[], Actor] | None = None,
    simulator: Simulator | None = None,
    envs: int = ENVS,
) -> None:
    """Raise an `InputError` that names each parameter that cannot be shown to have an effect on the simulator.

    `config` must have its nominal values filled in. Unlike `check`, this accepts a simulator that crashes at some
    values, since an evaluation reports that itself.

    `load_policy` returns a policy to try if random actions show no effect. A `simulator`, if given, must be that of
    `with_constants_varied(config)`, and is closed afterwards.
    """
    config, problems = with_constants_varied(config), {}
    groups = parameter_groups(config)
    for name in {parameter.match_of or name for name, parameter in config.parameters.items() if not parameter.check}:
        log.warning("parameters.%s has `check: false`, so nothing has shown that the simulator obeys it.", name)
        del groups[name]
    if not groups:
        return
    with (
        limited_threads(config.threads),
        simulator or config.simulator() as simulator,
        closing(Evidence(config, Prober(simulator, envs, tolerant=True), load_policy)) as evidence,
    ):
        for name, columns in groups.items():
            try:
                evidence.require_effect(columns)
                evidence.require_more_than_a_read_out(columns[0])
            except InputError as error:
                problems[name] = str(error)
        ParameterProblems.raise_any(problems | dict.fromkeys(evidence.shared(), SHARED))


def require_obeyed_by_run(folder: RunFolder, config: RunConfig) -> None:
    """Call `require_obeyed` for a stored run, whose code or settings may have changed since they were checked.

    The run's own policy is tried if random actions show no effect.
    """
    has_policy = folder.journal.policy() is not None
    require_obeyed(config, (lambda: load_policy(folder.path, config, trusted=True).actor) if has_policy else None)
