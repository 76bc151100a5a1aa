"""Searches for better hyperparameters with Optuna (Akiba et al., 2019).

All of the search's state is in Optuna's journal in the study's folder, so an interrupted search can be resumed.
"""

import json
import math
import warnings
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from rlcore.config.run_config import Overrides, RunConfig, flatten_keys, load_config
from rlcore.errors import InputError, RunError, describe, suggest
from rlcore.jobs.studies.driver import Outcome
from rlcore.jobs.studies.earlier_code import bring_back, runs_in, set_aside, warn_of
from rlcore.jobs.studies.plan import MAX_RUNS, Study, Trial, equal_budget, held_out_test, identify, require_same_code
from rlcore.jobs.studies.pruning import JOURNAL, OBJECTIVES, Pruning, live_trial, open_journal
from rlcore.runs.code_snapshot import snapshot_code
from rlcore.runs.folder import RunFolder
from rlcore.runs.hashes import fingerprint
from rlcore.runs.migrate.configs import as_in_study
from rlcore.support.files import write_json
from rlcore.support.search_space import Axis
from rlcore.support.secrets import is_same_setting
from rlcore.support.settings import Operational, canonical
from rlcore.training.checks.check import check, resolve

DEFAULTS = "defaults"
RANDOM_TRIALS = 5  # the first trials, which are sampled at random before TPE takes over
VARIED_SHARE = 0.4  # of the settings, in each random trial. Varying all at once is usually much worse.
_NOT_TUNABLE = (
    *("env", "parameters", "target", "correlations", "ranges", "evaluation"),
    *("seed", "name", "max_steps", "iterations", "tune"),
)


@dataclass(frozen=True)
class Tuning:
    """The plan of a hyperparameter search: `trials` runs of `base` with settings from `space`, in the folder `out`."""

    base: RunConfig
    space: dict[str, BaseDistribution]
    """The Optuna distribution of each tuned setting, by dotted key. Categorical choices are encoded as JSON text."""
    own: dict[str, Any]
    """The base config's value of each tuned setting, encoded as in `space`, or None if it lies outside the space."""
    objective: str
    trials: int
    seeds: int
    """The number of fresh runs that the best trial, and the base config, get after the search."""
    prunes: bool
    out: Path

    def settings(self, trial: FrozenTrial) -> dict[str, Any]:
        """Return the config overrides of an Optuna trial. Trial 0 has none, since it is the base config itself."""
        values = trial.params if trial.number else {}
        return {key: json.loads(x) if isinstance(x, str) else x for key, x in values.items()}

    def rerun(self, winner: FrozenTrial) -> Study:
        """Return the study that trains the `winner` and the base config on fresh seeds.

        The winner's own score is the best of many noisy ones, and so overestimates it.
        """
        tuned = {f"trial {winner.number}": load_config(self.base, self.settings(winner))} if winner.number else {}
        first = self.base.seed + 1
        return Study("tune", self.base, tuned | {DEFAULTS: self.base}, range(first, first + self.seeds), self.out)


def plan_tuning(
    config: Any, trials: int, seeds: int, objective: str, prunes: bool, out: Path, overrides: Overrides
) -> Tuning:
    """Return the plan for tuning `config`, after checking that the ends of every range are valid settings.

    The search space is the config's `tune:` section, or else the default spaces of its learner and curriculum.
    """
    if (objective := canonical(objective)) not in OBJECTIVES:
        raise InputError(f"--objective: unknown objective '{objective}'. {suggest(objective, OBJECTIVES)}")
    if not (min(trials, seeds) >= 1 and trials + 2 * seeds <= MAX_RUNS):
        raise InputError(f"--trials and --seeds must each be at least 1, and make at most {MAX_RUNS:,} runs.")
    base = load_config(config, overrides)
    base = as_in_study(load_config(base, equal_budget(base)), out)
    if objective == "worst-tenth" and prunes and base.evaluation.keep == "last":
        raise InputError("Pruning by the worst tenth needs evaluation.keep=best, which logs it. Or add --no-prune.")
    axes = base.tune or {
        f"{section}.{key}": axis
        for section in ("learner", "curriculum")
        for key, axis in getattr(base, section).search_space().items()
    }
    if not axes:
        raise InputError(f"{base.learner.kind} has no default search space. Add a `tune:` section.")
    data, space, own = resolve(base)[0].data(), {}, {}
    for key, axis in axes.items():
        value = reduce(lambda part, name: part.get(name) if isinstance(part, dict) else None, key.split("."), data)  # type: ignore[arg-type, return-value]
        space[key], own[key] = _distribution(base, key, axis, value, widens=not base.tune)
    return Tuning(base, space, own, objective, trials, seeds, prunes, out)


