"""`Evaluator`, which measures a policy at chosen physical parameter values, inside its training range and beyond."""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.contexts.parameters import require_known
from rlcore.contexts.screening import most_telling
from rlcore.envs.build import possible_values
from rlcore.errors import InputError, LostProcess, RunError
from rlcore.evaluation import dependence, statistics
from rlcore.evaluation.cluster import on_cluster
from rlcore.evaluation.conditions import Condition
from rlcore.evaluation.episodes import Helpers, comparable_bound, evaluate_actor
from rlcore.evaluation.reports.metrics import MOST_PLOTTED, metric_names
from rlcore.evaluation.request import SCREENING_EPISODES, Request
from rlcore.evaluation.target import episode_seeds, rounded_parameters, target_draws
from rlcore.rollout.episodes import Episodes
from rlcore.runs.folder import RunFolder
from rlcore.runs.loading import actor_under
from rlcore.runs.policy_sources import PolicySource
from rlcore.support.seeds import stage_rng
from rlcore.support.threads import limited_threads

SELF_CHOSEN = " (the bound that the curriculum chose itself, which is no measure of success)"
NO_SUCCESS = "reports no success"
_LEAST = {"linear": -math.inf, "sqrt": 0, "log": 1}  # the lowest whole number on each scale

Row = dict[str, Any]
"""One row of results. It has its `kind` (target, at, curve or pair), the fixed parameter values `at`, and the measures.
"""


class Grid(NamedTuple):
    """The results along one parameter, which make a curve, or over two, which make a map."""

    rows: list[Row]
    dependence: list[dict[str, Any]]
    """Entries with the grid's `parameters`, a `measure`, the parameters that it `depends_on` and its `noise`.

    The first is for the `mean` return. A curve has further ones for the user's metrics.
    """


