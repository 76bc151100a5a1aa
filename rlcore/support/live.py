"""Environments that exist only in this process, as those of a notebook's cell do.

A config names one as `rlcore.support.live:NAME`. Nothing of it is stored, so another process must be given it again.
"""

import re
import sys
import uuid
from functools import reduce
from typing import Any

from rlcore.errors import InputError

_given: dict[str, Any] = {}


def reference_to(factory: Any) -> str:
    """By its own name if that can be imported."""
    module, name = getattr(factory, "__module__", None) or "__main__", getattr(factory, "__qualname__", "")
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    if found is factory and module != "__main__" and getattr(sys.modules[module], "__file__", None):
        return f"{module}:{name}"
    stem = re.sub(r"\W", "", name.rpartition(".")[2]) or "env"
    return rebind(f"{__name__}:{stem}_{uuid.uuid4().hex[:8]}", factory)


def is_live(reference: str) -> bool:
    return reference.startswith(f"{__name__}:")


def rebind(reference: str, factory: Any) -> str:
    _given[reference.partition(":")[2]] = factory
    return reference


def forget(reference: str) -> None:
    _given.pop(reference.partition(":")[2], None)


def __getattr__(name: str) -> Any:
    if name in _given:
        return _given[name]
    if not re.fullmatch(r"\w+_[0-9a-f]{8}", name):
        raise AttributeError(name)
    raise InputError(
        f"env: '{name[:-9]}' was defined in a notebook or script, and cannot be imported here. "
        "Give it again in Python, with rlcore.resume(FOLDER, env=...). To use the commands or env.workers, "
        "define it in a module."
    )
