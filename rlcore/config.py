"""A run's config: its sections, and reading it from a preset, a file or a mapping."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, PrivateAttr, SerializeAsAny, ValidationError, field_validator

from rlcore import presets
from rlcore.contexts.parameters import Correlations, ParameterConfig
from rlcore.contexts.space import ContextSpace
from rlcore.curricula import base as curricula
from rlcore.envs.make import EnvConfig
from rlcore.errors import InputError, suggest
from rlcore.learners import base as learners
from rlcore.rewards.config import RewardConfig
from rlcore.rollout.observer import ObservationConfig
from rlcore.rollout.simulator import Simulator
from rlcore.support.own_modules import make_importable
from rlcore.support.plugins import find_kind
from rlcore.support.settings import FilePath, Fixed, Operational, Settings, canonical, explain
from rlcore.support.yaml_file import Document, KeyPath, parse_yaml, read_yaml

MAX_PARAMETERS = 50
MAX_ITERATIONS = 100_000

Overrides = Sequence[str] | Mapping[str, Any]
"""Either `["a.b=value", ...]`, with values in YAML, or `{"a.b": value}`."""


class EvaluationConfig(Settings):
    episodes: int = Field(100, ge=1, le=100_000)
    """Episodes on the target for the final `target_return`."""
    interim_episodes: int = Field(16, ge=1, le=100_000)
    """Episodes on the target for each point of the learning curve. They do not count as training steps."""
    every: int = Field(1, ge=1)
    """Iterations between those points."""
    greedy: bool = True
    """Set to false to sample actions."""
    discount: float = Field(1.0, gt=0, le=1)
    """Discounts evaluated returns."""
    maps: bool = True
    """Map robustness for the report when training ends, if that takes at most half as many steps again."""


class RunConfig(Settings):
    env: EnvConfig
    parameters: Annotated[dict[str, ParameterConfig], Fixed] = Field(min_length=1, max_length=MAX_PARAMETERS)
    correlations: Annotated[Correlations, Fixed] = Correlations()
    out_of_bounds: Literal["clip", "redraw"] = "clip"
    """A Gaussian draw outside the bounds is clipped, or drawn again up to 100 times."""
    observation: Annotated[ObservationConfig, Fixed] = ObservationConfig()
    curriculum: SerializeAsAny[curricula.CurriculumConfig]
    learner: SerializeAsAny[learners.LearnerConfig]
    reward: RewardConfig | None = None
    evaluation: EvaluationConfig = EvaluationConfig()
    iterations: int = Field(40, ge=1, le=MAX_ITERATIONS)
    """Rounds of training, sampling and moving the distribution."""
    steps_per_iteration: int = Field(16_000, ge=1, le=100_000_000)
    """Environment steps that the learner trains on in each attempt."""
    max_steps: int | None = Field(None, ge=1)
    """A hard cap on `train_steps`. Schedules then run over it."""
    attempts: int = Field(3, ge=1, le=100)
    """Tries at an iteration whose result is poor, each with a new seed."""
    seed: Annotated[int, Fixed] = Field(0, ge=0, lt=2**63)
    """Everything random derives from this."""
    warm_start: Annotated[FilePath | None, Fixed] = None
    """An earlier run's folder. Its learner is where this one begins; the run keeps its own copy."""
    threads: Annotated[int, Operational] = Field(1, ge=1, le=1024)
    """For BLAS and torch. More only pays for wide networks, and may change the last bits."""
    import_from: FilePath | None = None
    """The folder in which `module:name` is looked for, if that is not the config's own."""
    name: Annotated[str, Fixed] = Field("run", min_length=1, max_length=100)
    """The MLflow experiment, and the stem of default folders. Defaults to the preset's or file's name."""

    _folder: str = PrivateAttr("")

    @field_validator("env", mode="before")
    @classmethod
    def _id_alone(cls, value: Any) -> Any:
        return {"id": value} if isinstance(value, str) else value

    @property
    def folder(self) -> str:
        """Where the user's own modules and files are looked for."""
        return self._folder

    def context_space(self) -> ContextSpace:
        return ContextSpace(self.parameters, self.correlations, redraw=self.out_of_bounds == "redraw")

    def simulator(self) -> Simulator:
        make_importable(self.folder)
        return Simulator(self.env, self.context_space(), self.observation)

    def learner_class(self) -> type[learners.Learner]:
        make_importable(self.folder)
        return _find_class("learner", self.learner.kind)

    def new_curriculum(self) -> curricula.Curriculum:
        make_importable(self.folder)
        return _find_class("curriculum", self.curriculum.kind)(self.curriculum, self.context_space())

    def data(self) -> dict[str, Any]:
        """As JSON data, with every default written out."""
        data = self.model_dump(mode="json")
        for name, parameter in self.parameters.items():
            data["parameters"][name] = parameter.model_dump(mode="json", exclude_none=True)
        return data

    def given(self) -> dict[str, Any]:
        """As JSON data, with only the keys that somebody set."""
        return self.model_dump(mode="json", exclude_unset=True)

    def with_nominal(self, nominal: Mapping[str, float | None]) -> Self:
        parameters = {
            name: parameter.model_copy(update={"nominal": nominal[name]}) if parameter.nominal is None else parameter
            for name, parameter in self.parameters.items()
        }
        for name, parameter in parameters.items():
            if parameter.range and parameter.nominal is None:
                raise InputError(f"parameters.{name}: its own value is unknown. Add `nominal:` beside `range`.")
        return self.with_parameters(parameters)

    def with_parameters(self, parameters: dict[str, ParameterConfig]) -> Self:
        return self.model_copy(update={"parameters": parameters})


