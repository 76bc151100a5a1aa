"""The modules and files that a module's source names.

This finds what the audit hook of `opened_files` cannot see: files that a library opens in C, imports that have not
run yet, and whatever a module read before rlcore was imported.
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
    modules: list[str]
    files: list[str]
    """What an f-string fills in is a `*`."""
    folders: list[str]
    opened: list[str]
    """The files that it finds from the working folder or by an absolute path, wherever the module lies."""


def read_source(path: Path, package: str) -> Named:
    return _read(path, package, path.stat().st_mtime_ns)


@lru_cache(maxsize=5000)
def _read(path: Path, package: str, _modified: int) -> Named:
    nodes: list[ast.AST] = []
    with suppress(SyntaxError, ValueError):  # importing it will say what is wrong
        statements = (x for x in _parse(path.read_bytes()).body if not _is_main_block(x))
        nodes = [node for statement in statements for node in ast.walk(statement)]
    assigned = {ast.unparse(x): node.value for node in nodes if isinstance(node, ast.Assign) for x in node.targets}

    def followed(expression: ast.AST) -> list[ast.AST]:
        """Its parts, and those of what its names were given."""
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
    """Python 3.11 raises SystemError if a collection lets another thread parse meanwhile, as Prefect's import does."""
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
    """A string, or the end of a path that is joined from strings. Empty for anything else."""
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
    """The expressions that may name a file that the call writes."""
    name, owner = ast.unparse(call.func), [call.func.value] if isinstance(call.func, ast.Attribute) else []
    modes = [*call.args[:2], *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    opens_to_write = name.rpartition(".")[2] in ("open", "File") and any(
        re.fullmatch("[wax][bt+]*", _text(x)) for x in modes
    )
    if opens_to_write or name.endswith((".write_text", ".write_bytes")):
        return [*owner, *call.args[:opens_to_write]]
    return call.args if _SAVES.fullmatch(name) else []
