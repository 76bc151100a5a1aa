"""Lets a config refer to an environment that exists only in this process, such as one defined in a notebook cell.

The config names it as `rlcore.support.live:NAME`. The environment itself is not stored, so another process must be
given it again.
"""

import re
import sys
import uuid
from functools import reduce
from typing import Any

from rlcore.errors import InputError

_given: dict[str, Any] = {}


def reference_to(factory: Any) -> str:
    """Return a `module:name` string that resolves to `factory`, a class or function that makes an environment.

    A factory that cannot be imported by its own name is registered in this module under a new one.
    """
    module, name = getattr(factory, "__module__", None) or "__main__", getattr(factory, "__qualname__", "")
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))
    if found is factory and module != "__main__" and getattr(sys.modules[module], "__file__", None):
        return f"{module}:{name}"
    stem = re.sub(r"\W", "", name.rpartition(".")[2]) or "env"
    return rebind(f"{__name__}:{stem}_{uuid.uuid4().hex[:8]}", factory)


def is_live(reference: str) -> bool:
    """Return whether a `module:name` string refers to an environment that was registered in this module."""
    return reference.startswith(f"{__name__}:")


def rebind(reference: str, factory: Any) -> str:
    """Make an existing live `reference` resolve to `factory`, as resuming in a new process needs, and return it."""
    _given[reference.partition(":")[2]] = factory
    return reference


def forget(reference: str) -> None:
    """Unregister the environment behind a live `reference`, if there is one."""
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
