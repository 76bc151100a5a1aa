"""Finds the user's own modules that a config refers to, and the data files that those modules read.

Three sources are combined. The audit hook in `rlcore.support.opened_files` reports the files that Python really opened.
`source_names` reads the modules' source for what the hook cannot see. MJCF and URDF models are searched for their
includes and meshes, which MuJoCo opens in C.
"""

import importlib.util
import logging
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gymnasium

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.runs.live_source import live_source
from rlcore.runs.source_names import REFERENCE, XML_SUFFIXES, read_source
from rlcore.support import live
from rlcore.support.opened_files import OUR_PACKAGES, SCRIPT, Opening, is_installed, opened_by
from rlcore.support.own_modules import make_importable
from rlcore.support.secrets import texts_in

MAX_FILES = 5000
LIVE_SOURCE = "the environment's source"
_MODEL_TAGS = ("mujoco", "mujocoinclude", "robot", "sdf")


@dataclass
class OwnFiles:
    """The user's files that a config depends on, as opposed to those of installed packages.

    A file's *name* is its path relative to the folder that its module is imported from, or to the config's folder.
    """

    paths: dict[str, Path] = field(default_factory=dict)
    """The path of each file, by its name."""
    modules: dict[str, Path] = field(default_factory=dict)
    """The source file of each of the user's modules, by the module's dotted name."""
    imports: dict[str, set[str]] = field(default_factory=dict)
    """For each of the user's top-level packages, the top-level modules that its source imports."""
    arguments: dict[str, str] = field(default_factory=dict)
    """For each string in the environment's arguments that is a path to one of the files, that file's name."""
    libraries: set[str] = field(default_factory=set)
    """The top-level modules that the user's code imports and that are not the user's own."""
    roots: list[Path] = field(default_factory=list)
    """The folders that the names are relative to."""
    declared: set[str] = field(default_factory=set)
    """The names of the modules and of the matches of the config's `own_files`, which every process finds alike."""
    simulator: set[Path] = field(default_factory=set)
    """The files that a run copies: modules, robot models, and the matches of the config's `own_files`."""
    opened: dict[str, Opening] = field(default_factory=dict)
    """The files that this process has seen the user's code read, by name."""
    written: set[Path] = field(default_factory=set)
    """The files that this process has seen the user's code write."""
    left_out: set[Path] = field(default_factory=set)
    """The files that are not inputs: those that `own_files` excludes with `!`, and written ones that it does not list.
    """
    held: list[tuple[str, Any]] = field(default_factory=list)
    """The objects that an environment from a script has taken from modules, each after its module's name."""