def _distribution(base: RunConfig, key: str, axis: Axis, own: Any, widens: bool) -> tuple[BaseDistribution, Any]:
    """Return the Optuna distribution for one setting, and the config's `own` value in it, or None if that lies outside.

    With `widens`, the config's own value is added to a list of choices.
    """
    if key.partition(".")[0] in _NOT_TUNABLE:
        raise InputError(f"tune: {key} defines the task or its test, so trials that differ in it cannot be ranked.")
    for section in ("learner", "curriculum"):
        if key in type(getattr(base, section)).model_fields.keys() - RunConfig.model_fields.keys():
            raise InputError(f"tune: write {key} as {section}.{key}.")

    def refusal(value: Any) -> InputError | None:
        try:
            load_config(base, {key: value})
        except InputError as error:
            return InputError(f"tune: {key} cannot be {value!r}. {str(error).removeprefix('--set: ')}")
        return None

    for value in axis.values or axis.range or ():
        if error := refusal(value):
            raise error
    if axis.values:
        choices = [json.dumps(value) for value in (*axis.values, *([own] if widens and own is not None else []))]
        written = json.dumps(own)
        return CategoricalDistribution([*dict.fromkeys(choices)]), written if written in choices else None
    assert axis.range
    low, high = axis.range
    inside = own if isinstance(own, int | float) and low <= own <= high else None
    is_whole = (
        low.is_integer() and high.is_integer() and (refusal(low + 0.5) or (type(own) is int and ".kwargs." in key))
    )
    if is_whole:
        return IntDistribution(int(low), int(high), log=axis.log), inside
    return FloatDistribution(low, high, log=axis.log), inside


