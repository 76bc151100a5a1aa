"""Decides whether rlcore may import the code that a run's config names.

A config names modules and functions, so opening a stranger's run could execute anything. A run that this user made on
this machine is trusted. Any other run may only name classes of rlcore, Gymnasium and `torch.optim`, and modules that
the user has made importable, until the user runs `rlcore trust`. The content of the folder alone never makes it
trusted.
"""

import hashlib
import importlib.util
import json
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rlcore.curricula import Curriculum
from rlcore.errors import InputError
from rlcore.learners import Learner
from rlcore.runs.code_snapshot import listed
from rlcore.support import live
from rlcore.support.home import home
from rlcore.support.opened_files import OUR_PACKAGES, is_installed
from rlcore.support.plugins import import_object
from rlcore.support.secrets import variables_in
from rlcore.support.yaml_file import read_yaml

_NO_CODE = ("name", "metrics", "own_files", "tune", "target", "failures", "warm_start", "import_from")
_NOT_IMPORTED = ("kwargs", "options", "device", "path", "policy", "pretrained_embeddings")
_KNOWN_PACKAGES = ("rlcore.envs.", "rlcore.learners.", "rlcore.curricula.", "gymnasium.wrappers.", "gymnasium.envs.")
_CREATION_SECONDS = 60

_trusted: set[str] = set()
"""The keys of the runs trusted in this process, which also serve if `RLCORE_HOME` cannot be written to."""


class UntrustedRun(InputError):
    """Raised when a run that was not made here names code or environment variables that are not known to be safe."""


def named_in(run: Path, manifest: Mapping[str, Any]) -> list[str]:
    """Return every `module:name` and `${env:NAME}` in the run's first config and in its present one."""
    configs = [x for x in _configs(run, manifest) if isinstance(x, dict)]
    sections = [{key: x for key, x in config.items() if key not in _NO_CODE} for config in configs]
    for config in sections:
        if isinstance(parameters := config.get("parameters"), dict):  # their values and paths are mere text
            config["parameters"] = [x.get("setter") for x in parameters.values() if isinstance(x, dict)]
    return sorted({*_references(sections), *(f"${{env:{name}}}" for name in variables_in(configs))})


def _configs(run: Path, manifest: Mapping[str, Any]) -> list[Any]:
    return [manifest["config"], *([read_yaml(path).data] if (path := run / "config.yaml").exists() else [])]


def _references(data: Any) -> list[str]:
    if isinstance(data, dict):
        return _references([x for key, x in data.items() if key not in _NOT_IMPORTED])
    if isinstance(data, list):
        return [text for item in data for text in _references(item)]
    return [data] if isinstance(data, str) and ":" in data else []


def trust(run: Path, manifest: Mapping[str, Any]) -> None:
    """Record that this user trusts the code that the run names now, and the folders that it imports from.

    If the config is later edited to name anything else, the run is no longer trusted on that account.
    """
    _trusted.add(key := _key(run, manifest))
    with suppress(OSError, InputError):
        (home() / "trusted").mkdir(exist_ok=True)
        (home() / "trusted" / key).touch()


def is_trusted(run: Path, manifest: Mapping[str, Any]) -> bool:
    """Return whether the run was made here, is a copy of one that was, or has been passed to `trust`."""
    if _was_made_here(run, manifest) or (key := _key(run, manifest)) in _trusted:
        return True
    with suppress(OSError, InputError):
        if (home() / "trusted" / key).exists():
            return True
    with suppress(OSError, ValueError, LookupError, TypeError):  # it may be a copy of a run that was made here
        original = Path(manifest["folder"])
        theirs = json.loads((original / "run.json").read_bytes())
        return _was_made_here(original, theirs) and _key(original, theirs) == key
    return False


def _key(run: Path, manifest: Mapping[str, Any]) -> str:
    sources = [x.get("import_from") for x in _configs(run, manifest) if isinstance(x, dict)]
    folders = sorted({str(x) for x in (manifest["config_folder"], *sources) if x})
    return hashlib.sha256(json.dumps([folders, named_in(run, manifest)]).encode()).hexdigest()


def _was_made_here(run: Path, manifest: Mapping[str, Any]) -> bool:
    """Return whether this user created the run folder on this machine.

    The evidence is the folder's inode or else the time at which run.json was created. A sender can predict neither.
    """
    status, is_in_place = run.stat(), manifest.get("folder") == str(run)
    if manifest.get("handed_over") or status.st_uid != os.getuid():
        return False
    if "inode" in manifest:
        is_same_disk = manifest.get("disk") == f"{socket.gethostname()}:{status.st_dev}"
        return manifest["inode"] == status.st_ino and (is_in_place or is_same_disk)
    return is_in_place and abs((run / "run.json").stat().st_ctime - manifest.get("created", 0)) < _CREATION_SECONDS


def require_harmless(run: Path, manifest: Mapping[str, Any]) -> None:
    """Raise UntrustedRun unless everything that the run's config names is safe to use whoever wrote the config."""
    if doubtful := [name for name in named_in(run, manifest) if not _is_harmless(name, run)]:
        saved = " To run the folder's own copy of its code, add --saved-code." * (run / "inputs" / "code").is_dir()
        raise UntrustedRun(
            f"{run} was not made here, and its config names {listed(doubtful)}. rlcore imports, calls and reads "
            f"nothing on a sender's word. If you trust the run, say so once with: rlcore trust {run}\n"
            f"Modules of your own may also be put on PYTHONPATH.{saved}"
        )


def _is_harmless(reference: str, run: Path) -> bool:
    """Return whether `reference` is a class of rlcore, Gymnasium or `torch.optim`, or is in the user's own modules."""
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in module.split(".")) or "__main__" in module or "." in name:
        return False
    if live.is_live(reference):  # only this process's own script can have given it
        return True
    if module == "torch.optim":
        return name[:1].isupper()
    if f"{module}.".startswith(_KNOWN_PACKAGES):
        found = import_object(reference)
        return isinstance(found, type) and issubclass(found, gymnasium.Env | VectorEnv | Learner | Curriculum)
    if not _is_users_own(module, run):
        return False
    if not name.isidentifier():  # it is a Gymnasium id, which importing the module registers
        return True
    try:
        found = import_object(reference)
    except InputError:  # making the environment will say what is wrong
        return True
    return _is_users_own(str(getattr(found, "__module__", None)), run)


def _is_users_own(module: str, run: Path) -> bool:
    if (package := module.partition(".")[0]) not in (*OUR_PACKAGES, "__main__"):
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(package)
            places = spec and (spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
            paths = [Path(place).resolve() for place in places or ()]
            return bool(paths) and not any(is_installed(path) or path.is_relative_to(run) for path in paths)
    return False