class Evaluator:
    """A policy in a simulator, with the rules that decide whether an episode failed.

    Episode i has the same seed at whichever parameter values it is played, and for every policy. Differences between
    results therefore come from the physics or the policy, and not from other initial states.

    ```python
    run = RunFolder("runs/pendulum")
    with Evaluator(run.read_config(), Request(bound=-300), run=run) as evaluator:
        episodes = evaluator.play_target(100)
        failure_rate = evaluator.failed(episodes).mean()
    ```
    """

    def __init__(
        self,
        config: RunConfig,
        request: Request | None = None,
        *,
        run: RunFolder | None = None,
        policy: PolicySource | None = None,
    ) -> None:
        """Load the policy, and prepare the simulator of `config`, whose nominal values must be filled in.

        `request` gives the seeds, and the bound and conditions of failure. `run` is the run that `config` belongs to,
        if any. Its curriculum gives the default bound, and its logs show whether the environment reports success.
        `policy` is anything that `load_policy` takes, and defaults to the run's own.
        """
        self.config, self.request = config, request or Request()
        self.seed = (config.evaluation.seed or 0) if self.request.seed is None else self.request.seed
        """The seed from which all parameter values and episodes are drawn: the request's, or else the config's."""
        self.actor = actor_under(config, run, policy)
        self.simulator = config.simulator()
        self.context_space = self.simulator.context_space
        self.bound_was_given = self.request.bound is not None
        self.bound = self.request.bound
        """The return below which an episode fails: the request's, or else the curriculum's performance bound.

        The curriculum's bound only counts if the environment does not report success.
        """
        if self.bound is None:
            self.bound = comparable_bound(config, run.curriculum(config) if run else config.new_curriculum())
        self._is_self_chosen = bool(run) and not self.bound_was_given and config.new_curriculum().return_bound() is None
        self.reports_success = (
            bool(config.env.success)
            or getattr(config.curriculum, "success", None) == "flag"
            or bool(run and _logged_success(run))
        )
        """Whether the environment is known to report `info["is_success"]`.

        Some environments report it only when it is true, so any later episode may switch this on.
        """
        self.conditions = [Condition.parse(text) for text in self.request.fail_if]
        self._has_diverged = False
        self._rounded = rounded_parameters(config)
        pairs = zip(config.parameters.items(), self._rounded, strict=True)
        self.tested_space = config.with_parameters(
            {x: p.rounded() if whole else p for (x, p), whole in pairs}
        ).context_space()
        """The parameter space for curves and searches. In it, a delay in steps takes only whole numbers."""
        self._possible = possible_values(self.config.env, self.config.parameters)
        self._cleanup, self._source = ExitStack(), (run, policy)
        self.helpers: Helpers | None = None
        """Other processes that play the episodes in place of this one."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(limited_threads(self.config.threads))
            stack.enter_context(self.simulator)
            if address := self.request.dask:
                cluster = on_cluster(address, self.simulator, self.actor, self.config, *self._source)
                self.helpers = stack.enter_context(cluster)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def seeds(self, count: int) -> np.ndarray:
        """Return the seeds of the first `count` episodes, with shape (count,). Every call returns the same seeds."""
        if self.request.episode_seed is not None:
            return self.request.episode_seed + np.arange(count)
        return episode_seeds(count, self.seed)

    def play(self, values: np.ndarray, seeds: np.ndarray) -> Episodes:
        """Play one episode for each row of `values`, which has physical values with shape (episodes, parameters).

        `seeds` has shape (episodes,). The values are not clipped to the parameters' bounds.
        """
        return evaluate_actor(
            self.simulator,
            self.config.evaluation,
            self.actor,
            len(values),
            stage_rng(self.seed, "test"),
            script=(values, seeds),
            helpers=self.helpers,
        )

    def play_target(self, count: int) -> Episodes:
        """Play `count` episodes at parameter values drawn from the target distribution."""
        return self.play(self.target_values(count), self.seeds(count))

    def measure(self, values: np.ndarray) -> dict[str, Any]:
        """Play an episode at each row of `values`, of shape (episodes, parameters). Return what `summarise` does."""
        return self.summarise(self.play(values, self.seeds(len(values))))

    def failed(self, episodes: Episodes) -> np.ndarray | None:
        """Return which episodes failed, as (episodes,) bool, or None if nothing says what a failure is.

        An episode fails if it meets a `--fail-if` condition, reports no success where the environment reports success,
        has a return below a bound that counts, or makes the simulation diverge.
        """
        self.reports_success |= not np.isnan(episodes.successes).all() or bool(episodes.passing_successes.any())
        self._has_diverged |= bool(episodes.diverged.any())
        ways = [condition.holds(episodes) for condition in self.conditions]
        ways += [episodes.successes != 1] if self.reports_success else []
        ways += [episodes.returns < self.bound] if self._judges_returns else []
        return np.asarray(np.any([episodes.diverged > 0, *ways], axis=0)) if ways else None

    @property
    def _judges_returns(self) -> bool:
        return self.bound is not None and (self.bound_was_given or not self.reports_success)

    def margins(self, episodes: Episodes) -> np.ndarray:
        """Return each episode's margin to each failure condition, with shape (conditions, episodes).

        The bound on the return, if it counts, is the last condition. A margin is negative beyond its limit, and NaN if
        its metric was not measured. The failure search minimises the margins.
        """
        by_return = [episodes.returns - self.bound] if self._judges_returns else []
        return np.array([*(condition.margin(episodes) for condition in self.conditions), *by_return])

    def criterion(self) -> str:
        """Return the definition of failure that `failed` has used so far, in words such as "returns less than -300"."""
        by_return = (
            [f"returns less than {self.bound:g}{SELF_CHOSEN * self._is_self_chosen}"] if self._judges_returns else []
        )
        by_flag, by_divergence = [NO_SUCCESS] * self.reports_success, ["blows up"] * self._has_diverged
        return " or ".join([*map(str, self.conditions), *by_flag, *by_return, *by_divergence])

    def summarise(self, episodes: Episodes) -> dict[str, Any]:
        """Return the mean return, the mean of the worst tenth, the success rate and the user's metrics of `episodes`.

        Each measure comes with the ends of its 95% interval, under its name with `_low` and `_high`.
        """
        diverged = {"diverged": int(episodes.diverged.sum())} if episodes.diverged.any() else {}
        return self._measures(episodes, 1)[0] | diverged

    def most_influential(self, count: int) -> list[str]:
        """Return the names of the `count` parameters that the return depends on most, in the config's order.

        They are estimated from new episodes on the target distribution.
        """
        values = self.target_values(SCREENING_EPISODES)
        columns = most_telling(values, self.play(values, self.seeds(len(values))).returns, count)
        return [self.context_space.names[column] for column in columns]

    def _measures(self, episodes: Episodes, cells: int) -> list[dict[str, Any]]:
        """Split `episodes` into `cells` equal consecutive parts, and return the measures of each.

        If the environment reports success and no conditions are given, the success rate ignores any bound on the
        return.
        """
        failed, returns = self.failed(episodes), episodes.returns.reshape(cells, -1)
        if self.reports_success and not self.conditions:
            failed = (episodes.successes != 1) | (episodes.diverged > 0)
        elif self._is_self_chosen and not self.conditions:  # staying above such a bound is no success
            failed = None
        columns: dict[str, Any] = {}
        for name, statistic in (("mean", statistics.mean), ("worst_decile", statistics.worst_decile)):
            columns[name] = statistic(returns)
            columns[f"{name}_low"], columns[f"{name}_high"] = statistics.intervals(statistic, returns)
        rows, count = [], returns.shape[1]
        for cell in range(cells):
            rows.append(row := {"episodes": count} | {name: float(x[cell]) for name, x in columns.items()})
            if failed is not None:
                passed = count - int(failed.reshape(cells, -1)[cell].sum())
                row["success_rate"] = passed / count
                row["success_rate_low"], row["success_rate_high"] = statistics.rate_interval(passed, count)
        for name, values in episodes.info.items():
            for row, part in zip(rows, values.reshape(cells, -1), strict=True):
                if not np.isnan(part).all():
                    row |= dict(
                        zip((name, f"{name}_low", f"{name}_high"), statistics.estimate(part).values(), strict=True)
                    )
        return rows

    def target_values(self, count: int) -> np.ndarray:
        """Return physical values drawn from the target distribution, with shape (count, parameters). Calls repeat the
        draw.
        """
        return self._as_they_act(target_draws(self.context_space, count, self.seed))

    def _as_they_act(self, values: np.ndarray) -> np.ndarray:
        """Return `values` with delays in steps rounded, as the simulator applies them."""
        return np.where(self._rounded, np.rint(values), values)

    def exact_values(self, chosen: Mapping[str, float | str]) -> np.ndarray:
        """Return physical values with shape (parameters,): those in `chosen`, and the nominal value of every other
        parameter.

        A chosen value may lie outside the parameter's range, but InputError is raised if it is physically impossible.
        """
        for name in chosen.keys() & self.config.env.constants.keys():
            raise InputError(f"--at: {name} is a constant. To test another, use --policy with a config that has it.")
        require_known("--at", chosen, self.context_space.names)
        values = self.context_space.base()
        for name, given in chosen.items():
            try:
                value = self.config.parameters[name].value_of(given)
            except ValueError as error:
                raise InputError(f"--at: {name}: {error}. Give name=number, or several with commas.") from None
            if not self.is_possible(name, value):
                raise InputError(f"--at: {name} = {value:g} is impossible; it must stay {self._possible[name]}.")
            values[self.context_space.names.index(name)] = value
        return self._as_they_act(values)

    def is_possible(self, name: str, value: float) -> bool:
        """Return whether a parameter can physically have this value."""
        return bool(self._possible[name].holds(value))

    def axis(self, name: str, points: int, beyond: float) -> np.ndarray:
        """Return up to `points` rising physical values at which to test the parameter `name`.

        They are evenly spaced on the parameter's own scale, such as a logarithmic one. They reach past each end of its
        range by `beyond` times the range, where such values are possible.
        """
        parameter = self.tested_space.parameters[self.tested_space.names.index(name)]
        if parameter.values:
            return parameter.choices[np.unique(np.linspace(0, len(parameter.values) - 1, points).round().astype(int))]
        reach, allowed = np.array(parameter.reach()), self._possible[name]
        ends = parameter.to_coordinate(reach)
        ends = ends + np.array([-1, 1]) * beyond * np.ptp(ends)
        wanted = parameter.to_value(np.maximum(ends, 0) if parameter.space == "sqrt" else ends)
        if parameter.integer and beyond:
            wanted = np.array(
                [min(wanted[0], max(reach[0] - 1, _LEAST[parameter.space])), max(wanted[1], reach[1] + 1)]
            )
        limits = np.array(allowed[:2]) if allowed.ends_included else (np.array(allowed[:2]) + reach) / 2
        first, last = parameter.to_coordinate(wanted.clip(*limits))
        values = parameter.to_value(np.linspace(first, last, points))
        if points > 2:  # a narrow target could otherwise fall between two points
            centre = parameter.to_value(self.context_space.gaussian("target")[0][self.context_space.names.index(name)])
            if values[0] < centre < values[-1]:
                values[1 + np.abs(values[1:-1] - centre).argmin()] = centre
        rounded = np.array([float(f"{value:.6g}") for value in values])
        return np.array([x for x in np.unique(rounded) if allowed.holds(x)]) if parameter.integer else rounded

    def grid(self, names: Sequence[str], points: int, episodes: int, beyond: float) -> Grid:
        """Measure the policy at every combination of the `axis` values of the parameters in `names`.

        One name gives a curve, and two give a map. Each combination gets `episodes` episodes, in which the other
        parameters are drawn from the target distribution.
        """
        axes = [self.axis(name, points, beyond).tolist() for name in names]
        cells = list(itertools.product(*axes))
        values = np.tile(self.target_values(episodes), (len(cells), 1, 1))
        values[:, :, [self.context_space.names.index(name) for name in names]] = np.array(cells)[:, None]
        measured, scores = zip(*self._measure_cells(values), strict=True)
        is_curve, rows = len(names) == 1, []
        for cell, measures in zip(cells, measured, strict=True):
            if not is_curve:  # there are hundreds of these rows
                measures = {
                    k: x for k, x in measures.items() if not (k.startswith("info/") and k.endswith(("_low", "_high")))
                }
            rows.append({"kind": "curve" if is_curve else "pair", "at": dict(zip(names, cell, strict=True))} | measures)
        own = metric_names(itertools.chain(*scores), ("/mean",))[:MOST_PLOTTED]
        tests = []
        for measure in ["mean", *own * is_curve]:
            table = np.reshape([x.get(measure, np.full(episodes, math.nan)) for x in scores], (*map(len, axes), -1))
            real = [name for axis, name in enumerate(names) if dependence.depends_on(table, axis)]
            tests.append(
                {"parameters": list(names), "measure": measure, "depends_on": real, "noise": dependence.noise(table)}
            )
        return Grid(rows, tests)

    def _measure_cells(self, values: np.ndarray) -> list[tuple[dict[str, Any], dict[str, np.ndarray]]]:
        """Play each cell of `values`, which has shape (cells, episodes, parameters).

        Return each cell's measures, and by the measures' names the episodes' own scores, with shape (episodes,).

        A simulator may break beyond its range, which is a result too. After an error, the cells are therefore played
        again in halves, until each one that breaks is found and marked with `error`.
        """
        cells, episodes, _ = values.shape
        try:
            played = self.play(values.reshape(cells * episodes, -1), np.tile(self.seeds(episodes), cells))
        except LostProcess:
            raise
        except RunError as error:
            if cells == 1:
                return [({"error": str(error)}, {})]
            return [cell for half in np.array_split(values, 2) for cell in self._measure_cells(half)]
        scores = {name: x.reshape(cells, -1) for name, x in ({"mean": played.returns} | played.info).items()}
        diverged = played.diverged.reshape(cells, -1).sum(1)
        return [
            ({"error": f"The simulation diverged in {int(diverged[cell])} of {episodes} episodes."}, {})
            if diverged[cell]
            else (measures, {name: x[cell] for name, x in scores.items()})
            for cell, measures in enumerate(self._measures(played, cells))
        ]


def _logged_success(run: RunFolder) -> bool:
    """Return whether the run has logged a success rate under its newest code. Earlier code may have had other flags."""
    history = run.journal.history()
    latest = (record["metrics"] for record in history if record.get("code") == history[-1].get("code"))
    return any(f"{stage}/success_rate" in logged for logged in latest for stage in ("train", "target"))


def held_range(curve: Grid, bound: float) -> tuple[float, float] | None:
    """Return the ends of the longest unbroken stretch of a curve's points whose mean return is at least `bound`.

    Return None if no point meets the bound. If the curve shows no effect beyond chance, a point within the noise of the
    curve's median is judged by that median.
    """
    test = curve.dependence[0]
    middle = np.median([row["mean"] for row in curve.rows if "mean" in row] or [0])

    def judged(mean: float) -> float:
        return float(middle) if not test["depends_on"] and abs(mean - middle) <= test["noise"] else mean

    groups = itertools.groupby(curve.rows, lambda row: "mean" in row and judged(row["mean"]) >= bound)
    longest = max((list(rows) for holds, rows in groups if holds), key=len, default=None)
    if longest is None:
        return None
    (low,), (high,) = longest[0]["at"].values(), longest[-1]["at"].values()
    return low, high
