"""`RunConfig`, which holds every setting of a run, and `load_config`, which reads it from a preset or a file."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, PrivateAttr, SerializeAsAny, ValidationError, field_validator

from rlcore.config import presets
from rlcore.config.logs import LogsConfig
from rlcore.contexts.parameters import Correlations, ParameterConfig
from rlcore.contexts.samples_file import FailuresConfig, TargetConfig, checksum, read_samples
from rlcore.contexts.space import ContextSpace
from rlcore.curricula import base as curricula
from rlcore.envs.batch import Batch
from rlcore.envs.each import expanded
from rlcore.envs.make import EnvConfig
from rlcore.envs.spaces import ActionMap
from rlcore.errors import InputError, ParameterProblems, Problems, suggest
from rlcore.learners import base as learners
from rlcore.policies.observer import ObservationConfig
from rlcore.redaction import redact
from rlcore.rewards.config import RewardConfig
from rlcore.rollout.simulator import Simulator
from rlcore.support.own_modules import make_importable
from rlcore.support.plugins import find_kind
from rlcore.support.search_space import Axis
from rlcore.support.secrets import hide_secrets_of, refuse_secrets
from rlcore.support.settings import FilePath, Fixed, Operational, Settings, canonical, explain
from rlcore.support.yaml_file import Document, KeyPath, parse_yaml, read_yaml

MAX_PARAMETERS = 1000
MAX_ITERATIONS = 100_000
ITERATIONS_IN_A_BUDGET = 50
SHORTEST_ITERATION = 2048
LEAST_STEPS_PER_ENV = 2500
FEWEST_EPISODES, MOST_EPISODES = 100, 1000
EPISODES_SHARE, COSTLY_EPISODES_SHARE = 0.25, 0.1
"""The steps that measuring the final return may take, as a share of the training's. The second is for slow physics."""

Overrides = Sequence[str] | Mapping[str, Any]
"""Changes to a config: either `["a.b=value", ...]`, with each value in YAML, or `{"a.b": value}`."""


class EvaluationConfig(Settings):
    """The config's `evaluation:` section, which says how the policy is tested on the target distribution."""

    episodes: int = Field(FEWEST_EPISODES, ge=1, le=100_000)
    """The number of episodes that measure the policy's return on the target. The default grows with the training
    budget, from 100 up to 1,000.
    """
    seed: int | None = Field(0, ge=0, lt=2**62)
    """The seed of those episodes. Runs that share it and their target are measured on the same episodes. With null, a
    run draws its own from the run's `seed`, and `rlcore evaluate` and studies play other ones.
    """
    keep: Literal["best", "last"] = "best"
    """Selects the checkpoint that becomes the run's policy. `best` compares checkpoints by their mean return and that
    of their worst tenth, on other episodes than the final evaluation's.
    """
    interim_episodes: int = Field(16, ge=1, le=100_000)
    """The number of episodes on the target behind each point of the learning curve. They do not count as training
    steps.
    """
    every: int = Field(1, ge=1)
    """The number of iterations between points of the learning curve. If only `max_steps` sets the run's length, the
    default grows with the episodes' length.
    """
    greedy: bool = True
    """If true, evaluation uses the policy's most likely action. If false, it samples actions."""
    discount: float = Field(1.0, gt=0, le=1)
    """The discount factor of evaluated returns."""
    maps: bool = True
    """If true, the report includes robustness maps, as long as they take at most half as many steps as training did."""


