"""`Settings`, the base class of every section of a config, and the error messages for settings that are invalid."""

import reprlib
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FieldSerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
)

from rlcore.errors import suggest
from rlcore.support import free_form
from rlcore.support.secrets import masked, texts_in, with_variables
from rlcore.support.yaml_file import Bare, KeyPath


def canonical(name: str) -> str:
    """Return a name in lower case and with hyphens for underscores, so that `Zero_Order` matches `zero-order`."""
    return name.strip().lower().replace("_", "-")


def _beside_the_config(text: str, info: ValidationInfo) -> str:
    """Return a path as an absolute one, so that a run's own config.yaml works from any folder."""
    path = Path(text).expanduser()
    beside = Path((info.context or {}).get("folder") or "") / path
    return str((beside if beside.exists() else path).resolve())


FilePath = Annotated[
    str, BeforeValidator(lambda x: str(x) if isinstance(x, Path) else x), AfterValidator(_beside_the_config)
]
"""The type of a setting that names a file. A relative path is tried beside the config, and then in the working folder.
"""


class Role(Enum):
    """A mark that says whether a setting may change on resume, written as in `Annotated[int, Fixed]`."""

    FIXED = auto()
    INITIAL = auto()
    OPERATIONAL = auto()


Fixed = Role.FIXED
"""Marks a setting that defines the run or gives its checkpoints their meaning, and so cannot change on resume."""
Initial = Role.INITIAL
"""Marks a setting that only acts when a run begins. Changing it on resume is refused, since it would have no effect."""
Operational = Role.OPERATIONAL
"""Marks a setting that does not affect results, such as a timeout. Runs that differ in it are still comparable."""


class Settings(BaseModel):
    """The base class of a config section: an immutable pydantic model that refuses unknown keys.

    The string under each field is its documentation.

    ```python
    class MyConfig(Settings):
        width: Annotated[int, Fixed] = 64
        "The number of units in the hidden layer."
    ```
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @classmethod
    def roles(cls, name: str) -> list[Role]:
        """Return the marks, such as `Fixed`, on the field `name`."""
        return [mark for mark in cls.model_fields[name].metadata if isinstance(mark, Role)]

    def with_derived(self, **values: Any) -> Self:
        """Return a copy with these values, without validating them or counting them as set by the user.

        If the config is changed later, such values are derived again instead of being kept.
        """
        derived = self.model_copy(update=values)
        derived.model_fields_set.intersection_update(self.model_fields_set)
        return derived

    def with_defaults(self, **values: Any) -> Self:
        """Return a copy with these values for the fields that the user has not set, in the manner of `with_derived`."""
        return self.with_derived(**{name: x for name, x in values.items() if name not in self.model_fields_set})

    def with_dependent_defaults(self) -> Self:
        """Return a copy with the defaults filled in that depend on the section's other settings."""
        return self

    def with_variables(self) -> Self:
        """Return a copy with each `${env:NAME}` replaced by the variable's value. The copy must never be stored."""
        sections = {name: x.with_variables() for name, x in self if isinstance(x, Settings)}
        values = {name: with_variables(x) for name, x in self if any("${" in text for text in texts_in(x))}
        return self.with_derived(**sections, **values)

    def at_defaults(self) -> set[str]:
        """Return the names of the fields whose values equal their defaults.

        pydantic's `exclude_defaults` cannot tell, because it skips fields that have a serializer, as all of these do.
        """
        fields = type(self).model_fields.items()
        return {name for name, field in fields if getattr(self, name) == field.get_default(call_default_factory=True)}

    def keys_with(self, role: Role) -> list[str]:
        """Return the dotted keys of the fields that have this `role`, in this section and those nested in it."""
        keys = []
        for name in type(self).model_fields:
            if role in self.roles(name):
                keys.append(name)
            elif isinstance(section := getattr(self, name), Settings):
                keys += [f"{name}.{key}" for key in section.keys_with(role)]
        return keys

    def has_role(self, key: str, role: Role) -> bool:
        """Return whether the dotted `key` is a field with this `role`, or lies inside one."""
        return any(f"{key}.".startswith(f"{marked}.") for marked in self.keys_with(role))

    @field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        choices = get_args(annotation)
        if _is_free_form(annotation):
            return free_form.read(value, str(info.field_name))
        if isinstance(value, bool) and bool not in (annotation, *choices):
            raise ValueError("true or false does not fit here")
        if isinstance(value, str):
            literals = [x for x in (annotation, *choices) if get_origin(x) is Literal]
            words = {canonical(word): word for literal in literals for word in get_args(literal)}
            return words.get(canonical(value), str(value) if isinstance(value, Bare) else value)
        return value

    @field_serializer("*", mode="wrap", when_used="json")
    def _store_as_given(self, value: Any, default: SerializerFunctionWrapHandler, info: FieldSerializationInfo) -> Any:
        is_free = _is_free_form(type(self).model_fields[info.field_name].annotation)
        return free_form.stored(value) if is_free else default(value)


def _is_free_form(annotation: Any) -> bool:
    return annotation in (Any, dict) or (
        get_origin(annotation) is not Literal and any(map(_is_free_form, get_args(annotation)))
    )


def explain(
    error: ValidationError, model: type[BaseModel], prefix: KeyPath, locate: Callable[[KeyPath], str]
) -> list[str]:
    """Turn pydantic's `error` for `model` into one line for each bad key, saying where it is and what is wrong.

    `prefix` is the section's path in the config, and `locate` returns the file and line of a key.
    """
    lines: dict[KeyPath, str] = {}
    # A misspelt key comes first, since it explains the missing one that follows.
    for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
        inner, section = _follow(model, problem["loc"])
        (given,) = masked({".".join(map(str, inner)): problem["input"]}).values()  # before a part of it is cut out
        got = f", got {reprlib.repr(given)}."
        if problem["type"] == "extra_forbidden":
            message = f"unknown key. {suggest(str(inner[-1]), section.model_fields)}"
        elif problem["type"] == "missing":
            message = "this is required. Add it."
        elif problem["type"] == "value_error":
            message = f"{problem['ctx']['error']}."
        elif problem["type"] in ("model_type", "dict_type"):
            message = "expected a section of `key: value` pairs" + got
        elif problem["type"] == "tuple_type":
            message = "expected a list in square brackets" + got
        else:
            message = problem["msg"].replace("Input should", "should").replace("Tuple", "the list") + got
        path = (*prefix, *inner)
        lines.setdefault(path, f"{locate(path)}: {'.'.join(map(str, path)) or 'config'}: {message}")
    return list(lines.values())


def _follow(model: type[BaseModel], location: KeyPath) -> tuple[KeyPath, type[BaseModel]]:
    """Return the keys in an error's `location`, without pydantic's union tags, and the last key's section."""
    annotation: Any = model
    for depth, key in enumerate(location):
        if get_args(annotation)[1:] == (type(None),) and get_origin(get_args(annotation)[0]) is dict:
            annotation = get_args(annotation)[0]
        options = [annotation, *get_args(annotation)]
        if get_origin(annotation) is dict:
            annotation = options[-1]
        elif sections := [x for x in options if isinstance(x, type) and issubclass(x, BaseModel)]:
            model = sections[0]
            annotation = model.model_fields[str(key)].annotation if key in model.model_fields else None
        elif isinstance(key, str):
            return location[:depth], model
    return location, model
