"""Which files in a folder rlcore wrote. Users keep figures, notes and even other runs among them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlcore.fitting.fit import checksum
from rlcore.housekeeping.inventory import MARKS, evaluation_parts, read_object
from rlcore.reports.page import is_our_page
from rlcore.reports.plots.canvas import is_our_picture
from rlcore.runs.folder import OWN_NAMES, RunFolder
from rlcore.runs.labels import is_our_labels
from rlcore.studies.earlier_code import FOLDER, RESULTS
from rlcore.studies.pruning import JOURNAL
from rlcore.tracking.artifacts import FIRST_PLOTS

_OF_ANY = r"report\.html|labels\.json|\.lock"
_OF_AN_EVALUATION = r"evaluation\.json|(evaluation|episodes|trajectories|failures)\.csv|report\.html|worst-\d+\.mp4"
_OF_A_RUN = re.compile(
    "|".join(map(re.escape, (*OWN_NAMES, "held-out.json", "policy.onnx", "c/policy.c", "c/policy.h")))
    + r"|(checkpoints|best)/\d+\.safetensors|best/choice\.json|(attempts|inputs/code)/.+"
    + rf"|(evaluation|reward-validation)/(.+/)?(validation\.json|{_OF_AN_EVALUATION})"
    + f"|{_OF_ANY}"
)
_OF_A_STUDY = re.compile(
    f"({FOLDER}/[^/]+/)?({'|'.join(map(re.escape, RESULTS))}|\\.?{re.escape(JOURNAL)}(-\\d+|\\.lock)?)|{_OF_ANY}"
)


def written_files(folder: Path, kind: str) -> list[Path]:
    """Less those of a study's runs. The manifest is last, so that a removal that is cut short can be repeated."""
    manifest = folder / {"run": "run.json", "fit": "fit.json", "evaluation": "evaluation.json"}.get(kind, "study.json")
    facts = read_object(manifest)
    inputs = _inputs(RunFolder(folder), facts["config"]) if kind == "run" else []
    places = folder, *evaluation_parts(folder)

    def is_ours(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        if path.parent.name == "plots" and path.suffix == ".png":
            owner = path.parent.parent
            is_within = owner in places or (kind == "run" and name.startswith("evaluation/"))
            is_anothers = not is_within and (kind == "evaluation" or (owner / "evaluation.json").exists())
            return not is_anothers and (bool(re.fullmatch(FIRST_PLOTS, path.name)) or is_our_picture(path))
        if kind == "evaluation":
            return path.parent in places and bool(re.fullmatch(rf"{_OF_AN_EVALUATION}|\.lock", path.name))
        if kind == "fit":
            return bool(re.fullmatch(_OF_ANY, name)) or (
                name in facts["written"] and checksum(path) == facts["written"][name]
            )
        if kind == "run":
            return name in inputs or bool(_OF_A_RUN.fullmatch(name))
        return bool(_OF_A_STUDY.fullmatch(name))

    files = (place / name for place, names in own_folders(folder) for name in names)
    return [*(path for path in files if path != manifest and is_ours(path) and _is_signed(path, folder)), manifest]


def _is_signed(path: Path, folder: Path) -> bool:
    """A user's own file may have the name of one that rlcore does not always write."""
    match path.relative_to(folder).as_posix():
        case "report.html":
            return is_our_page(path)
        case "labels.json":
            return is_our_labels(path)
        case "policy.onnx" | "c/policy.c" | "c/policy.h":
            return b"rlcore" in path.read_bytes()
    return True


def _inputs(run: RunFolder, config: dict[str, Any]) -> list[str]:
    """The copies that this config asked for."""
    copies = {
        "reward": run.reward_net,
        "target": run.target_samples,
        "failures": run.failure_samples,
        "warm_start": run.warm_start,
    }
    return [path.relative_to(run.path).as_posix() for key, path in copies.items() if config.get(key)]


def own_folders(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each with its files' names, parents first. A run, a study or a fit below `top` is left out."""
    for name, folders, files in os.walk(top):
        place = Path(name)
        is_a_copy = place.is_relative_to(top / "inputs" / "code")
        folders[:] = [x for x in folders if is_a_copy or not any((place / x / mark).exists() for mark in MARKS)]
        yield place, files
