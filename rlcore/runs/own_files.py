"""Finding the user's own modules and model files from a config, by reading them and without running them."""

import importlib.util
import os
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gymnasium

from rlcore.config import RunConfig
from rlcore.errors import InputError
from rlcore.runs.live_source import live_source
from rlcore.runs.source_names import DATA_SUFFIXES, REFERENCE, XML_SUFFIXES, read_source
from rlcore.support import live
from rlcore.support.own_modules import make_importable

MAX_FILES = 5000
_OURS = ("rlcore", "rlcore_tasks", "rlcore_flows", "__main__")
LIVE_SOURCE = "the environment's source"


@dataclass
class OwnFiles:
    """Each by its path from the folder that its module is imported from, or from the config's."""

    paths: dict[str, Path] = field(default_factory=dict)
    modules: dict[str, Path] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    """The texts in the environment's arguments that name one of the files."""
    libraries: set[str] = field(default_factory=set)
    """The other top-level modules that they import."""


def find_own_files(config: RunConfig) -> OwnFiles:
    make_importable(config.folder)
    search, folder = _Search(), Path(config.folder)
    sections = config.model_dump(mode="json", include={"env", "curriculum", "learner", "reward"})
    entry_point = getattr(gymnasium.registry.get(config.env.id), "entry_point", None)
    setters = [parameter.setter for parameter in config.parameters.values()]
    for text in _texts([sections, setters, entry_point]):
        if reference := REFERENCE.fullmatch(text):
            search.add_module(reference[1])
    if callable(entry_point):
        search.add_module(entry_point.__module__)
    if live.is_live(config.env.id) or getattr(entry_point, "__module__", None) == "__main__":
        source, modules = live_source(entry_point or getattr(live, config.env.id.partition(":")[2]))
        search.found.paths |= {LIVE_SOURCE: _file_of(source)} if source else {}
        for module in modules:
            search.add_module(module)
    patterns = [(x.startswith("!"), _matches(folder, x.removeprefix("!"))) for x in config.own_files]
    asked_for = {path for leaves_out, matched in patterns if not leaves_out for path in matched}
    for text in _texts([config.env.kwargs, *(wrapper.kwargs for wrapper in config.env.wrappers)]):
        for root in (folder,) if Path(text).is_absolute() else (Path.cwd(), folder):
            is_asked_for = Path(os.path.normpath(root / text)) in asked_for
            is_input = is_asked_for or text.lower().endswith(DATA_SUFFIXES)
            if is_input and (name := search.add_file(root / text, folder if is_asked_for else root)):
                search.found.arguments[text] = name
                break
    for leaves_out, matched in patterns:
        if leaves_out:
            search.found.paths = {name: x for name, x in search.found.paths.items() if x not in matched}
        else:
            for path in matched:
                search.add_file(path, folder)
    return search.found


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


@cache
def _file_of(text: str) -> Path:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=_scratch().name, delete=False) as file:
        file.write(text)
    return Path(file.name)


def unmatched_patterns(config: RunConfig) -> list[str]:
    return [x for x in config.own_files if not (x.startswith("!") or _matches(Path(config.folder), x))]


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, Mapping | list | tuple):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from _texts(item)


def _matches(folder: Path, pattern: str) -> list[Path]:
    """A folder stands for all that is in it."""
    whole = Path(os.path.normpath(folder / pattern))
    found = sorted(Path(whole.anchor).glob(str(whole.relative_to(whole.anchor))))
    inside = [path for each in found for path in (sorted(each.rglob("*")) if each.is_dir() else [each])]
    return [path for path in inside if "__pycache__" not in path.parts]


def is_installed(path: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & {*path.parts}) or path.is_relative_to(sysconfig.get_path("stdlib"))


class _Search:
    def __init__(self) -> None:
        self.found, self._tried = OwnFiles(), set[str]()

    def add_file(self, path: Path, root: Path) -> str | None:
        path = Path(os.path.normpath(path))
        if not os.path.isfile(path) or is_installed(path):  # noqa: PTH113 - Path.is_file raises on a long string
            return None
        if (name := os.path.relpath(path, root)) not in self.found.paths:
            if len(self.found.paths) >= MAX_FILES:
                raise InputError(f"own_files: the run would record more than the limit of {MAX_FILES:,} files.")
            self.found.paths[name] = path
            for part in _named_in_model(path) if path.suffix.lower() in XML_SUFFIXES else ():
                self.add_file(part, root)
        return name

    def add_module(self, name: str) -> None:
        waiting = [name]
        while waiting:
            parts = waiting.pop().split(".")
            for module in (".".join(parts[: depth + 1]) for depth in range(len(parts))):
                if module not in self._tried and parts[0] not in _OURS:
                    self._tried.add(module)
                    waiting += self._read_module(module)

    def _read_module(self, module: str) -> list[str]:
        """Gives the modules that it names."""
        if (path := _source(module)) is None:
            self.found.libraries.add(module.partition(".")[0])
            return []
        is_package = path.name.startswith("__init__.")
        root, self.found.modules[module] = path.parents[module.count(".") + is_package], path
        self.add_file(path, root)
        named = read_source(path, module if is_package else module.rpartition(".")[0])
        for pattern in named.files:
            bases = path.parent, *(path.parent / folder for folder in named.folders), root, path.parent.parent
            for base in bases:
                candidates = _matches(base, pattern) if "*" in pattern else [base / pattern]
                if [candidate for candidate in candidates if self.add_file(candidate, root)]:
                    break
        return named.modules


def _source(module: str) -> Path | None:
    """None unless it is the user's own. `importlib.util.find_spec` would run a submodule's packages."""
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


def _named_in_model(path: Path) -> list[Path]:
    """Includes, meshes and textures. An included file's own are relative to the file that includes it."""
    found, folders, waiting = [], [path.parent], [path]
    for file in waiting:
        with suppress(ElementTree.ParseError, OSError):
            for element in ElementTree.parse(file).iter():
                for key, text in element.attrib.items():
                    if key in ("assetdir", "meshdir", "texturedir"):
                        folders.append(path.parent / text)
                    elif key.startswith("file"):
                        found.append((file.parent, text))
                        included = Path(os.path.normpath(path.parent / text))
                        waiting += [included] * (element.tag == "include" and included not in waiting)
    return [folder / text for beside, text in found for folder in (*folders, beside)]
