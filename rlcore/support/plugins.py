"""Imports code by name: the built-in kinds of learner and curriculum, optional extras, and the user's `module:name`."""

import importlib
from collections.abc import Mapping
from functools import reduce
from types import ModuleType
from typing import Any

from rlcore.errors import InputError, describe, suggest
from rlcore.support.own_modules import require_own
from rlcore.support.settings import canonical


def import_object(reference: str) -> Any:
    """Import and return the object that `module:name` refers to, or raise InputError with the cause."""
    module_name, _, name = reference.partition(":")
    if not module_name or not name:
        raise InputError(f"'{reference}' is not of the form module:name.")
    try:
        module = importlib.import_module(module_name)
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            raise InputError(f"'{reference}' needs torch, which `make demo` leaves out. Run `make install`.") from error
        raise InputError(
            f"Cannot import '{module_name}' for '{reference}' ({describe(error)}). "
            "The module must be installed, on PYTHONPATH, beside the config or in the folder that `import_from` names."
        ) from error
    require_own(module)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [item for item in vars(module) if not item.startswith("_")]
        raise InputError(f"Module '{module_name}' has no '{name}'. {suggest(name, public)}") from None


def find_kind(kind: str, built_in: Mapping[str, str], base: type) -> Any:
    """Return the subclass of `base` that a config's `kind:` names.

    `kind` is either `module:Class` or a key of `built_in`, which maps short names to such references.
    """
    reference = kind if ":" in kind else built_in.get(canonical(kind))
    if reference is None:
        raise InputError(f"Unknown kind '{kind}'. {suggest(kind, built_in)}")
    found = import_object(reference)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"'{kind}' must be a subclass of {base.__name__}.")
    return found


def install_hint(extra: str) -> str:
    """Return the sentence that tells a user how to install one of rlcore's optional extras."""
    return f'Install it from rlcore\'s clone with: pip install ".[{extra}]"'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that needs the optional `extra`, or raise InputError that says how to install the extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This needs the '{extra}' extra ({error}). {install_hint(extra)}") from error
