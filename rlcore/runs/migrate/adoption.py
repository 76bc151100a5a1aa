"""Works out which files rlcore wrote in an output folder of format 1 or 2, which has no `.written` record.

A file counts as rlcore's own if a stored checksum proves it. Without a checksum, it must lie where a release put it,
have the form that the release gave it, and be no newer than the release's last write to the folder. If only its time is
in doubt, as after a slow copy, the file is *unproven*: it is never removed, and a copy is kept when it has to be
replaced.
"""

import base64
import csv
import hashlib
import html
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from rlcore.errors import InputError
from rlcore.runs.manifests import KINDS, evaluation_parts, kind_of, read_manifest
from rlcore.support.files import json_text, picture_name, read_object
from rlcore.support.tensor_file import read_tensors
from rlcore.support.written import Digest, Note, begin_record
from rlcore.support.yaml_file import dump_yaml, read_yaml

SLACK_SECONDS = 1.0
_CHECKPOINT = "[0-9]" * 6 + ".safetensors"
_SHELF = "earlier-code/*"
_PATTERNS = {
    "run": (
        *("config.yaml", "history.jsonl", "summary.json", "held-out.json", "best/choice.json"),
        *(f"checkpoints/{_CHECKPOINT}", f"best/{_CHECKPOINT}", "attempts/[0-9]*-*.safetensors"),
        *(f"inputs/code/*/{name}" for name in ("code.json", "git.diff", "policy-before.safetensors")),
    ),
    "study": ("optuna.log", ".optuna.log.lock", *(f"{_SHELF}/{x}" for x in (*KINDS["study"].files, "optuna.log*"))),
    "evaluation": ("report.html",),
}
_FOLDERS = {"run": ("attempts", "plots", "inputs/code/*/files"), "study": ("trials", f"{_SHELF}/trials*", _SHELF)}
_INPUTS = {"reward": "reward-net", "target": "target.csv", "failures": "failures.csv"}
_INPUTS |= {"warm_start": "warm-start.safetensors"}
_STATE = {"run.json", "study.json", "refit.json", "config.yaml", "history.jsonl", "summary.json", "optuna.log"}
_FIRST_COLUMNS = {"metrics": "iteration", "optimizer": "iteration", "attempts": "iteration", "results": "variant"}
_FIRST_COLUMNS |= {"evaluation": "kind", "episodes": "episode", "trajectories": "rank", "trials": "trial"}

Verdicts = dict[Path, bool]
"""For each file that rlcore wrote, whether it is known to be unchanged."""


def adopt(folder: Path) -> None:
    """Create the `.written` record for an output folder that has none, so that rlcore can replace its own files there.

    This does nothing if `folder` already has a record, is read-only, or holds no output of rlcore.
    """
    kind = kind_of(folder)
    if not kind or Note.of(manifest := folder / KINDS[kind].manifest) or not os.access(folder, os.W_OK):
        return
    verdicts: Verdicts = {}
    for place in (folder, *_parts(folder, kind)):
        verdicts |= _judge(place)
    begin_record(folder)
    empty = (path for pattern in _FOLDERS.get(kind, ()) for path in folder.glob(pattern))
    for path in {above for each in (*verdicts, *empty) for above in (each, *each.parents)}:
        if path.is_relative_to(folder) and path.is_dir():
            Note(is_folder=True).save(path)
    for path in sorted(verdicts, key=lambda path: path == manifest):  # whose note says that this is done
        Note([Digest().extended(path.read_bytes())], unproven=not verdicts[path]).save(path)


def _parts(folder: Path, kind: str) -> list[Path]:
    if kind != "run":
        return [part for part in evaluation_parts(folder) if kind_of(part) == "evaluation"]
    places = [file.parent for file in folder.glob("evaluation/**/evaluation.json")] + [folder / "reward-validation"]
    own = (x for x in places if not any(kind_of(above) == "run" for above in x.parents if folder in above.parents))
    return [place for place in own if kind_of(place) in ("evaluation", "validation")]


