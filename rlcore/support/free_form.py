"""Reads and stores settings that are passed unchanged to the user's code, such as `env.kwargs`.

Such a value must keep its type after a run has stored it as JSON or YAML. A type that JSON lacks is stored as a mapping
with one key that begins with `$`, as in `{"$tuple": [1, 2]}`, and `read` turns it back.
"""

import ast
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np

from rlcore.support.yaml_file import Bare

log = logging.getLogger("rlcore")

_WORDS = {"yes": True, "on": True, "no": False, "off": False, "inf": math.inf, "-inf": -math.inf}
_READERS: dict[str, Any] = {
    "$tuple": tuple,
    "$set": set,
    "$float": float,
    "$items": dict,
    "$array": lambda parts: np.array(parts["values"], parts["dtype"]).reshape(parts["shape"]),
}


def read(value: Any, where: str) -> Any:
    """Return a setting's value as the user's code should get it, whether it came from YAML, Python or a stored run.

    `where` is the setting's name, for messages. Raises ValueError for a type that a run cannot store.
    """
    if isinstance(value, Bare):
        return _meant_by(str(value), where)
    if isinstance(value, Enum):
        return read(value.value, where)
    if isinstance(value, np.generic):
        return read(value.item(), where)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, Mapping):
        items = {read(key, where): read(item, f"{where}.{key}") for key, item in value.items()}
        return _restored(items, where) if items.keys() & _READERS.keys() else items
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return kind(read(item, where) for item in value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.copy()
    if not isinstance(value, bool | int | float | str | None):
        raise ValueError(
            f"{where} holds a {type(value).__name__}, which a run cannot store. "
            "Give numbers, text, lists and mappings, and build the rest in a `module:callable` of your own"
        )
    return value


def stored(value: Any) -> Any:
    """Return `value` as strict JSON data, from which `read` restores tuples, sets, arrays and non-finite numbers."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: stored(item) for key, item in value.items()}
        return {"$items": [[stored(key), stored(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [stored(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": stored(list(value))}
    if isinstance(value, set):
        return {"$set": sorted(stored(list(value)), key=repr)}
    if isinstance(value, np.ndarray):
        return {
            "$array": {"dtype": value.dtype.name, "shape": list(value.shape), "values": stored(value.ravel().tolist())}
        }
    return {"$float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _restored(items: dict[Any, Any], where: str) -> Any:
    try:
        ((tag, content),) = items.items()
        return _READERS[tag](content)
    except (TypeError, ValueError, KeyError):
        raise ValueError(f"{where} mixes up a stored value such as $tuple or $items. Set it as a whole") from None


def _meant_by(word: str, where: str) -> Any:
    """Return the value that an unquoted word such as `no` or `None` has in YAML 1.1 or Python, and warn of that.

    YAML 1.2 reads such words as text, which is rarely what their writer means.
    """
    meant = _WORDS.get(word.lower(), word)
    if meant is word:
        with suppress(ValueError, SyntaxError):
            meant = ast.literal_eval(word)
    if meant is not word:
        log.warning("%s: %s is read as %r. Put it in quotes if it is text.", where, word, meant)
    return meant
