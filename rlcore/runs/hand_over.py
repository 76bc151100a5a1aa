"""Opens a run whose code is missing or has changed, as on a colleague's machine.

This module implements `--saved-code`, which runs the copy of the user's code that the run folder holds.
"""

import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rlcore.config.run_config import RunConfig
from rlcore.errors import InputError
from rlcore.runs.code import Change, Version
from rlcore.runs.code_snapshot import listed, snapshot_code
from rlcore.runs.folder import RunFolder, saved_code_in_use
from rlcore.runs.hashes import file_hash
from rlcore.runs.own_files import LIVE_SOURCE
from rlcore.runs.source_names import read_source
from rlcore.support.own_modules import imported_first
from rlcore.support.secrets import written_secrets
from rlcore.support.tensor_file import DamagedFileError

log = logging.getLogger("rlcore")


@contextmanager
def code_of(folder: RunFolder, saved: bool | None = False) -> Iterator[None]:
    """Choose which code a run uses inside a `with` block, and explain how to supply a module that is missing.

    If `saved` is True, the run folder's own copy of the user's code is imported instead of any other. If it is False,
    imports work as usual. None is like False, for a caller that has no `--saved-code` option to suggest.
    """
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
    with _whole_copy(folder, version) as root:
        copies = {name: Path(os.path.normpath(root / name)) for name in version.files}
        _require_same_files_elsewhere(version, copies)
        arguments = {text: str(copies[name]) for text, name in version.arguments.items() if name in copies}
        saved_code_in_use[folder.path] = root, arguments
        try:
            with imported_first(root):
                yield
        finally:
            del saved_code_in_use[folder.path]


@contextmanager
def _whole_copy(folder: RunFolder, version: Version) -> Iterator[Path]:
    """Yield a folder that holds all of a version's files, checked against their hashes.

    If the run has only a hash of some file, the matching original is put together with the copies in a temporary
    folder.
    """
    root, sources = folder.code.root(version), {}
    for name, digest in version.files.items():
        if version.places.get(name) in version.outputs:
            continue
        places = [Path(os.path.normpath(root / name))]
        if name in version.not_copied:
            places += [Path(version.places.get(name, name)), Path(folder.manifest["config_folder"], name), Path(name)]
        if (source := next((x for x in places if x.is_file() and file_hash(x) == digest), None)) is None:
            raise InputError(
                f"--saved-code: the run has only a hash of {name}, and no file here matches it. Put the original at "
                f"{Path(name).resolve()}. A run copies a data file if `own_files` names it, and it is not too large."
                if name in version.not_copied
                else f"--saved-code: the run's copy of {name} is missing, or has been edited. "
                f"Put the original at {places[0]}."
            )
        sources[name] = source.absolute()
    if all(source.is_relative_to(folder.path) for source in sources.values()):
        yield root
        return
    with tempfile.TemporaryDirectory() as scratch:
        deep = Path(scratch, *["_"] * max(Path(name).parts.count("..") for name in sources))
        deep.mkdir(parents=True, exist_ok=True)
        for name, source in sources.items():
            if not (copy := Path(os.path.normpath(deep / name))).is_relative_to(scratch):
                raise DamagedFileError(f"The record in {folder.code.path} is damaged: {name} is no relative path.")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        yield deep


def _require_same_files_elsewhere(version: Version, copies: Mapping[str, Path]) -> None:
    """Raise InputError if the saved code would open a file that differs from the one that it was trained with.

    Code that opens a file from the working folder, or by an absolute path, does not get the run's copy.
    """
    opened = [place for place in version.places.values() if not Path(place).is_absolute()]
    modules = [copy for copy in copies.values() if copy.suffix == ".py"]
    for path in map(Path, [*opened, *(text for module in modules for text in read_source(module, "").opened)]):
        kept = [name for name in copies if Path(name).name == path.name and copies[name].exists()]
        if kept and not (path.is_file() and file_hash(path) in (version.files[name] for name in kept)):
            raise InputError(
                f"--saved-code: the run's code opens {path.resolve()}, which is missing or differs from the {kept[0]} "
                "that it was trained with. Put that there."
            )


def _missing_module(folder: RunFolder, error: BaseException | None) -> str | None:
    """Return the name of the user's module whose absence caused `error`, or None if it had another cause."""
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
    """Return the files and packages that have changed since the run last trained.

    This warns, once in each process, of changed packages and of a secret in the run's stored config. Reporting the
    changed files is left to the caller.
    """
    change = folder.code.change(snapshot_code(config))
    if (secrets := written_secrets(folder.manifest["config"])) and (folder.path,) not in _told:
        _told.add((folder.path,))
        log.warning(
            "%s in this run's run.json looks like a secret. It is kept out of MLflow and the report from now on, but "
            "an earlier release may have put it there. Replace the secret, or do not hand this folder on.",
            listed(".".join(map(str, path)) for path in secrets),
        )
    if change.packages and (folder.path, *change.packages) not in _told:
        _told.add((folder.path, *change.packages))
        log.warning("This run was made with another %s. Its results may differ.", listed(change.packages))
    return change


_told: set[tuple[object, ...]] = set()
