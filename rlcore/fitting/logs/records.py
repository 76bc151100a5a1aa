"""Turns nested records, such as a ROS message or a row of JSON, into named numbers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

LONGEST_ARRAY = 500  # a longer one is a picture or a scan
_NAME_LISTS = ("name", "names", "joint_names")


def flattened(record: Any, title: str = "", names: Sequence[str] = ()) -> dict[str, Any]:
    """Return each number and text in `record` by its title, as in `imu/x` or `position[2]`.

    An array that is as long as a list of names beside or above it takes those names, as in `knee/position`.
    """
    if isinstance(record, float | int | str | np.number | np.bool_):
        return {title: record}
    if isinstance(record, list | np.ndarray):
        items = enumerate(record) if len(record) <= LONGEST_ARRAY else ()
        return {key: x for i, item in items for key, x in flattened(item, f"{title}[{i}]", names).items()}
    fields, flat = fields_of(record), dict[str, Any]()
    names = next((fields[key] for key in _NAME_LISTS if _is_list_of(str, fields.get(key))), names)
    above = f"{title}/" if title else ""
    for key, value in fields.items():
        if names and isinstance(value, list | np.ndarray) and len(value) == len(names) and _holds_numbers(value):
            flat |= {f"{above}{name}/{key}": x for name, x in zip(names, value, strict=True)}
        elif value is not names and key != "header" and not key.startswith("__"):
            flat |= flattened(value, f"{above}{key}", names)
    return flat


def fields_of(record: Any) -> Mapping[str, Any]:
    """Return the fields of a mapping or of a decoded message. Anything else has none."""
    return record if isinstance(record, dict) else getattr(record, "__dict__", {})


def _is_list_of(kind: Any, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, kind) for x in value)


def _holds_numbers(value: list | np.ndarray) -> bool:
    return isinstance(value, np.ndarray) or _is_list_of(float | int | None, value)


def with_arrays(titles: Iterable[str]) -> dict[str, list[str]]:
    """Return the entries that each title stands for, with a further title `q` for `q[0]`, `q[1]` and so on."""
    entries: dict[str, list[str]] = {}
    for title in titles:
        if indexed := re.fullmatch(r"(.+)\[\d+\]", title):
            entries.setdefault(indexed[1], []).append(title)
        entries[title] = [title]
    return entries