ConfigSource = RunConfig | Mapping[str, Any] | str | Path

_KINDS: dict[str, tuple[Mapping[str, str], type, str]] = {
    "curriculum": (curricula.KINDS, curricula.Curriculum, "spdr"),
    "learner": (learners.KINDS, learners.Learner, "ppo"),
}


def _find_class(section: str, kind: str) -> Any:
    return find_kind(kind, *_KINDS[section][:2])


def load_config(source: ConfigSource, overrides: Overrides = (), *, seed: int | None = None) -> RunConfig:
    """Read a preset's name, a YAML file's path or a mapping, and apply `overrides`."""
    changes = parse_overrides(overrides)
    if seed is not None and changes.setdefault("seed", seed) != seed:
        raise InputError(f"The seed is given twice, as {seed} and as {changes['seed']}. Keep one.")
    if isinstance(source, RunConfig):
        # Only what was set, so that a change of kind brings that kind's own defaults.
        given = Document(source.given(), "config")
        return build_config(given, source.folder, changes) if changes else source
    if isinstance(source, Mapping):
        return build_config(Document(dict(source), "config"), str(Path.cwd()), changes)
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
    return build_config(document, str(folder), changes)


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    changes = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--set {override}: expected key=value, as in --set learner.learning_rate=1e-3.")
        changes[key.strip()] = parse_yaml(text, f"--set {key}").data
    return changes


def build_config(document: Document, folder: str | None, changes: Mapping[str, Any]) -> RunConfig:
    """Validate `document` with `changes` applied. `folder`, if given, becomes importable."""
    if not isinstance(document.data, dict):
        raise InputError(f"{document.source} must hold sections such as `env:` and `parameters:`.")
    data = copy.deepcopy(document.data)
    for section in _KINDS:
        data[section] = _as_section(data.get(section), section)
    given = {section: dict(data[section]) for section in _KINDS}
    changed = [_assign(data, key, copy.deepcopy(value)) for key, value in changes.items()]
    if folder:
        make_importable(Path(folder, str(data.get("import_from") or "")).expanduser().resolve())

    def locate(path: KeyPath) -> str:
        return "--set" if any(path[: len(key)] == key[: len(path)] for key in changed) else document.locate(path)

    def validate(model: type[BaseModel], values: Any, path: KeyPath) -> Any:
        try:
            return model.model_validate(values, context={"folder": folder})
        except ValidationError as error:
            raise InputError(explain(error, model, path, locate)) from None

    for section in _KINDS:
        values = _as_section(data.get(section), section)
        try:
            model = _find_class(section, values["kind"]).Config
        except InputError as error:
            raise InputError(f"{locate((section, 'kind'))}: {section}.kind: {error}") from error
        if values["kind"] != given[section]["kind"]:
            # The file's settings were meant for another kind: keep those that this one knows too.
            kept = model.model_fields.keys() - _written_defaults(section, given[section])
            values = {k: v for k, v in values.items() if k in kept or locate((section, k)) == "--set"}
        data[section] = validate(model, values, (section,))
    # A section left empty, with all its lines commented out, means its defaults.
    empty = {key for key in ("correlations", "observation", "evaluation") if data.get(key) is None}
    config = validate(RunConfig, {key: value for key, value in data.items() if key not in empty}, ())
    config._folder = config.import_from or folder or ""
    return config


def _written_defaults(section: str, values: Mapping[str, Any]) -> set[str]:
    """In a section with every key written out, as in a run's config.yaml, the keys that nobody chose."""
    try:
        model = _find_class(section, values["kind"]).Config
        chosen = model.model_validate(values).model_dump(exclude_defaults=True)
    except (InputError, ValidationError):
        return set()
    return values.keys() - chosen.keys() if values.keys() == model.model_fields.keys() else set()


def _as_section(values: Any, section: str) -> dict[str, Any]:
    values = {"kind": values} if isinstance(values, str) else {} if values is None else values
    if not isinstance(values, dict):
        raise InputError(f"{section}: expected a section such as {{kind: {_KINDS[section][2]}}}, got {values!r}.")
    kind = str(values.get("kind", _KINDS[section][2]))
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
