"""Reads and writes YAML 1.2, and so JSON, with limits on size and with the line of every key for error messages."""

import datetime
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.scalarbool import ScalarBoolean

from rlcore.errors import InputError
from rlcore.support.text import decode

MAX_BYTES = 512 * 1024
MAX_DEPTH = 20
MAX_VALUES = 40_000  # with aliases expanded

# Web pages and chats turn spaces into no-break ones, which YAML would take as part of a key or value.
_PASTED_SPACES = re.compile(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+")

_AMBIGUOUS = re.compile(r"(?i:yes|no|on|off|-?inf)|None|\(.*,.*\)")

KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead to one value in a document, such as `("learner", "hidden", 0)`."""


class Bare(str):
    """An unquoted YAML string that its writer may have meant as another type, such as `no` or `None`."""


@dataclass(frozen=True)
class Document:
    """Parsed YAML: its plain `data`, the name of its `source`, and the line number of each key."""

    data: Any
    source: str
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def locate(self, path: KeyPath) -> str:
        """Return text such as `config.yaml, line 3` for a key, or for the nearest section around it that has a line."""
        for end in range(len(path), 0, -1):
            if path[:end] in self.lines:
                return f"{self.source}, line {self.lines[path[:end]]}"
        return self.source


def read_yaml(path: Path, *, ignore_tags: bool = False) -> Document:
    """Parse a YAML file as `parse_yaml` does, or raise InputError if it cannot be read."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return parse_yaml(content, str(path), ignore_tags=ignore_tags)


def parse_yaml(content: bytes | str, source: str, *, ignore_tags: bool = False) -> Document:
    """Parse YAML into plain dicts, lists and scalars, or raise InputError with the line of the fault.

    `source` names the text in messages. Documents beyond `MAX_BYTES`, `MAX_DEPTH` or `MAX_VALUES` are refused. So are
    YAML tags, unless `ignore_tags` is set: a tagged list or mapping is then read as a plain one, and nothing is built.
    """
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES // 1024} KiB.")
    lines: dict[KeyPath, int] = {}
    try:
        text = content if isinstance(content, str) else decode(content)
        text = _PASTED_SPACES.sub(lambda found: " " * len(found[0]), text)
        _check_limits(text, source, ignore_tags)
        reader = YAML()
        reader.preserve_quotes = True
        return Document(_plain(reader.load(text), (), lines), source, lines)
    except InputError:
        raise
    except (ReaderError, UnicodeDecodeError) as error:
        raise InputError(f"{source} is not readable text ({error.reason}). Save it as UTF-8.") from error
    except MarkedYAMLError as error:
        raise InputError(_explain(error, source)) from error
    except (YAMLError, ValueError, TypeError, AssertionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "'" if _AMBIGUOUS.fullmatch(text) else None)


_Representer.add_representer(str, _Representer.represent_text)


def dump_yaml(data: Any) -> str:
    """Return plain data as block-style YAML, keeping the order of keys and quoting strings such as `no`."""
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.Representer = _Representer
    writer.default_flow_style = False
    writer.allow_unicode = not {"\x85", "\xa0"} & set(json.dumps(data, ensure_ascii=False))  # these need escaping
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.representer.ignore_aliases = lambda _: True
    writer.dump(data, text)
    return text.getvalue()


def _check_limits(text: str, source: str, ignore_tags: bool) -> None:
    """Refuse YAML that is too large or too deep, by walking the parser's events before any object is built."""
    values = 0
    sizes: dict[str, int] = {}
    open_collections: list[tuple[str, int]] = []
    for event in YAML().parse(text):
        where = f"{source}, line {event.start_mark.line + 1}"
        if isinstance(event, events.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise InputError(f"{where}: the alias *{event.anchor} contains itself.")
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent | events.CollectionStartEvent):
            if event.tag is not None and not (ignore_tags and isinstance(event, events.CollectionStartEvent)):
                raise InputError(f"{where}: YAML tags ({event.tag}) are not supported. Remove the tag.")
            if isinstance(event, events.CollectionStartEvent):
                open_collections.append((event.anchor, values))
            values += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = values - before
        if len(open_collections) > MAX_DEPTH:
            raise InputError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels.")
        if values > MAX_VALUES:
            raise InputError(f"{where}: more than the limit of {MAX_VALUES:,} values, with aliases expanded.")


def _plain(node: Any, path: KeyPath, lines: dict[KeyPath, int]) -> Any:
    if len(path) > MAX_DEPTH:
        raise ValueError(f"with aliases expanded, it is nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(node, dict):
        for key, position in (node.lc.data or {}).items():  # type: ignore[attr-defined]
            lines[(*path, str(key))] = position[0] + 1
        return {_plain_key(key): _plain(value, (*path, str(key)), lines) for key, value in node.items()}
    if isinstance(node, list):
        return [_plain(value, (*path, index), lines) for index, value in enumerate(node)]
    if isinstance(node, bool | ScalarBoolean):
        return bool(node)
    if isinstance(node, datetime.date):
        return node.isoformat()
    if type(node) is str and _AMBIGUOUS.fullmatch(node):
        return Bare(node)
    if isinstance(node, str):  # JSON escapes an emoji as two halves
        return node.encode("utf-16", "surrogatepass").decode("utf-16")
    return next((kind(node) for kind in (int, float) if isinstance(node, kind)), node)


def _plain_key(key: Any) -> Any:
    plain = _plain(key, (), {})
    return plain if isinstance(plain, int | float | None) else str(plain)


def _explain(error: MarkedYAMLError, source: str) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        problem = "found a tab. YAML takes spaces only"
    elif "duplicate key" in problem:
        problem = f"{problem.partition(' with value')[0]}. Keep one of the two"
    elif error.context and error.context_mark:
        problem += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return f"{source}, line {error.problem_mark.line + 1}: {problem}."