def _judge(folder: Path) -> Verdicts:
    kind = kind_of(folder)
    assert kind
    manifest = read_manifest(folder, kind)
    checksums = dict(_checksums(folder, kind))
    proven = [
        x for x, sha256 in checksums.items() if _is_file(x) and hashlib.sha256(x.read_bytes()).hexdigest() == sha256
    ]
    patterns = [KINDS[kind].manifest, *KINDS[kind].files, *_PATTERNS.get(kind, ()), "labels.json", ".lock"]
    patterns += [f"inputs/{name}" for key, name in _INPUTS.items() if kind == "run" and manifest["config"].get(key)]
    patterns += [f"worst-{number}.mp4" for number in range(1, len(manifest.get("videos", ())) + 1)]
    if "search" not in manifest and "failures.csv" in patterns:
        patterns.remove("failures.csv")
    found = {path for pattern in patterns for path in folder.glob(pattern) if _is_file(path)} - checksums.keys()
    well_formed = {path for path in found if _has_the_form(path)}
    proven += [path for path in well_formed if path.suffix in (".safetensors", ".json") or path.name.endswith(".lock")]
    last_write = max((path.stat().st_mtime for path in proven), default=0) + SLACK_SECONDS
    return (
        {path: False for path in found if path.name in _STATE and kind != "fit"}
        | {path: False for path in folder.glob("plots/*.png") if _is_file(path) and _is_signed_picture(path)}
        | {path: path.stat().st_mtime <= last_write for path in well_formed}
        | dict.fromkeys(proven, True)
    )


def _is_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _checksums(folder: Path, kind: str) -> Iterator[tuple[Path, str]]:
    """Yield the files whose SHA-256 a release recorded, or whose content it put into the report."""
    if kind == "fit":
        yield from ((folder / Path(name).name, x) for name, x in read_manifest(folder, kind)["written"].items())
    for file in folder.glob("inputs/code/*/code.json") if kind == "run" else ():
        version = read_object(file)
        for name, sha256 in version.get("files", {}).items():
            if file.parent in (copy := Path(os.path.normpath(file.parent / version["root"] / name))).parents:
                yield copy, sha256
    page = (folder / "report.html").read_text(errors="replace") if _is_file(folder / "report.html") else ""
    for heading, image in re.findall(r'<img alt="([^"]*)" src="data:image/png;base64,([\w+/]+=*)">', page):
        yield folder / picture_name(html.unescape(heading)), hashlib.sha256(base64.b64decode(image)).hexdigest()


def _is_signed_picture(path: Path) -> bool:
    """Return whether a PNG names rlcore as its software, as those of format 2 do. It may have outlived its report."""
    with path.open("rb") as file:
        return b"tEXtSoftware\0rlcore" in file.read(200)


def _has_the_form(path: Path) -> bool:
    """Return whether a file's content is formatted as a release would have written a file of that name."""
    content = path.read_bytes()
    try:
        match path.suffix:
            case ".safetensors":
                return bool(read_tensors(path))
            case ".json":
                data = json.loads(content)
                is_as_expected = path.name != "labels.json" or data.keys() == {"note", "tags"}
                return is_as_expected and json_text(data).encode() == content
            case ".yaml":
                return dump_yaml(read_yaml(path).data).encode() == content
            case ".html":
                return " · rlcore</title>".encode() in content[:4096] and content.endswith(b"</html>")
            case ".csv" if path.parent.name != "inputs":
                header, *rows = csv.reader(content.decode().splitlines(keepends=True))
                return _FIRST_COLUMNS.get(path.stem, header[0]) == header[0] and {*map(len, rows)} <= {len(header)}
    except (InputError, ValueError, AttributeError, IndexError, csv.Error):
        return False
    return not (path.name.endswith(".lock") and content)
