"""Reads a module's source, without running it, for the modules and data files that it names.

This finds what the audit hook in `rlcore.support.opened_files` cannot see: files that a library opens in C, imports
that have not run yet, and files that a module read before rlcore was imported.
"""

import ast
import gc
import importlib.util
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

XML_SUFFIXES = (".xml", ".mjcf", ".urdf", ".sdf")
_READ_IN_C = (*XML_SUFFIXES, ".parquet", ".feather", ".arrow", ".h5", ".hdf5", ".nc", ".mjb", ".bin")
DATA_SUFFIXES = (
    *(*_READ_IN_C, ".usd", ".usda", ".stl", ".obj", ".yaml", ".yml", ".toml", ".json"),
    *(".npy", ".npz", ".mat", ".pt", ".pth", ".onnx", ".safetensors", ".csv", ".tsv", ".dat", ".pkl"),
    *(".png", ".jpg", ".tif", ".tiff", ".exr", ".ply", ".so"),
)
REFERENCE = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w./-]*")
_OPENS = re.compile(
    r"open|(pathlib\.)?Path|(np|numpy|torch)\.load"
    r"|.*\.(from_xml_path|from_file|loadmat|loadURDF|loadtxt|genfromtxt|read_csv)"
)
_SAVES = re.compile(r".*\.(save\w*|to_(json|csv|parquet|feather|hdf|pickle)|write_(table|feather)|imwrite|mj_save\w+)")


class Named(NamedTuple):
    """The modules and paths that one module's source mentions. The files need not exist."""

    modules: list[str]
    files: list[str]
    """Strings that look like the paths of input files. A `*` stands for a part that an f-string fills in."""
    folders: list[str]
    """Strings that name a folder beside the module."""
    opened: list[str]
    """The literal paths that the module opens, which do not depend on where the module itself lies."""


def read_source(path: Path, package: str) -> Named:
    """Return what the Python file at `path` names. `package` is the package that its relative imports start from."""
    return _read(path, package, path.stat().st_mtime_ns)


@lru_cache(maxsize=5000)
def _read(path: Path, package: str, _modified: int) -> Named:
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):  # importing it will say what is wrong
        statements = (x for x in _parse(path.read_bytes()).body if not _is_main_block(x))
        nodes = [node for statement in statements for node in ast.walk(statement)]
    assigned = {ast.unparse(x): node.value for node in nodes if isinstance(node, ast.Assign) for x in node.targets}

    def followed(expression: ast.AST) -> list[ast.AST]:
        """Return the nodes of an expression, and those of the values assigned to the variables in it."""
        parts = [*ast.walk(expression)]
        names = (ast.unparse(x) for x in parts if isinstance(x, ast.Name | ast.Attribute))
        return [*parts, *(part for name in names if name in assigned for part in ast.walk(assigned[name]))]

    calls = [node for node in nodes if isinstance(node, ast.Call)]
    outputs = {_text(part) for call in calls for target in _written_by(call) for part in followed(target)}
    texts = sorted(x for x in {*map(_text, nodes)} if x and len(x) < 200 and "\0" not in x)
    patterns = [x for x in texts if x.lower().endswith(_READ_IN_C) and "*" in x and "**" not in x]
    named = [x for x in texts if x.lower().endswith(DATA_SUFFIXES) and "*" not in x and x not in outputs]
    firsts = (call.args[0] for call in calls if call.args and _OPENS.fullmatch(ast.unparse(call.func)))
    direct = [assigned.get(ast.unparse(first), first) for first in firsts]
    return Named(
        [*_imports(nodes, package), *(found[1] for text in texts if (found := REFERENCE.fullmatch(text)))],
        [*dict.fromkeys([*named, *(text.lstrip("/") for text in named), *(x for x in patterns if x not in outputs)])],
        [x for x in texts if re.fullmatch(r"[\w./-]+", x) and (path.parent / x).is_dir()],
        [str(x.value) for x in direct if isinstance(x, ast.Constant) and x.value in texts and x.value not in outputs],
    )


def _parse(source: bytes) -> ast.Module:
    """Parse source with garbage collection off.

    Python 3.11 raises SystemError if a collection lets another thread parse at the same time, as importing Prefect
    does.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return ast.parse(source)
    finally:
        if was_collecting:
            gc.enable()


def _is_main_block(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"


def _imports(nodes: list[ast.AST], package: str) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{source}.{alias.name}" for alias in node.names)


def _text(node: ast.AST) -> str:
    """Return the string that a node spells out, or the known end of a joined path, or else an empty string."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=values):
            return re.sub(r"\*+", "*", "".join(_text(x) or "*" for x in values)).removeprefix("*/")
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            parts = [left, right]
        case ast.Call(func=ast.Attribute(attr="join" | "joinpath") | ast.Name(id="join" | "Path"), args=arguments):
            parts = arguments
        case _:
            return ""
    texts = [*map(_text, parts)]
    return "/".join(texts[max((i + 1 for i, text in enumerate(texts) if not text), default=0) :])


def _written_by(call: ast.Call) -> list[ast.expr]:
    """Return the expressions in a call that may name a file which the call writes."""
    name, owner = ast.unparse(call.func), [call.func.value] if isinstance(call.func, ast.Attribute) else []
    modes = [*call.args[:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    opens_to_write = name.rpartition(".")[2] in ("open", "File") and any(
        re.fullmatch("[wax][bt+]*", _text(x)) for x in modes
    )
    if opens_to_write or name.endswith((".write_text", ".write_bytes")):
        return [*owner, *call.args[:opens_to_write]]
    return call.args if _SAVES.fullmatch(name) else []