class Search:
    """The source of trials for a tuning study, which lets Optuna's TPE sampler choose each trial's settings.

    Making one creates or reopens the study's folder. Trials that an earlier command left unfinished are resumed first.
    """

    def __init__(self, tuning: Tuning) -> None:
        snapshot_code(tuning.base)  # imports edited modules again
        self.tuning, self._resolved = tuning, check(tuning.base).config
        self._code = snapshot_code(tuning.base).hashes  # with the files that the environment has now opened
        ignored = self._resolved.keys_with(Operational)
        facts = {key: x for key, x in flatten_keys(self._resolved.data()).items() if key not in ignored}
        facts |= {"objective": tuning.objective, "search space": {key: repr(x) for key, x in tuning.space.items()}}
        manifest = identify(tuning.out, "tune", began_with=facts, code=self._code)
        for key, then in manifest["began_with"].items():
            if not is_same_setting(key, then, facts.get(key)):
                raise InputError(f"{tuning.out} was tuned with another {key}. Choose another --out.")
        self._keep_current(manifest)
        self.key, self.journal = str(manifest["id"]), open_journal(tuning.out)
        self._unfinished = [trial.number for trial in self.journal.get_trials(states=[TrialState.RUNNING])]
        # The trials are measured on other episodes than the fresh runs, which test the winner that the trials chose.
        settings = self._resolved.evaluation
        self._measured = {"episodes": settings.episodes, "seed": None if settings.seed is None else settings.seed + 1}
        scored = self._resolved.with_derived(evaluation=settings.with_derived(**self._measured))
        self._test = held_out_test(scored, "tuning")
        self._numbers: dict[Path, int] = {}

    def _keep_current(self, manifest: dict[str, Any]) -> None:
        """Set the search aside if the user's code has changed, since the old scores would mislead the sampler."""
        out, then = self.tuning.out, manifest.get("code", self._code)
        self._code = (now := snapshot_code(self.tuning.base)).including(then).hashes
        if changed := now.changes_since(then):
            reruns = [run.path for run in runs_in(out) if "variant" in run.manifest]  # not a neighbour's
            set_aside(out, fingerprint(then), [*reruns, out / "trials", out / JOURNAL])
            warn_of(changed, out)
        if then != self._code:
            write_json(out / "study.json", manifest | {"code": self._code}, is_state=True)
        for name in ("trials", JOURNAL):
            bring_back(out, fingerprint(self._code), name)

    def sampler(self, number: int) -> optuna.samplers.BaseSampler:
        """Return the sampler for trial `number`. It is seeded by that number, so a resumed search repeats no draws."""
        seed = (self.tuning.base.seed * MAX_RUNS + number) % 2**32
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)

    def varied_axes(self, number: int) -> list[str]:
        """Return the keys of the settings that are sampled in trial `number`. The others keep the config's own values.

        Trial 0 varies none, the next few vary a random subset, and trials from `RANDOM_TRIALS` on vary all.
        """
        axes = [*self.tuning.space]
        if not 0 < number < RANDOM_TRIALS:
            return axes if number else []
        order = np.random.default_rng([self.tuning.base.seed, number]).permutation(len(axes))
        return [axes[place] for place in order[: math.ceil(VARIED_SHARE * len(axes))]]

    def ask(self) -> Trial | None:
        require_same_code(self._code, self.tuning.base)
        while self._unfinished or len(self.journal.get_trials(False)) < self.tuning.trials:
            number = self._unfinished.pop(0) if self._unfinished else self.journal.ask().number
            try:
                return self._trial(number)
            except (InputError, RunError) as error:  # settings that do not go together
                self._fail(number, describe(error))
        return None

    def _trial(self, number: int) -> Trial:
        tuning = self.tuning
        self.journal.sampler = self.sampler(number)
        # The sampler learns from the first trial too, on each axis on which the config's own value lies.
        own = {key: value for key, value in tuning.own.items() if value is not None}
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            kept = {key: own[key] for key in own.keys() - self.varied_axes(number)}
            self.journal.sampler = optuna.samplers.PartialFixedSampler(kept, self.journal.sampler)
        live = live_trial(self.journal, number)
        for key in tuning.space if number else own:
            _suggest(live, key, tuning.space[key])
        measured = flatten_keys({"evaluation": self._measured | {"maps": False}})
        config = load_config(tuning.base, tuning.settings(self.journal.trials[number]) | measured)
        config = check(config).config if config.warm_start else resolve(config)[0]
        folder, (held_out, *_) = tuning.out / "trials" / f"trial{number}", self._test
        self._numbers[folder] = number
        pruning = Pruning(tuning.out, number, OBJECTIVES[tuning.objective][1]) if tuning.prunes and number else None
        values = held_out[:, [[*self._resolved.parameters].index(name) for name in config.parameters]]
        return Trial(
            f"trial {number}",
            folder,
            config.data(),
            config.folder,
            values,
            *self._test[1:],
            pruning,
            snapshot_code(config).hashes,
        )

    def tell(self, trial: Trial, outcome: Outcome) -> None:
        number = self._numbers[trial.folder]
        if isinstance(outcome, str):
            return self._fail(number, outcome)
        live_trial(self.journal, number).set_user_attr("result", outcome)
        score = outcome.get(OBJECTIVES[self.tuning.objective][0])
        self.journal.tell(number, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
        return None

    def _fail(self, number: int, reason: str) -> None:
        live_trial(self.journal, number).set_user_attr("error", reason)
        self.journal.tell(number, state=TrialState.FAIL)

    def progress(self) -> tuple[int, int]:
        trials = self.journal.get_trials(False)
        return sum(trial.state.is_finished() for trial in trials), max(self.tuning.trials, len(trials))

    def winner(self) -> FrozenTrial:
        """Return the best finished trial, or raise RunError if none has finished.

        Trials whose 95% interval reaches the best score count as tied. Among those, the one with the highest mean over
        its learning curve wins.
        """
        if not self.journal.get_trials(False, [TrialState.COMPLETE]):
            cause = next((x.user_attrs["error"] for x in self.journal.trials if "error" in x.user_attrs), "")
            raise RunError(f"No trial finished. {cause}")
        # One run's last score cannot rank good settings. Its whole learning curve does that better.
        (measure, interim), best = OBJECTIVES[self.tuning.objective], self.journal.best_trial

        def steadiness(trial: FrozenTrial) -> float:
            history = RunFolder(self.tuning.out / "trials" / f"trial{trial.number}").journal.history()
            scores = [record["metrics"][interim] for record in history if interim in record["metrics"]]
            return float(np.mean([*scores, trial.user_attrs["result"][measure]]))

        finished = self.journal.get_trials(False, [TrialState.COMPLETE])
        highs = [x.user_attrs["result"].get(f"{measure}_high") for x in finished]
        tied = [x for x, high in zip(finished, highs, strict=True) if high is not None and high >= best.value]
        return max([best, *tied], key=steadiness)


def _suggest(trial: optuna.Trial, key: str, axis: Any) -> None:
    """Have Optuna sample the setting `key` for a trial. A resumed trial keeps the value that it already has."""
    if isinstance(axis, CategoricalDistribution):
        trial.suggest_categorical(key, axis.choices)
    else:
        choose: Any = trial.suggest_int if isinstance(axis, IntDistribution) else trial.suggest_float
        choose(key, axis.low, axis.high, log=axis.log)
