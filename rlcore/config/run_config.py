"""A run's config: its sections, and reading it from a preset, a file or a mapping."""

import copy
import math
from collections.abc import Mapping, Sequence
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
LEAST_STEPS_OF_A_ROW = 2500

Overrides = Sequence[str] | Mapping[str, Any]
"""Either `["a.b=value", ...]`, with values in YAML, or `{"a.b": value}`."""


class EvaluationConfig(Settings):
    episodes: int = Field(100, ge=1, le=100_000)
    """Episodes on the target for the final `target_return`."""
    keep: Literal["best", "last"] = "best"
    """The run's policy: the last, or the best by mean and worst tenth on other episodes than the final ones."""
    interim_episodes: int = Field(16, ge=1, le=100_000)
    """Episodes on the target for each point of the learning curve. They do not count as training steps."""
    every: int = Field(1, ge=1)
    """Iterations between those points. With `max_steps` alone, more where episodes are long."""
    greedy: bool = True
    """Set to false to sample actions."""
    discount: float = Field(1.0, gt=0, le=1)
    """Discounts evaluated returns."""
    maps: bool = True
    """Map robustness for the report when training ends, if that takes at most half as many steps again."""


class RunConfig(Settings):
    env: EnvConfig
    parameters: Annotated[dict[str, ParameterConfig], Fixed] = Field(default_factory=dict, max_length=MAX_PARAMETERS)
    correlations: Annotated[Correlations, Fixed] = Correlations()
    target: Annotated[TargetConfig | None, Fixed] = None
    failures: Annotated[FailuresConfig | None, Fixed] = None
    ranges: Annotated[Literal["uniform", "gaussian"], Fixed] = "uniform"
    """The target that a parameter's `range` stands for. `gaussian` has the same mean and deviation."""
    out_of_bounds: Literal["clip", "redraw"] = "clip"
    """A Gaussian draw outside the bounds is clipped, or drawn again up to 100 times."""
    observation: Annotated[ObservationConfig, Fixed] = ObservationConfig()
    curriculum: SerializeAsAny[curricula.CurriculumConfig]
    learner: SerializeAsAny[learners.LearnerConfig]
    reward: RewardConfig | None = None
    evaluation: EvaluationConfig = EvaluationConfig()
    metrics: tuple[str, ...] | None = None
    """The numbers in `info` to record, by name or with wildcards. By default all of them, up to 32."""
    own_files: Annotated[tuple[str, ...], Operational] = ()
    """Files that the run records and copies, as patterns beside the config. A leading `!` leaves files out."""
    logs: LogsConfig | None = Field(None, exclude=True)  # for `fit` alone, so no run stores it
    tune: dict[str, Axis] | None = Field(None, exclude=True, min_length=1)
    """For `rlcore tune` alone: dotted keys, each with what to try. It replaces the default search space."""
    iterations: int = Field(40, ge=1, le=MAX_ITERATIONS)
    """Rounds of training and moving the curriculum. With `max_steps`, the default is as many as those allow."""
    steps_per_iteration: int = Field(16_000, ge=1, le=100_000_000)
    """Environment steps that the learner trains on in each attempt. Under a small `max_steps`, the default is less."""
    max_steps: int | None = Field(None, ge=1)
    """The budget, as a hard cap on `train_steps`. Schedules then run over it."""
    carry_episodes: bool = True
    """Episodes that are under way when an iteration ends go on in the next, under PPO or SB3. False abandons them."""
    attempts: int = Field(3, ge=1, le=100)
    """Tries at an iteration whose result is poor, each with a new seed."""
    seed: Annotated[int, Fixed] = Field(0, ge=0, lt=2**63)
    """Everything random derives from this."""
    warm_start: Annotated[FilePath | None, Fixed] = None
    """An earlier run's folder. Its learner is where this one begins; the run keeps its own copy."""
    threads: Annotated[int, Operational] = Field(1, ge=1, le=1024)
    """The number of threads that BLAS and torch may use. Changing it may change the last bits of the result."""
    import_from: FilePath | None = None
    """The folder in which `module:name` is looked for, if that is not the config's own."""
    name: Annotated[str, Fixed] = Field("run", min_length=1, max_length=100)
    """The MLflow experiment, and the stem of default folders. Defaults to the preset's or file's name."""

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
        """Where the user's own modules and files are looked for."""
        return self._folder

    def context_space(self) -> ContextSpace:
        return ContextSpace(
            self.parameters,
            self.correlations,
            redraw=self.out_of_bounds == "redraw",
            gaussian_ranges=self.ranges == "gaussian",
            samples=self._read_samples if self.target else None,
        )

    def _read_samples(self) -> dict[str, np.ndarray]:
        assert self.target
        if self._samples is None:
            self._samples = read_samples(self._samples_copy or self.target.samples, self.parameters)
        return self._samples

    def with_target_checksum(self) -> Self:
        """And that of the failures' file."""
        files = {} if self._samples_copy else {"target": self.target, "failures": self.failures}
        with_sums = {key: x.with_derived(sha256=checksum(x.samples, key)) for key, x in files.items() if x}
        return self.with_derived(**with_sums) if with_sums else self

    def simulator(self) -> Simulator:
        make_importable(self.folder)
        return Simulator(self.env, self.context_space(), self.observation, self.metrics)

    def learner_class(self) -> type[learners.Learner]:
        make_importable(self.folder)
        return _find_class("learner", self.learner.kind)

    def new_curriculum(self) -> curricula.Curriculum:
        make_importable(self.folder)
        return _find_class("curriculum", self.curriculum.kind)(self.curriculum.with_variables(), self.context_space())

    def data(self) -> dict[str, Any]:
        """As JSON data, with every default written out."""
        data = self.model_dump(mode="json")
        for name, parameter in {**self.parameters, **self.env.constants}.items():
            repeated = parameter.at_defaults() if parameter.match_of else None  # there may be hundreds
            data["parameters"][name] = parameter.model_dump(mode="json", exclude_none=True, exclude=repeated)
        return data

    def given(self) -> dict[str, Any]:
        """As JSON data, with only the keys that somebody set."""
        data = self.model_dump(mode="json", exclude_unset=True)
        for name, constant in self.env.constants.items():
            data.setdefault("parameters", {})[name] = constant.model_dump(mode="json", exclude_unset=True)
        return data

    def with_nominal(self, nominal: Mapping[str, float | None]) -> Self:
        parameters = {
            name: parameter.model_copy(update={"nominal": nominal[name]}) if parameter.nominal is None else parameter
            for name, parameter in self.parameters.items()
        }
        unknown = [name for name, p in parameters.items() if p.range and p.nominal is None and not p.start]
        ParameterProblems.raise_any(dict.fromkeys(unknown, "its own value is unknown. Add `nominal:` beside `range`."))
        return self.with_parameters(parameters)

    def with_each_expanded(self) -> Self:
        parameters = expanded(self.env, self.parameters)
        if len(parameters) > MAX_PARAMETERS:
            raise InputError(f"parameters: `each` makes {len(parameters):,}, over the limit of {MAX_PARAMETERS:,}.")
        return self.with_parameters(parameters)

    def with_defaults_for(self, batch: Batch) -> Self:
        """Those that depend on the environment."""
        evaluation, max_episode_steps = self.evaluation, batch.max_episode_steps
        derived = self.learner_class().derived_settings(
            max_episode_steps, ActionMap(batch.action_space), self._rows(batch)
        )
        learner = self.learner
        if self.warm_start:  # its weights bring their own
            derived.pop("activation", None)
        else:
            learner = learner.for_observations(batch.observation_space)
        if batch.on_device and max_episode_steps and self.steps_per_iteration < learner.envs * max_episode_steps:
            self = self.with_defaults(steps_per_iteration=learner.envs * max_episode_steps)  # no episode is carried
        if self.iterations == MAX_ITERATIONS and max_episode_steps:
            cost = evaluation.interim_episodes * max_episode_steps / self.steps_per_iteration
            every = min(math.ceil(2 * cost), 5)
            if batch.preferred_size and self.max_steps:  # there, an evaluation's steps cost as much as training's
                every = max(every, min(math.ceil(10 * cost), self.max_steps // self.steps_per_iteration // 8))
            evaluation = evaluation.with_defaults(every=every)
        return self.with_derived(learner=learner.with_defaults(**derived), evaluation=evaluation)

    def _rows(self, batch: Batch) -> int | None:
        """More rows leave each fewer steps. That only does no harm in a long run whose episodes outlast iterations."""
        carries = self.carry_episodes and getattr(self.curriculum, "particles", "fresh") == "fresh"
        if not (batch.preferred_size and carries) or self.learner.model_fields_set & {"envs", "rollout_steps"}:
            return None
        budget = min(self.max_steps or math.inf, self.iterations * self.steps_per_iteration)
        affordable = min(budget / LEAST_STEPS_OF_A_ROW, self.steps_per_iteration / 32, batch.preferred_size)
        return 2 ** int(math.log2(affordable)) if affordable > self.learner.envs else None

    def with_parameters(self, parameters: dict[str, ParameterConfig]) -> Self:
        return self.model_copy(update={"parameters": parameters})


ConfigSource = RunConfig | Mapping[str, Any] | str | Path

_KINDS: dict[str, tuple[Mapping[str, str], type, str]] = {
    "curriculum": (curricula.KINDS, curricula.Curriculum, "auto"),
    "learner": (learners.KINDS, learners.Learner, "ppo"),
}
_NOT_IN_FORMAT_1 = {
    "target_share",
    "normalise_epsilon",
    "history_differences",
    "saturation_weight",
    "entropy_schedule",
} | {"memory", "memory_size", "memory_steps", "encoder"}


def _find_class(section: str, kind: str) -> Any:
    return find_kind(kind, *_KINDS[section][:2])


def load_config(source: ConfigSource, overrides: Overrides = (), *, seed: int | None = None) -> RunConfig:
    """Read a preset's name, a YAML file's path or a mapping, and apply `overrides`."""
    changes = parse_overrides(overrides)
    if seed is not None and changes.setdefault("seed", seed) != seed:
        raise InputError(f"The seed is given twice, as {seed} and as {changes['seed']}. Keep one.")
    if isinstance(source, RunConfig):
        # Only what was set, so that a change of kind brings that kind's own defaults.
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
    """Unlike a stored run's, it may hold no secret. One that `changes` replaces is never stored."""
    config = build_config(document, str(folder), changes)
    refuse_secrets(config.given() | {"tune": document.data.get("tune")}, document.locate)
    return config


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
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
    """Validate `document` with `changes` applied. `folder`, if given, becomes importable.

    `samples_copy` is a run's own copy of its target's file.
    """
    if not isinstance(document.data, dict):
        raise InputError(f"{document.source} must hold sections such as `env:` and `parameters:`.")
    refuse_secrets(changes, lambda _: "--set")
    data = copy.deepcopy(document.data)
    for section in _KINDS:
        data[section] = _as_section(data.get(section), section)
    given = {section: dict(data[section]) for section in _KINDS}
    changed = [_assign(data, key, copy.deepcopy(value)) for key, value in changes.items()]
    if folder:
        make_importable(Path(folder, str(data.get("import_from") or "")).expanduser().resolve())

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
        values["kind"] = _kind(section, values)
        try:
            model = _find_class(section, values["kind"]).Config
        except InputError as error:
            raise InputError(f"{locate((section, 'kind'))}: {section}.kind: {error}") from error
        if not implied and values["kind"] != _kind(section, given[section]):
            # The file's settings were meant for another kind: keep those that this one knows too.
            kept = model.model_fields.keys() - _written_defaults(section, given[section])
            values = {k: v for k, v in values.items() if k in kept or locate((section, k)) == "--set"}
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
    # A constant belongs to the environment, so nothing that draws, plots or searches parameters meets it.
    constants = {name: parameter for name, parameter in config.parameters.items() if parameter.value is not None}
    env = config.env.with_constants(constants).with_default_device(getattr(config.learner, "device", None))
    config = config.with_derived(env=env, parameters={n: p for n, p in config.parameters.items() if n not in constants})
    if budget := config.max_steps:
        config = config.with_defaults(iterations=MAX_ITERATIONS)
        steps = config.steps_per_iteration
        if not isinstance(config.curriculum, curricula.SampledConfig):  # those pay for episodes at every iteration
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


def _kind(section: str, values: Mapping[str, Any]) -> str:
    """Without a kind, SPDR's settings mean SPDR."""
    if (
        section == "curriculum"
        and "kind" not in values
        and values.keys() - _find_class(section, "auto").Config.model_fields.keys()
    ):
        return "spdr"
    return values.get("kind", _KINDS[section][2])


def _written_defaults(section: str, values: Mapping[str, Any]) -> set[str]:
    """In a section with every key written out, as in a run's config.yaml, the keys that nobody chose."""
    try:
        model = _find_class(section, _kind(section, values)).Config
        settings = model.model_validate(values)
    except (InputError, ValidationError):
        return set()
    return set() if model.model_fields.keys() - values.keys() - _NOT_IN_FORMAT_1 else settings.at_defaults()


def _as_section(values: Any, section: str) -> dict[str, Any]:
    values = {"kind": values} if isinstance(values, str) else {} if values is None else values
    if not isinstance(values, dict):
        raise InputError(f"{section}: expected a section such as {{kind: {_KINDS[section][2]}}}, got {values!r}.")
    if "kind" not in values:
        return dict(values)
    kind = str(values["kind"])
    return values | {"kind": kind if ":" in kind else canonical(kind)}


def _assign(data: dict[str, Any], key: str, value: Any) -> KeyPath:
    """Set a dotted key. Names that hold dots themselves, as parameters' may, are matched whole."""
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
    """Nested sections as `{"a.b": value}`."""
    flat: dict[str, Any] = {}
    for key, value in data.items():
        flat |= flatten_keys(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
