"""Keeps passwords and tokens out of configs, which are stored and shared.

A setting refers to a secret as `${env:NAME}`. The reference stays as it is in every config and stored file, and is
replaced by the environment variable's value only in the copy that goes to the code which needs it. `${text:...}` marks
text that merely looks like a secret.
"""

import copy
import json
import os
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlcore import redaction
from rlcore.errors import InputError, NonFiniteError, Problems, RunError, describe
from rlcore.redaction import is_named_secret, is_secret_name, redact, secrets_in
from rlcore.support.yaml_file import KeyPath, dump_yaml, read_yaml

_VARIABLE = re.compile(r"\$\{env:([A-Za-z_]\w*)\}")
_TEXT_SUFFIXES = (".yaml", ".json", ".html")
_PLAIN_TEXT = re.compile(r"(?s)\$\{text:(.*)\}")


def texts_in(data: Any) -> Iterator[str]:
    """Yield every string value in nested mappings, lists and tuples."""
    if isinstance(data, str):
        yield data
    elif isinstance(data, Mapping | list | tuple):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from texts_in(item)


def variables_in(data: Any) -> list[str]:
    """Return the sorted names of the environment variables that `data` refers to as `${env:NAME}`."""
    return sorted({name for text in texts_in(data) for name in _VARIABLE.findall(text)})


def with_variables(data: Any) -> Any:
    """Return a copy of `data` with each `${env:NAME}` replaced by the variable's value, and each `${text:X}` by `X`.

    Raises InputError if a variable is not set. The result must never be stored.
    """
    if type(data) is dict:
        return {key: with_variables(value) for key, value in data.items()}
    if type(data) in (list, tuple, set):
        return type(data)(map(with_variables, data))
    if not isinstance(data, str):
        return copy.deepcopy(data)
    return plain[1] if (plain := _PLAIN_TEXT.fullmatch(data)) else _VARIABLE.sub(_value_of, data)


def _value_of(reference: re.Match[str]) -> str:
    if (name := reference[1]) not in os.environ:
        raise InputError(f"The config refers to the environment variable {name}, which is not set. Set it.")
    redaction.hide_variable(name)
    return os.environ[name]


def refuse_secrets(settings: Mapping[str, Any], locate: Callable[[KeyPath], str]) -> None:
    """Raise an input error if any of these settings has a secret written out.

    `locate` returns the file and line of a key, for the message.
    """
    lines = [
        f"{locate(path)}: {'.'.join(map(str, path))}: this looks like a secret, and settings are stored and shared. "
        f"Put it in an environment variable and write '{_reference(path)}' in its place. "
        "If it is no secret, write it as '${text:VALUE}'."
        for path in written_secrets(settings)
    ]
    if lines:
        raise Problems(*lines)


def refuse_secret_labels(note: str | None, tags: Mapping[str, str]) -> None:
    """Raise InputError if a run's note or any of its tags seems to hold a secret."""
    if secrets_in(note or "") or any(map(secrets_in, tags)) or written_secrets(tags):
        raise InputError("The note or a tag looks as if it holds a secret, and both are stored and shared. Remove it.")


def written_secrets(settings: Mapping[str, Any]) -> dict[KeyPath, list[str]]:
    """Return the secrets that are written out in these settings, by the path of the value that holds them."""
    found: dict[KeyPath, list[str]] = {}

    def search(data: Any, path: KeyPath, name: str) -> None:
        # All that lies under a name such as `credentials` is secret, but a parameter may have any name.
        def name_of(key: Any) -> str:
            return "" if str(path[0] if path else key).startswith("parameters") else name * is_secret_name(name) or key

        if isinstance(data, Mapping):
            for key, item in data.items():
                search(item, (*path, key), name_of(str(key)))
        elif isinstance(data, list | tuple):
            for index, item in enumerate(data):
                follows_a_flag = index and re.fullmatch(r"--[\w-]+", str(data[index - 1]))
                search(item, (*path, index), name_of(data[index - 1]) if follows_a_flag else name)
        elif type(data) is int and is_secret_name(name) and len(str(data)) >= redaction.SHORTEST:
            found[path] = [str(data)]
        elif isinstance(data, str) and not _PLAIN_TEXT.fullmatch(data):
            is_secret = is_named_secret(name, data) and not _VARIABLE.search(data)
            if secrets := [data] * is_secret + secrets_in(data):
                found[path] = secrets

    search(settings, (), "")
    return found


def _reference(path: KeyPath) -> str:
    name = next(key for key in reversed(path) if isinstance(key, str)).rpartition(".")[2]
    return "${env:" + re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII).upper() + "}"


def masked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings with an `${env:NAME}` reference in place of each value that has a secret written out."""
    paths = written_secrets(settings)

    def mask(data: Any, path: KeyPath) -> Any:
        if path in paths:
            return _reference(path)
        if isinstance(data, Mapping):
            return {key: mask(item, (*path, key)) for key, item in data.items()}
        return [mask(x, (*path, index)) for index, x in enumerate(data)] if isinstance(data, list | tuple) else data

    return mask(settings, ()) if paths else dict(settings)


def hide_secrets_of(settings: Mapping[str, Any]) -> None:
    """From now on, redact from all messages the secrets in these settings and the variables that they refer to."""
    for name in variables_in(settings):
        redaction.hide_variable(name)
    for secrets in written_secrets(settings).values():
        for secret in secrets:
            redaction.hide_value(secret)


def is_same_setting(key: str, before: Any, after: Any) -> bool:
    """Return whether two values of the setting `key` count as equal when a run is resumed.

    Moving a secret into an environment variable is no change, and nor is marking a value with `${text:...}`.
    """
    if before == after:
        return True
    return bool(written_secrets({key: before})) and (bool(variables_in(after)) or with_variables(after) == before)


@contextmanager
def shareable(path: Path) -> Iterator[Path]:
    """Yield a path that is safe to upload: `path` itself, or a temporary copy of the same name without its secrets."""
    if path.suffix not in _TEXT_SUFFIXES or (content := without_secrets(path)) == path.read_bytes():
        yield path
        return
    with tempfile.TemporaryDirectory() as scratch:
        (clean := Path(scratch, path.name)).write_bytes(content)
        yield clean


def without_secrets(path: Path) -> bytes:
    """Return the content of a file in an output folder with its secrets removed. A config in it still loads."""
    content = path.read_bytes()
    if path.suffix == ".yaml":
        data = read_yaml(path).data
        return dump_yaml(masked(data)).encode() if written_secrets(data) else content
    if path.name == "run.json":
        data = json.loads(content)
        hidden = data | {"config": masked(data["config"])}
        return content if hidden == data else json.dumps(hidden, indent=2).encode()
    return redact(content.decode()).encode() if path.suffix in _TEXT_SUFFIXES else content


@contextmanager
def errors_without_secrets() -> Iterator[None]:
    """Replace an exception from the `with` block by a redacted one, if its message or traceback shows a secret.

    Prefect stores both for every flow and task that fails.
    """
    try:
        yield
    except Exception as error:
        if not secrets_in(details := "".join(traceback.format_exception(error))):
            raise
        kind = next((kind for kind in (InputError, NonFiniteError) if isinstance(error, kind)), RunError)
        replacement = kind(describe(error))
        replacement.add_note(redact(details))
        raise replacement from None
