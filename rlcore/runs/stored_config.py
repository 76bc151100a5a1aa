"""Restores the key order and the quoting of a run's config.yaml after another tool has rewritten the file."""

from typing import Any


def aligned(data: Any, first: Any) -> Any:
    """Return the config `data` with its keys in the order that they have in `first`, the run's first config.

    Tools that edit YAML often sort the keys, but the order of `parameters` is the column order of every stored array.
    They also drop quotes, so a string such as `no` that equals the one in `first` stays a string.
    """
    if isinstance(data, dict) and isinstance(first, dict):
        return {key: aligned(data[key], first.get(key)) for key in (*first, *data) if key in data}
    if isinstance(data, list) and isinstance(first, list) and len(data) == len(first):
        return [aligned(*pair) for pair in zip(data, first, strict=True)]
    return first if isinstance(data, str) and data == first else data
