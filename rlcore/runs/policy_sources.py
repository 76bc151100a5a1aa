"""The ways in which a user names a policy: a path with options, `module:callable`, or an object in Python."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlcore.errors import InputError
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.policy import Policy
from rlcore.runs.folder import RunFolder
from rlcore.support.own_modules import make_importable
from rlcore.support.plugins import import_object

PolicySource = str | Path | Policy | Callable[[Any], Any]
"""Anything that `load_policy` takes: a path with options, a loaded `Policy`, or a function of a batch of observations.
"""


def policy_name(source: PolicySource) -> str:
    """Return the name under which a policy appears in results: its path, or its function's or class's name."""
    return str(source) if isinstance(source, str | Path) else getattr(source, "__name__", type(source).__name__)


def parse_reference(source: str | Path) -> PolicyReference:
    """Split a text such as `actor.onnx,action=mu` into the policy's name and its options.

    A path that exists is never split. `model.zip,FILE` is short for `model.zip,statistics=FILE`.
    """
    if Path(source).expanduser().exists():
        return _located(str(source), {})
    name, *parts = re.split(r",(?=[^,=]+=)", str(source))
    if "," in name and not _located(name, {}).path.exists():
        name, _, statistics = name.partition(",")
        parts.append(f"statistics={statistics}")
    options: dict[str, str] = {}
    for key, _, value in (map(str.strip, part.partition("=")) for part in parts):
        if key in options or not value:
            raise InputError(f"--policy {source}: give {key} one value.")
        options[key] = value
    return _located(name, options)


def _located(name: str, options: dict[str, str]) -> PolicyReference:
    """Let `model` stand for `model.zip`, as Stable-Baselines3 does, unless `model` is a file or a run folder."""
    path = Path(name).expanduser()
    is_zip = not path.is_file() and Path(f"{path}.zip").is_file() and not RunFolder(path).exists
    return PolicyReference(name, options, ".zip" if is_zip else "")


def import_policy_function(name: str, config_folder: str) -> Callable[[Any], Any]:
    """Import and return the function that `module:callable` names.

    The module is looked for beside the config, in `config_folder`, and otherwise in the working folder.
    """
    module = name.partition(":")[0].partition(".")[0]
    if not any(Path(config_folder, file).exists() for file in (module, f"{module}.py")):
        make_importable(Path.cwd())
    try:
        function = import_object(name)
    finally:
        make_importable(config_folder)
    if isinstance(function, type) or not callable(function):
        raise InputError(f"--policy: {name} must be a function, or an instance that can be called.")
    return function