class RunConfig(Settings):
    """The validated, immutable settings of one training run.

    Make one with `load_config`. These fields are sections with models of their own:

    - `env`: the environment, and the backend that steps it.
    - `parameters` and `correlations`: the simulator parameters that are randomized.
    - `target` and `failures`: files of parameter samples to train on.
    - `observation`: the inputs that the policy and the critic get.
    - `curriculum` and `learner`: the two algorithms, each selected by its `kind`.
    - `reward`: a learned reward net to train on.
    - `evaluation`: how the policy is tested on the target.
    - `logs`: how `rlcore fit` reads a real machine's logs.
    """

    env: EnvConfig
    parameters: Annotated[dict[str, ParameterConfig], Fixed] = Field(default_factory=dict, max_length=MAX_PARAMETERS)
    correlations: Annotated[Correlations, Fixed] = Correlations()
    target: Annotated[TargetConfig | None, Fixed] = None
    failures: Annotated[FailuresConfig | None, Fixed] = None
    ranges: Annotated[Literal["uniform", "gaussian"], Fixed] = "uniform"
    """The shape of the target that a parameter's `range` stands for. `gaussian` has the same mean and standard
    deviation as `uniform`.
    """
    out_of_bounds: Literal["clip", "redraw"] = "clip"
    """Selects what happens to a Gaussian draw outside the bounds: it is clipped, or first drawn again up to 100 times.
    """
    observation: Annotated[ObservationConfig, Fixed] = ObservationConfig()
    curriculum: SerializeAsAny[curricula.CurriculumConfig]
    learner: SerializeAsAny[learners.LearnerConfig]
    reward: RewardConfig | None = None
    evaluation: EvaluationConfig = EvaluationConfig()
    metrics: tuple[str, ...] | None = None
    """The numbers in the environment's `info` to record, by name or with wildcards. By default all are recorded, up to
    32.
    """
    own_files: Annotated[tuple[str, ...], Operational] = ()
    """Further files that the run records and copies, as glob patterns relative to the config's folder. A pattern that
    begins with `!` excludes files.
    """
    logs: LogsConfig | None = Field(None, exclude=True)  # only `fit` reads it, so no run stores it
    tune: dict[str, Axis] | None = Field(None, exclude=True, min_length=1)
    """The search space of `rlcore tune`, as dotted config keys, each with the values to try. It replaces the default
    search space.
    """
    iterations: int = Field(40, ge=1, le=MAX_ITERATIONS)
    """The number of iterations, each of which trains the learner and then updates the curriculum. If `max_steps` is
    given, the default is as many as it allows.
    """
    steps_per_iteration: int = Field(16_000, ge=1, le=100_000_000)
    """The number of environment steps that the learner trains on in each attempt at an iteration. A small `max_steps`
    lowers the default.
    """
    max_steps: int | None = Field(None, ge=1)
    """The training budget in environment steps, as a hard cap on `train_steps`. Schedules, such as the learning rate's,
    then run over this budget.
    """
    carry_episodes: bool = True
    """If true, episodes that are unfinished when an iteration ends continue in the next one, under PPO, SAC and SB3. If
    false, they are abandoned.
    """
    attempts: int = Field(3, ge=1, le=100)
    """The most tries at one iteration. A try whose return collapses or is not finite is repeated with a new seed."""
    seed: Annotated[int, Fixed] = Field(0, ge=0, lt=2**63)
    """The seed from which all of the run's randomness is derived."""
    warm_start: Annotated[FilePath | None, Fixed] = None
    """The folder of an earlier run whose trained learner this run starts from. The run keeps its own copy of that
    learner.
    """
    threads: Annotated[int, Operational] = Field(1, ge=1, le=1024)
    """The number of threads that BLAS and torch may use. Changing it may change the last bits of the result."""
    processes: Annotated[int, Operational] = Field(1, ge=1, le=1024)
    """The number of processes on this machine that share the training and its evaluations. Each steps its part of
    `learner.envs`, from seeds of its own. Changing it therefore changes the result, as another seed would.
    """
    rank_timeout: Annotated[float, Operational] = Field(600.0, ge=1, le=1e6)
    """The seconds for which one of several processes waits for another, before it stops with an error."""
    import_from: FilePath | None = None
    """The folder from which `module:name` references are imported. By default it is the config's own folder."""
    name: Annotated[str, Fixed] = Field("run", min_length=1, max_length=100)
    """The name of the MLflow experiment, which also names the default output folders. By default it is the preset's or
    the file's name.
    """

    _folder: str = PrivateAttr("")
    _samples: dict[str, np.ndarray] | None = PrivateAttr(None)
    _samples_copy: Path | None = PrivateAttr(None)

    @field_validator("env", mode="before")
    @classmethod
    def _id_alone(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @field_validator("target", "failures", mode="before")
    @classmethod
    def _file_alone(cls, value: Any) -> Any:
        return {"samples": value} if isinstance(value, str) else value

    @field_validator("metrics", "own_files", mode="before")
    @classmethod
    def _one_alone(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("parameters", mode="before")
    @classmethod
    def _names_alone(cls, value: Any) -> Any:
        value = {} if value is None else value
        return {name: {} if x is None else x for name, x in value.items()} if isinstance(value, dict) else value

    @property
    def folder(self) -> str:
        """The folder in which the user's own modules and files are looked for."""
        return self._folder

    @property
    def samples_file(self) -> Path | None:
        """The file from which the target's samples are read, if there is one. A stored run has a copy of its own."""
        return Path(self._samples_copy or self.target.samples) if self.target else None

    def context_space(self) -> ContextSpace:
        """Return the run's randomized parameters, with their bounds and their start and target distributions."""
        return ContextSpace(
            self.parameters,
            self.correlations,
            redraw=self.out_of_bounds == "redraw",
            gaussian_ranges=self.ranges == "gaussian",
            samples=self._read_samples if self.target else None,
        )

    def _read_samples(self) -> dict[str, np.ndarray]:
        assert self.samples_file
        if self._samples is None:
            self._samples = read_samples(self.samples_file, self.parameters)
        return self._samples

    def with_target_checksum(self) -> Self:
        """Return a copy in which the `target` and `failures` sections hold the SHA-256 of their samples files."""
        files = {} if self._samples_copy else {"target": self.target, "failures": self.failures}
        with_sums = {key: x.with_derived(sha256=checksum(x.samples, key)) for key, x in files.items() if x}
        return self.with_derived(**with_sums) if with_sums else self

    def simulator(self) -> Simulator:
        """Return a new `Simulator`, which builds batches of this config's environment. The caller must close it."""
        make_importable(self.folder)
        return Simulator(self.env, self.context_space(), self.observation, self.metrics)

    def learner_class(self) -> type[learners.Learner]:
        """Import and return the class that `learner.kind` names."""
        make_importable(self.folder)
        return _find_class("learner", self.learner.kind)

    def new_curriculum(self) -> curricula.Curriculum:
        """Build the curriculum that the config names, in its initial state."""
        make_importable(self.folder)
        return _find_class("curriculum", self.curriculum.kind)(self.curriculum.with_variables(), self.context_space())

    def data(self) -> dict[str, Any]:
        """Return the config as JSON data, with every default written out."""
        data = self.model_dump(mode="json")
        for name, parameter in {**self.parameters, **self.env.constants}.items():
            repeated = parameter.at_defaults() if parameter.match_of else None  # `each` may make hundreds
            data["parameters"][name] = parameter.model_dump(mode="json", exclude_none=True, exclude=repeated)
        return data

    def given(self) -> dict[str, Any]:
        """Return the config as JSON data, with only the keys that were set explicitly."""
        data = self.model_dump(mode="json", exclude_unset=True)
        for name, constant in self.env.constants.items():
            data.setdefault("parameters", {})[name] = constant.model_dump(mode="json", exclude_unset=True)
        return data

    def with_nominal(self, nominal: Mapping[str, float | None]) -> Self:
        """Return a copy in which parameters without a `nominal` take theirs from `nominal`, by name.

        Raises `ParameterProblems` if a parameter with a `range` is left with neither a nominal value nor a `start`.
        """
        parameters = {
            name: parameter.model_copy(update={"nominal": nominal[name]}) if parameter.nominal is None else parameter
            for name, parameter in self.parameters.items()
        }
        unknown = [name for name, p in parameters.items() if p.range and p.nominal is None and not p.start]
        ParameterProblems.raise_any(dict.fromkeys(unknown, "its own value is unknown. Add `nominal:` beside `range`."))
        return self.with_parameters(parameters)

    def with_each_expanded(self) -> Self:
        """Return a copy in which every parameter with `each: true` is replaced by one parameter per match."""
        parameters = expanded(self.env, self.parameters)
        if len(parameters) > MAX_PARAMETERS:
            raise InputError(f"parameters: `each` makes {len(parameters):,}, over the limit of {MAX_PARAMETERS:,}.")
        return self.with_parameters(parameters)

    def with_defaults_for(self, batch: Batch) -> Self:
        """Return a copy with the defaults filled in that depend on the environment, of which `batch` is an instance.

        They include the learner's derived settings, the interval between evaluations and the final one's episodes.
        """
        evaluation, max_episode_steps = self.evaluation, batch.max_episode_steps
        actions = ActionMap(batch.action_space)
        derived = self.learner_class().derived_settings(max_episode_steps, actions, self._default_envs(batch))
        paths = {x.path or name for name, x in {**self.env.constants, **self.parameters}.items()}
        task = learners.TaskTraits(
            actions, max_episode_steps, batch.step_seconds(), "action_delay" in paths, self.budget()
        )
        learner = self.learner.for_task(task)
        if self.warm_start:  # the warm start's weights fix the activation
            derived.pop("activation", None)
        else:
            learner = learner.for_observations(batch.observation_space)
        if batch.on_device and max_episode_steps and self.steps_per_iteration < learner.envs * max_episode_steps:
            # On a device no episode continues into the next iteration, so an iteration must hold whole episodes.
            self = self.with_defaults(steps_per_iteration=learner.envs * max_episode_steps)
        elif not (batch.independent_rows or batch.on_device) and getattr(self.curriculum, "particles", 0) == "ended":
            # Episodes must then be played out in every iteration, which would take most of a short one's steps.
            longer = min(learner.envs * (max_episode_steps or 0), RunConfig.model_fields["steps_per_iteration"].default)
            self = self.with_defaults(steps_per_iteration=max(self.steps_per_iteration, longer))
        if self.iterations == MAX_ITERATIONS and max_episode_steps:
            cost = evaluation.interim_episodes * max_episode_steps / self.steps_per_iteration
            every = min(math.ceil(2 * cost), 5)
            # On a fast backend, a step of evaluation takes as long as a step of training.
            if batch.preferred_size and self.max_steps:
                every = max(every, min(math.ceil(10 * cost), self.max_steps // self.steps_per_iteration // 8))
            evaluation = evaluation.with_defaults(every=every)
        if max_episode_steps:
            share = COSTLY_EPISODES_SHARE if batch.preferred_size else EPISODES_SHARE
            hundreds = int(share * self.budget() / max_episode_steps / 100)
            evaluation = evaluation.with_defaults(episodes=min(max(100 * hundreds, FEWEST_EPISODES), MOST_EPISODES))
        return self.with_derived(learner=learner.with_defaults(**derived), evaluation=evaluation)

    def budget(self) -> float:
        """Return the number of environment steps that the learner is to train on."""
        return min(self.max_steps or math.inf, self.iterations * self.steps_per_iteration)

    def _default_envs(self, batch: Batch) -> int | None:
        """Return a larger default for `learner.envs` on a backend that is fast with many envs, or None for no change.

        More envs leave each env fewer steps. That is harmless only in a long run whose episodes continue across
        iterations.
        """
        carries = self.carry_episodes and getattr(self.curriculum, "particles", "fresh") in ("fresh", "ended")
        if not (batch.preferred_size and carries) or self.learner.model_fields_set & {"envs", "rollout_steps"}:
            return None
        affordable = min(self.budget() / LEAST_STEPS_PER_ENV, self.steps_per_iteration / 32, batch.preferred_size)
        return 2 ** int(math.log2(affordable)) if affordable > self.learner.envs else None

    def with_parameters(self, parameters: dict[str, ParameterConfig]) -> Self:
        """Return a copy with another `parameters` section, which is not validated."""
        return self.model_copy(update={"parameters": parameters})


ConfigSource = RunConfig | Mapping[str, Any] | str | Path

_KINDS: dict[str, tuple[Mapping[str, str], type, str]] = {
    "curriculum": (curricula.KINDS, curricula.Curriculum, "auto"),
    "learner": (learners.KINDS, learners.Learner, "ppo"),
}
_NOT_IN_FORMAT_1 = {
    *("target_share", "start", "auto_bound", "target_from"),
    *("normalise_epsilon", "history_differences", "saturation_weight", "entropy_schedule"),
    *("horizon_seconds", "adaptive_kl", "symmetric", "input_gain", "weight_decay", "optimiser", "estimates"),
    *("memory", "memory_size", "memory_steps", "encoder"),
}


def _find_class(section: str, kind: str) -> Any:
    return find_kind(kind, *_KINDS[section][:2])


def load_config(source: ConfigSource, overrides: Overrides = (), *, seed: int | None = None) -> RunConfig:
    """Load and validate a run's config, or raise an `InputError` that lists its problems.

    `source` is a preset's name, the path of a YAML file, a mapping or a `RunConfig`. `overrides` changes dotted keys,
    and `seed` is short for overriding the key `seed`.

    ```python
    config = load_config("pendulum", {"learner.learning_rate": 1e-3}, seed=1)
    ```
    """
    changes = parse_overrides(overrides)
    if seed is not None and changes.setdefault("seed", seed) != seed:
        raise InputError(f"The seed is given twice, as {seed} and as {changes['seed']}. Keep one.")
    if isinstance(source, RunConfig):
        # Pass on only the keys that were set, so that a change of kind brings the new kind's defaults.
        unstored = {"logs": source.logs and source.logs.model_dump()}
        unstored["tune"] = source.tune and {key: axis.model_dump() for key, axis in source.tune.items()}
        given = Document(source.given() | unstored, "config")
        if not changes:
            return source
        config = build_config(given, source.folder, changes, source._samples_copy)
        return config.with_derived(env=config.env.reading(source.env._copies)) if source.env._copies else config
    if isinstance(source, Mapping):
        return _new_config(Document(dict(source), "config"), Path.cwd(), changes)
    path = Path(source).expanduser()
    folder = path.resolve().parent
    if not path.is_file():
        if (preset := presets.find(str(source))) is None:
            what = "a folder, not a config file" if path.is_dir() else "neither a file nor a preset"
            raise InputError(f"'{source}' is {what}. {suggest(str(source), presets.names())}")
        path, folder = preset, Path.cwd()
    document = read_yaml(path)
    if isinstance(document.data, dict):
        document.data.setdefault("name", path.stem[:100])
    return _new_config(document, folder, changes)


def _new_config(document: Document, folder: Path, changes: Mapping[str, Any]) -> RunConfig:
    """Build a config for a new run, and refuse it if it holds a secret in plain text.

    A secret that `changes` replaces is allowed, because it is never stored.
    """
    config = build_config(document, str(folder), changes)
    refuse_secrets(config.given() | {"tune": document.data.get("tune")}, document.locate)
    return config


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return `overrides` as a dictionary from dotted keys to values, parsing each `key=value` string as YAML."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    changes = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--set {redact(override)}: expected key=value, as in --set learner.learning_rate=1e-3.")
        changes[key.strip()] = parse_yaml(text, f"--set {key}").data
    return changes


def build_config(
    document: Document, folder: str | None, changes: Mapping[str, Any], samples_copy: Path | None = None
) -> RunConfig:
    """Apply `changes`, which map dotted keys to values, to a parsed YAML `document`, and validate the result.

    `folder`, if given, is made importable, and relative paths are looked for in it. `samples_copy` is a stored run's
    own copy of the target's samples file, which is then read in place of the original.
    """
    if not isinstance(document.data, dict):
        raise InputError(f"{document.source} must hold sections such as `env:` and `parameters:`.")
    refuse_secrets(changes, lambda _: "--set")
    data = copy.deepcopy(document.data)
    for section in _KINDS:
        data[section] = _as_section(data.get(section), section)
    given = {section: dict(data[section]) for section in _KINDS}
    changed = [_assign(data, key, copy.deepcopy(value)) for key, value in changes.items()]
    # Unlike `Path.is_dir`, this also answers for a name that is too long for the file system.
    if folder and os.path.isdir(source := Path(folder, str(data.get("import_from") or "")).expanduser()):  # noqa: PTH112
        make_importable(source.resolve())

    def locate(path: KeyPath) -> str:
        return "--set" if any(path[: len(key)] == key[: len(path)] for key in changed) else document.locate(path)

    problems: list[str] = []

    def validate(model: type[BaseModel], values: Any, path: KeyPath) -> Any:
        try:
            return model.model_validate(values, context={"folder": folder})
        except ValidationError as error:
            problems.extend(explain(error, model, path, locate))
            return model.model_construct()  # so that the other sections' problems are found too

    for section in _KINDS:
        values = _as_section(data.get(section), section)
        implied = "kind" not in values
        values["kind"] = section_kind(section, values)
        try:
            model = _find_class(section, values["kind"]).Config
        except InputError as error:
            raise InputError(f"{locate((section, 'kind'))}: {section}.kind: {error}") from error
        if not implied and values["kind"] != section_kind(section, given[section]):
            # The file's settings were meant for another kind: keep those that this one knows too.
            kept = model.model_fields.keys() - _written_defaults(section, given[section])
            values = {k: v for k, v in values.items() if k in kept or locate((section, k)) == "--set"}
        elif section == "curriculum" and values != given[section]:
            # Defaults that were written out follow the change, unless the run's checkpoints depend on them.
            stale = {key for key in _written_defaults(section, given[section]) if not model.roles(key)}
            values = {k: v for k, v in values.items() if k not in stale or locate((section, k)) == "--set"}
        data[section] = validate(model, values, (section,))
        if implied:
            data[section].model_fields_set.discard("kind")
    # A section left empty, with all its lines commented out, means its defaults.
    empty = {key for key in ("correlations", "observation", "evaluation") if data.get(key) is None}
    config = validate(RunConfig, {key: value for key, value in data.items() if key not in empty}, ())
    if problems:
        raise Problems(*problems)
    config._folder, config._samples_copy = (config.import_from or folder) if folder else "", samples_copy
    hide_secrets_of(config.given())
    for name, parameter in config.parameters.items():
        if not (parameter.has_target or config.target):
            where = locate(("parameters", name))
            problems.append(
                f"{where}: parameters.{name}: give `range: [low, high]`, `values`, a `value` or a `target`."
            )
    if problems:
        raise Problems(*problems)
    return _with_dependent_defaults(config)


def _with_dependent_defaults(config: RunConfig) -> RunConfig:
    """Return a copy with the defaults filled in that depend on other keys of the config."""
    # Constants move to the env section, so that code that draws, plots or searches parameters never sees them.
    constants = {name: parameter for name, parameter in config.parameters.items() if parameter.value is not None}
    env = config.env.with_constants(constants).with_default_device(getattr(config.learner, "device", None))
    config = config.with_derived(env=env, parameters={n: p for n, p in config.parameters.items() if n not in constants})
    curriculum = config.curriculum.with_dependent_defaults()
    if config.failures and getattr(curriculum, "particles", None) == "ended":
        curriculum = curriculum.with_defaults(particles="fresh")  # it would take the failures for its own draws
    config = config.with_derived(curriculum=curriculum)
    if budget := config.max_steps:
        config = config.with_defaults(iterations=MAX_ITERATIONS)
        steps = config.steps_per_iteration
        # Other particles take extra steps in every iteration, so short iterations would waste the budget.
        if getattr(curriculum, "particles", "ended") == "ended":
            steps = min(steps, max(budget // ITERATIONS_IN_A_BUDGET, SHORTEST_ITERATION))
        config = config.with_defaults(steps_per_iteration=max(steps, config.learner.shortest_iteration()))
    if config.learner_class().critic_can_see_parameters:
        config = config.with_derived(observation=config.observation.with_defaults(parameters="critic"))
    if history := config.learner.default_history():
        config = config.with_derived(observation=config.observation.with_defaults(history=history))
    parameters = dict(config.parameters)
    for name, parameter in parameters.items():
        if not (parameter.has_target or parameter.bounds):
            column = config._read_samples()[name]
            if not np.ptp(column):
                raise InputError(f"parameters.{name}: all of its samples are {column[0]:g}. Give it `bounds`.")
            parameters[name] = parameter.with_derived(bounds=(float(column.min()), float(column.max())))
    return config.with_parameters(parameters)


def section_kind(section: str, values: Mapping[str, Any]) -> str:
    """Return the kind that a `curriculum` or `learner` section selects.

    A curriculum without a kind is SPDR if it has settings that `auto` lacks.
    """
    if (
        section == "curriculum"
        and "kind" not in values
        and values.keys() - _find_class(section, "auto").Config.model_fields.keys()
    ):
        return "spdr"
    return values.get("kind", _KINDS[section][2])


def _written_defaults(section: str, values: Mapping[str, Any]) -> set[str]:
    """Return the keys that merely repeat their defaults, if the section has every key written out.

    A run's config.yaml is written that way. For any other section the result is empty, because the user chose each key.
    """
    try:
        model = _find_class(section, section_kind(section, values)).Config
        whole = model.model_validate(values).with_dependent_defaults().model_dump()
    except (InputError, ValidationError):
        return set()
    if model.model_fields.keys() - values.keys() - _NOT_IN_FORMAT_1:
        return set()
    chosen = dict(values)
    for key in [*values, *values]:  # twice, since one key may be needed only as long as another is there
        rest = {name: x for name, x in chosen.items() if name != key}
        with suppress(ValidationError):
            if model.model_validate(rest).with_dependent_defaults().model_dump() == whole:
                chosen = rest
    return values.keys() - chosen.keys()


def _as_section(values: Any, section: str) -> dict[str, Any]:
    values = {"kind": values} if isinstance(values, str) else {} if values is None else values
    if not isinstance(values, dict):
        raise InputError(f"{section}: expected a section such as {{kind: {_KINDS[section][2]}}}, got {values!r}.")
    if "kind" not in values:
        return dict(values)
    kind = str(values["kind"])
    return values | {"kind": kind if ":" in kind else canonical(kind)}


def _assign(data: dict[str, Any], key: str, value: Any) -> KeyPath:
    """Set a dotted key in nested dictionaries, and return its path.

    Existing names that contain dots, as parameters' names may, are matched whole.
    """
    path: list[str] = []
    while key not in data and "." in key:
        whole = [name for name in data if key.startswith(f"{name}.")]
        head = max(whole, key=lambda name: len(str(name))) if whole else key.partition(".")[0]
        if data.get(head) is None:
            data[head] = {}
        if not path and head in ("env", *_KINDS) and isinstance(data[head], str):
            data[head] = {"id" if head == "env" else "kind": data[head]}
        path.append(str(head))
        if not isinstance(data[head], dict):
            raise InputError(f"--set: {'.'.join(path)} is a value, not a section. Set it as a whole.")
        data, key = data[head], key[len(str(head)) + 1 :]
    data[next((name for name in data if str(name) == key), key)] = value
    return (*path, key)


def flatten_keys(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested dictionaries into one with dotted keys, so that `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= flatten_keys(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