def find_own_files(config: RunConfig) -> OwnFiles:
    """Return the user's modules and files that the config's environment, curriculum, learner and reward depend on.

    This makes the config's folder importable, but imports none of the user's modules.
    """
    make_importable(config.folder)
    search, folder = _Search(), Path(config.folder).absolute()
    found, owners = search.found, []
    sections = config.model_dump(mode="json", include={"env", "curriculum", "learner", "reward"})
    entry_point = getattr(gymnasium.registry.get(config.env.id), "entry_point", None)
    setters = [parameter.setter for parameter in (*config.parameters.values(), *config.env.constants.values())]
    modules = [x[1] for text in texts_in([sections, setters, entry_point]) if (x := REFERENCE.fullmatch(text))]
    modules += [entry_point.__module__] if callable(entry_point) else []
    if live.is_live(config.env.id) or getattr(entry_point, "__module__", None) == SCRIPT:
        factory = entry_point or getattr(live, config.env.id.partition(":")[2])
        source, found.held = live_source(factory)
        found.paths |= {LIVE_SOURCE: _file_of(source)} if source else {}
        found.simulator |= {*found.paths.values()}
        modules += [module for module, _ in found.held]
        home = sys.modules.get(getattr(getattr(factory, "func", factory), "__module__", SCRIPT))
        owners += [SCRIPT, getattr(home, "__file__", SCRIPT)]
    for module in modules:
        search.add_module(module)
    owners += [package for module in modules if (package := module.partition(".")[0]) in found.libraries]
    declared = {*found.modules.values(), found.paths.get(LIVE_SOURCE)}

    asked_for: set[Path] = set()
    # A run that was handed over has no folder here, and must not choose which of this machine's files it copies.
    for pattern in (x for x in config.own_files if config.folder or x.startswith("!")):
        matched = {*_matches(folder, pattern.removeprefix("!"))}
        asked_for = asked_for - matched if pattern.startswith("!") else asked_for | matched
        found.left_out = found.left_out | matched if pattern.startswith("!") else found.left_out - matched
    for text in texts_in([config.env.kwargs, *(wrapper.kwargs for wrapper in config.env.wrappers)]):
        path = Path(config.env._copies.get(text, text))
        for root in (folder,) if path.is_absolute() else (Path.cwd(), folder):
            if name := search.add_file(root / path, folder if _normal(root / path) in asked_for else root):
                found.arguments[text] = name
                break
    for path in sorted(asked_for):
        search.add_file(path, folder)
    found.roots.append(folder)
    if config.reward:  # the run reads its own copy
        found.left_out.add(Path(config.reward.path))
    search.add_opened(owners)
    found.left_out |= found.written - asked_for
    found.simulator |= asked_for
    found.paths = {name: path for name, path in found.paths.items() if path not in found.left_out}
    found.declared = {name for name, path in found.paths.items() if path in declared or path in asked_for}
    return found


@cache
def _warn_of_limit() -> None:
    logging.getLogger("rlcore").warning(
        "Your code reads more than %s files, and an edit to the others will go unnoticed. Pack them into fewer.",
        f"{MAX_FILES:,}",
    )


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


@cache
def _file_of(text: str) -> Path:
    (path := Path(_scratch().name, uuid.uuid4().hex)).write_text(text, encoding="utf-8")
    return path


def unmatched_patterns(config: RunConfig) -> list[str]:
    """Return the patterns in the config's `own_files` that match no file, leaving out exclusions."""
    return [x for x in config.own_files if not (x.startswith("!") or _matches(Path(config.folder), x))]


def _matches(folder: Path, pattern: str) -> list[Path]:
    """Return the paths that a glob pattern matches from `folder`. A matching folder stands for everything in it."""
    whole = _normal(folder.absolute() / pattern)
    found = sorted(Path(whole.anchor).glob(str(whole.relative_to(whole.anchor))))
    inside = [path for each in found for path in (sorted(each.rglob("*")) if each.is_dir() else [each])]
    return [path for path in inside if "__pycache__" not in path.parts]


