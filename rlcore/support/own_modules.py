"""Makes the Python modules beside a config importable.

Two configs in one process may each have a module of the same name, so switching configs also switches those modules.
"""

import filecmp
import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from rlcore.errors import InputError

_added: set[str] = set()
"""The folders that this module has put on `sys.path`."""
_current = ""


def make_importable(folder: str | Path) -> None:
    """Put a config's `folder` on `sys.path`, ahead of other configs' folders but behind installed packages.

    Modules of the same names that were imported from another config's folder are dropped. Installed packages come first
    because the folder may hold a file such as `random.py`.
    """
    global _current
    folder = str(folder)
    if not folder or (folder == _current and folder in sys.path):
        return
    _current = folder
    if folder not in sys.path:
        _added.add(folder)
    others = _added - {folder}
    if folder in _added:
        sys.path[:] = [entry for entry in sys.path if entry != folder]
        sys.path.insert(next((i for i, entry in enumerate(sys.path) if entry in others), len(sys.path)), folder)
    clashing = {
        name
        for name, module in list(sys.modules.items())
        if name.isidentifier() and name != "__main__" and _roots(module) & others and _holds(folder, name)
    }
    forget_modules(clashing)


def prefer_if_importable(folder: str) -> None:
    """Call `make_importable` only if `folder` is on `sys.path` already. This is safe for an untrusted folder."""
    if folder in sys.path:
        make_importable(folder)


def require_own(module: ModuleType) -> None:
    """Raise InputError if `module` came from elsewhere and hides a different module beside the current config."""
    stem, found = Path(_current, *module.__name__.split(".")), vars(module).get("__file__")
    own = next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)
    if _current and own and found and Path(found).is_file() and not filecmp.cmp(own, found, shallow=False):
        raise InputError(f"'{module.__name__}' is found at {found}, which hides {own}. Rename one of the two.")


def _roots(module: ModuleType | None) -> set[str]:
    """Return the entries of `sys.path` that a top-level module was imported from."""
    spec = getattr(module, "__dict__", {}).get("__spec__")
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return {str(Path(place).parent) for place in places if place}


def _holds(folder: str, name: str) -> bool:
    return Path(folder, name).is_dir() or Path(folder, f"{name}.py").is_file()


def forget_modules(names: Iterable[str]) -> None:
    """Remove these top-level modules and their submodules from `sys.modules`, so that they are imported again."""
    tops = set(names)
    for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
        del sys.modules[name]
    importlib.invalidate_caches()


@contextmanager
def imported_first(folder: Path) -> Iterator[None]:
    """Inside the `with` block, import the modules in `folder` instead of any others of the same names."""
    names = {
        path.name.partition(".")[0] for path in folder.iterdir() if any(path.rglob("*.py")) or path.suffix == ".py"
    }
    hidden = {name: module for name, module in sys.modules.items() if name.partition(".")[0] in names}
    forget_modules(names)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        forget_modules(names)
        sys.modules.update(hidden)
