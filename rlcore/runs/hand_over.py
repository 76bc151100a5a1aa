"""Opening a run where the code that made it is missing or has changed."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rlcore.config import RunConfig
from rlcore.errors import InputError
from rlcore.runs.code import Change
from rlcore.runs.folder import RunFolder, saved_code_in_use
from rlcore.runs.own_files import LIVE_SOURCE
from rlcore.runs.source_names import read_source
from rlcore.runs.survey import file_hash, listed, survey
from rlcore.support.own_modules import imported_first

log = logging.getLogger("rlcore")


@contextmanager
def code_of(folder: RunFolder, saved: bool | None = False) -> Iterator[None]:
    """With `saved`, the run's own copy of its code is what runs. None stands for a caller that never runs that."""
    with ExitStack() as stack:
        if saved and folder.path not in saved_code_in_use:
            stack.enter_context(_saved_code(folder))
        try:
            yield
        except InputError as error:
            if module := _missing_module(folder, error):
                raise InputError(_advice(folder, module, saved)) from None
            raise


@contextmanager
def _saved_code(folder: RunFolder) -> Iterator[None]:
    _ = folder.manifest  # refuses a folder that holds no run
    if (version := folder.code.newest()) is None:
        raise InputError(f"--saved-code: {folder.path} was made before runs kept their code. Use PYTHONPATH.")
    root = folder.code.root(version)
    if LIVE_SOURCE in version.files:
        raise InputError(f"--saved-code: the environment came from a script. {root / LIVE_SOURCE} is only for reading.")
    copies = {name: Path(os.path.normpath(root / name)) for name in version.files}
    if wrong := [name for name, copy in copies.items() if not copy.is_file() or file_hash(copy) != version.files[name]]:
        cure = "was too large to keep" if wrong[0] in version.not_copied else "is missing, or has been edited"
        raise InputError(f"--saved-code: the run's copy of {wrong[0]} {cure}. Put the original at {copies[wrong[0]]}.")
    for module in (copy for copy in copies.values() if copy.suffix == ".py"):
        for path in map(Path, read_source(module, "").opened):
            kept = [name for name in copies if Path(name).name == path.name]
            if kept and not (path.is_file() and file_hash(path) in (version.files[name] for name in kept)):
                raise InputError(
                    f"--saved-code: {module.name} opens {path.resolve()}, which is missing or differs from the run's "
                    f"copy. Put {copies[kept[0]]} there."
                )
    saved_code_in_use[folder.path] = (
        root,
        {text: str(copies[x]) for text, x in version.arguments.items() if x in copies},
    )
    try:
        with imported_first(root):
            yield
    finally:
        del saved_code_in_use[folder.path]


def _missing_module(folder: RunFolder, error: BaseException | None) -> str | None:
    """One of the user's own, that `error` came of."""
    while error and not (isinstance(error, ModuleNotFoundError) and error.name):
        error = error.__cause__ or error.__context__
    if not isinstance(error, ModuleNotFoundError):
        return None
    name, version = str(error.name).partition(".")[0], folder.code.newest()
    if version:
        return name if any(re.split(r"[./]", file)[0] == name for file in version.files) else None
    return name if re.search(rf"'{re.escape(name)}[\w.]*:", str(folder.manifest["config"])) else None


def _advice(folder: RunFolder, module: str, saved: bool | None) -> str:
    lead = f"Cannot import '{module}', which this run found from {folder.manifest['config_folder']}."
    if (version := folder.code.newest()) is None:
        return f"{lead} Put the folder that holds it on PYTHONPATH."
    copy = folder.code.root(version)
    how = f"put {copy} there" if saved is None else "use that with --saved-code (in Python, saved_code=True)"
    return f"{lead} Put the folder that holds it on PYTHONPATH or, if you trust the run's own copy, {how}."


def change_of_code(folder: RunFolder, config: RunConfig) -> Change:
    """Warns of other packages. What other files mean is for the caller to say."""
    change = folder.code.change(survey(config))
    if change.packages and (folder.path, *change.packages) not in _told:
        _told.add((folder.path, *change.packages))
        log.warning("This run was made with another %s. Its results may differ.", listed(change.packages))
    return change


_told: set[tuple[object, ...]] = set()