class _Search:
    """Collects an `OwnFiles` by following imports, file names in source code and the includes of robot models."""

    def __init__(self) -> None:
        self.found, self._tried = OwnFiles(), set[str]()

    def add_file(self, path: Path, root: Path) -> str | None:
        """Add a file and the parts that it names, and return its name. Return None if it is missing or installed."""
        path = _normal(path)
        if not os.path.isfile(path) or is_installed(path):  # noqa: PTH113 - Path.is_file raises on a long string
            return None
        if (name := os.path.relpath(path, root)) not in self.found.paths:
            if len(self.found.paths) >= MAX_FILES:
                raise InputError(f"own_files: the run would record more than the limit of {MAX_FILES:,} files.")
            self.found.paths[name] = path
            if path.suffix.lower() in XML_SUFFIXES:
                parts = [part for part in _named_in_model(path) if self.add_file(part, root)]
                self.found.simulator |= {path, *map(_normal, parts)} if _is_model(path) else set()
        return name

    def add_opened(self, others: list[str]) -> None:
        """Add the files that the audit hook saw the modules found so far, or the owners in `others`, open."""
        found = self.found
        owners = [*map(str, found.modules.values()), *others]
        names = {path: name for name, path in found.paths.items()}
        for opening in (opening for owner in owners for opening in opened_by(owner)):
            path = Path(opening.path)
            if opening.is_written:
                found.written |= {path} if path.is_file() else set()
            elif path not in found.modules.values() and path not in found.left_out:
                if path not in names and len(found.paths) >= MAX_FILES:  # a data set, which must not end the run
                    _warn_of_limit()
                    continue
                if path.suffix == ".py":  # it is imported by a name that is computed
                    owners += [opening.path] * (opening.path not in owners)
                    found.simulator.add(path)
                    for module in _modules_of(path):
                        self.add_module(module)
                if name := names.get(path) or self.add_file(path, found.roots[0]):
                    names[path], found.opened[name] = name, opening

    def add_module(self, name: str) -> None:
        """Add a module, its parent packages and, recursively, the user's modules that they import."""
        waiting = [name]
        while waiting:
            parts = waiting.pop().split(".")
            for module in (".".join(parts[: depth + 1]) for depth in range(len(parts))):
                if module not in self._tried and parts[0] not in (*OUR_PACKAGES, SCRIPT):
                    self._tried.add(module)
                    waiting += self._read_module(module)

    def _read_module(self, module: str) -> list[str]:
        """Add one module and the data files that its source names, and return the modules that it imports."""
        if (path := _source(module)) is None:
            self.found.libraries.add(module.partition(".")[0])
            return []
        is_package = path.name.startswith("__init__.")
        root, self.found.modules[module] = path.parents[module.count(".") + is_package], path
        self.add_file(path, root)
        self.found.simulator.add(path)
        self.found.roots += [root] * (root not in self.found.roots)
        named = read_source(path, module if is_package else module.rpartition(".")[0])
        imports = self.found.imports.setdefault(module.partition(".")[0], set())
        imports.update(name.partition(".")[0] for name in named.modules)
        for pattern in named.files:
            bases = path.parent, *(path.parent / folder for folder in named.folders), root, path.parent.parent
            for base in bases:
                candidates = _matches(base, pattern) if "*" in pattern else [base / pattern]
                if [candidate for candidate in candidates if self.add_file(candidate, root)]:
                    break
        return named.modules


def _modules_of(path: Path) -> Iterator[str]:
    return (name for name, x in [*sys.modules.items()] if getattr(x, "__dict__", {}).get("__file__") == str(path))


def _source(module: str) -> Path | None:
    """Return the source file of one of the user's modules, or None if the module is installed or missing.

    `importlib.util.find_spec` is only used for the top level, since for a submodule it would run the parent packages.
    """
    top, *rest = module.split(".")
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(top)
        for name in rest:
            places = spec and spec.submodule_search_locations
            spec = (
                PathFinder.find_spec(name, list(places))
                if places and not is_installed(Path(next(iter(places))))
                else None
            )
        if spec and spec.has_location and spec.origin and Path(spec.origin).is_file():
            return None if is_installed(Path(spec.origin)) else Path(spec.origin)
    return None


def _is_model(path: Path) -> bool:
    with suppress(ElementTree.ParseError, OSError):
        return ElementTree.parse(path).getroot().tag in _MODEL_TAGS
    return False


def _named_in_model(path: Path) -> list[Path]:
    """Return the paths at which the includes, meshes and textures of an MJCF or URDF file may lie."""
    found, folders, waiting = [], [path.parent], [path]
    for file in waiting:
        with suppress(ElementTree.ParseError, OSError):
            for element in ElementTree.parse(file).iter():
                for key, text in element.attrib.items():
                    if key in ("assetdir", "meshdir", "texturedir"):
                        folders.append(path.parent / text)
                    elif key.startswith("file"):
                        found.append((file.parent, text))
                        included = _normal(path.parent / text)
                        waiting += [included] * (element.tag == "include" and included not in waiting)
    return [folder / text for beside, text in found for folder in (*folders, beside)]
